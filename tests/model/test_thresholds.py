"""The tuned decision threshold, and metrics that users define."""

import functools
import io
import json
import time
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn import metrics
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from typer.testing import CliRunner

import aqml
from aqml.api.submission import build_refit_submission, build_submission
from aqml.cli import app
from aqml.formats.model import MODEL_FORMAT
from aqml.formats.upload import UPLOAD_FORMAT
from aqml.metrics.custom import get_metric_name, wrap_custom_metric
from aqml.pipeline.calibration import Calibration
from aqml_server.search.search import Search
from aqml_server.service.jobs.validation import validate_submission
from aqml_server.tasks.registry import create_task_adapter
from aqml_server.training.thresholds import penalises_both_errors, tune_threshold
from tests import support

X, CLASS_INDICES = make_classification(500, n_features=4, class_sep=0.7, random_state=0)
Y = np.array(["kept", "lost"])[CLASS_INDICES]
QUICK_SEARCH = {"n_trials": 1, "n_seeds": 1, "cv": 2, "families": "reservoir"}


def create_cost_metric(false_negative_cost, positive_label=1):
    return lambda y_true, y_pred: (
        -np.mean((y_true != y_pred) * np.where(y_true == positive_label, false_negative_cost, 1))
    )


@pytest.fixture(scope="module")
def cost_model():
    return support.run_search(X, Y, metric=create_cost_metric(8, "lost"), **QUICK_SEARCH)


@settings(max_examples=15)
@given(st.integers(0, 1000), st.floats(-2.5, 2.5))
def test_tuned_threshold_approaches_the_bayes_threshold(seed, log_cost):
    rng = np.random.default_rng(seed)
    probabilities = expit(rng.normal(0, 2, 20_000))
    y_true = (rng.random(len(probabilities)) < probabilities).astype(int)
    threshold = tune_threshold(probabilities, functools.partial(create_cost_metric(np.exp(log_cost)), y_true))
    assert logit(threshold) == pytest.approx(-log_cost, abs=0.35)


def test_threshold_is_found_within_a_narrow_range_of_probabilities():
    probabilities = np.linspace(0.05, 0.06, 500)
    y_true = (probabilities > 0.057).astype(int)
    threshold = tune_threshold(probabilities, functools.partial(metrics.f1_score, y_true))
    assert threshold == pytest.approx(0.057, abs=5e-4)


def test_separable_classes_keep_a_threshold_of_one_half():
    y_true = np.arange(100) % 2
    threshold = tune_threshold(0.01 + 0.98 * y_true, functools.partial(metrics.f1_score, y_true))
    assert threshold == pytest.approx(0.5, abs=0.03)


def test_metric_may_divide_by_zero_where_one_class_is_predicted():
    probabilities = np.linspace(0.1, 0.9, 200)
    y_true = (probabilities > 0.7).astype(int)
    threshold = tune_threshold(
        probabilities, lambda y_pred: int(y_true @ y_pred) ** 2 / int(y_pred.sum()) / int(y_true.sum())
    )
    assert threshold == pytest.approx(0.7, abs=0.05)


@pytest.mark.parametrize(
    ("function", "expected"),
    [(metrics.f1_score, True), (metrics.recall_score, False), (metrics.precision_score, False)],
)
def test_threshold_is_tuned_only_if_both_errors_count(function, expected):
    assert penalises_both_errors(CLASS_INDICES, functools.partial(function, CLASS_INDICES)) == expected


def test_test_score_and_baseline_use_tuned_thresholds(cost_model):
    assert cost_model.decision_threshold < 0.25
    [(_, false_positives), (false_negatives, _)] = cost_model.record.summary.evidence.table
    assert cost_model.test_score == pytest.approx(-(false_positives + 8 * false_negatives) / 100)
    untuned = support.run_search(
        X, Y, metric=create_cost_metric(8, "lost"), decision_threshold=0.5, **QUICK_SEARCH
    )
    assert cost_model.test_score > untuned.test_score
    assert cost_model.baseline_score > untuned.baseline_score


def test_test_rows_do_not_change_the_threshold():
    adapter = support.create_adapter(X, Y, metric="f1")
    changed = X.copy()
    changed[adapter.holdout.valid] *= -1
    assert np.array_equal(support.create_adapter(changed, Y).holdout.valid, adapter.holdout.valid)
    original, model = (support.run_search(rows, Y, metric="f1", **QUICK_SEARCH) for rows in (X, changed))
    assert model.test_score < original.test_score
    assert model.decision_threshold == original.decision_threshold != 0.5


def test_fixed_threshold_applies_to_the_model_the_baseline_and_the_ablations():
    model = support.run_search(X, Y, decision_threshold=0, **QUICK_SEARCH)
    assert set(model.predict(X)) == {"lost"}
    assert model.ablations["score"].tolist() == [model.test_score] * 3


def test_threshold_needs_two_classes():
    with pytest.raises(aqml.OptionError, match="two classes, but the target has 3"):
        support.create_adapter(*support.load_iris(), decision_threshold=0.3)
    with pytest.raises(aqml.OptionError, match="is for classification"):
        support.create_adapter(*support.make_regression_data(), decision_threshold=0.3)


@pytest.mark.parametrize("threshold", [0, 0.2, 0.9, 1])
def test_setting_the_threshold_moves_decision_function_and_marks_the_test_score(cost_model, threshold):
    model = aqml.Model(cost_model.record)
    model.decision_threshold = threshold
    assert np.array_equal(model.decision_function(X) > 0, model.predict(X) == "lost")
    warning = f"the test scores are for {cost_model.decision_threshold:.3g}"
    assert warning in repr(model)
    assert warning in model.to_html()
    assert warning not in repr(cost_model)


def test_predict_command_takes_a_threshold(cost_model, tmp_path):
    cost_model.save(tmp_path / "model.aqml")
    np.savetxt(tmp_path / "rows.csv", X, delimiter=",")
    paths = [str(tmp_path / "model.aqml"), str(tmp_path / "rows.csv")]
    result = CliRunner().invoke(app, ["predict", *paths, "--decision-threshold", "0.8"])
    expected = np.where(cost_model.predict_proba(X)[:, 1] > 0.8, "lost", "kept")
    assert result.stdout.split()[1:] == expected.tolist()


@pytest.mark.parametrize(
    "scorer",
    [
        metrics.make_scorer(metrics.fbeta_score, beta=2, pos_label="kept"),
        metrics.make_scorer(metrics.log_loss, response_method="predict_proba", greater_is_better=False),
        metrics.make_scorer(metrics.hinge_loss, response_method="decision_function"),
        metrics.make_scorer(
            metrics.average_precision_score, response_method="predict_proba", pos_label="kept"
        ),
        lambda estimator, X, y: np.mean(estimator.predict(X) == y),
    ],
    ids=get_metric_name,
)
def test_scorer_gives_the_score_that_it_gives_in_scikit_learn(scorer):
    estimator = LogisticRegression().fit(X, Y)
    y_pred = Calibration(0.5).predict(estimator.decision_function(X)[:, None])
    score = wrap_custom_metric(scorer, estimator.classes_)(CLASS_INDICES, y_pred)
    assert score == pytest.approx(scorer(estimator, X, Y))


def test_model_file_holds_only_the_name_of_a_custom_metric():
    def compute_error(y_true, y_pred, private_note="PRIVATE_ARGUMENT"):
        return np.abs(y_true - y_pred).mean()

    scorer = metrics.make_scorer(compute_error, greater_is_better=False, private_note="PRIVATE_KEYWORD")
    model = support.run_search(*support.make_regression_data(), metric=scorer, **QUICK_SEARCH)
    assert (model.metric, model.test_score < 0) == ("make_scorer:compute_error", True)
    with zipfile.ZipFile(io.BytesIO(MODEL_FORMAT.pack(model.record))) as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert b"PRIVATE" not in content
    assert b"pickle" not in content


def test_metric_that_cannot_be_pickled_is_refused():
    generator = (value for value in range(3))
    with pytest.raises(aqml.OptionError, match="must be picklable"):
        build_submission(X, Y, {"metric": lambda y_true, y_pred: next(generator)})


def test_client_refuses_to_send_a_metric_function_before_it_connects(tmp_path):
    with (
        aqml.Client(f"unix:{tmp_path}/absent", "token") as client,
        pytest.raises(aqml.OptionError, match="runs no code of yours"),
    ):
        client.submit(X, Y, metric=create_cost_metric(2))


def test_shared_server_never_unpickles_an_upload(tmp_path):
    submission = build_submission(X, Y, {"metric": create_cost_metric(2)})
    path = tmp_path / "upload"
    path.write_bytes(UPLOAD_FORMAT.pack(submission.upload.__replace__(metric_pickle=b"not a pickle")))
    with pytest.raises(aqml.OptionError, match="runs no code of yours"):
        validate_submission(path, submission.options)
    validate_submission(path, submission.options.__replace__(metric="f1"))  # unpickling would raise


def test_refit_keeps_a_threshold_that_was_set_and_tests_it(cost_model):
    model = aqml.Model(cost_model.record, create_cost_metric(8, "lost"))
    model.decision_threshold = 0.25
    submission = build_refit_submission(model, X, Y, None, {})
    adapter = create_task_adapter(submission.upload, submission.options)
    record = Search(adapter, support.InlineRunner(adapter), time.time()).run()
    assert record.calibration.threshold == record.summary.evidence.tested_threshold == 0.25


@pytest.mark.slow
def test_find_command_takes_a_threshold(tmp_path):
    pd.DataFrame(X[:100]).add_prefix("x").assign(y=Y[:100]).to_csv(
        table_path := tmp_path / "rows.csv", index=False
    )
    arguments = ["-t", "y", "--trials", "1", "--decision-threshold", "0.25", "--json"]
    result = CliRunner().invoke(app, ["find", str(table_path), *arguments])
    assert json.loads(result.stdout)["decision_threshold"] == 0.25
