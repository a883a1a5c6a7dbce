"""model.refit and fit_model."""

import functools

import numpy as np
import pytest

import aqml
from aqml.api.submission import build_fit_submission, build_refit_submission, build_tuning_submission
from tests import support
from tests.retraining.helpers import (
    QUICK,
    create_adapter,
    get_row_ids,
    make_frame,
    run_fit,
    run_refit,
    run_search,
)

FRAME = make_frame()
WEIGHTS = np.random.default_rng(0).uniform(0.1, 3, len(FRAME))
# The target, the search's options, and the arguments that hold data, which a refit needs again.
CASES = {
    "finalist": ("y", {"n_trials": 4, "n_seeds": 2, "cv": 2, "seed": 7, "min_score": 0.1}, {}),
    "regression": ("b", {"families": "wide_kernel", "cv": 2, "ignore": "y"}, {"sample_weight": WEIGHTS}),
    "gradient": ("y", {"families": "qnn", "n_epochs": 2, "cv": 2, "class_weight": {"yes": 3}}, {}),
    "validation": ("y", {"test_size": 0.3}, {"validation_data": make_frame(30, seed=1)}),
    "time": ("y", {"cv": "time"}, {}),
    "clustering": (None, {"families": "spectral", "cv": 2, "ignore": "y"}, {}),
}


@functools.cache
def run_case_search(case):
    target, options, data = CASES[case]
    return run_search(FRAME, target, **QUICK | options | data)


@pytest.mark.parametrize("case", CASES)
def test_refit_on_the_same_rows_gives_the_same_model(case):
    model = run_case_search(case)
    refitted = run_refit(model, FRAME, **CASES[case][2])
    new_rows = make_frame(200, seed=2)
    np.testing.assert_array_equal(refitted.predict(new_rows), model.predict(new_rows))
    if model.task == "classification":
        np.testing.assert_array_equal(refitted.predict_proba(new_rows), model.predict_proba(new_rows))
    assert (refitted.settings, refitted.validation_score, refitted.test_score) == (
        model.settings,
        model.validation_score,
        model.test_score,
    )
    assert len(refitted.leaderboard) == 1


def test_refit_trains_any_leaderboard_trial():
    model = run_case_search("finalist")
    other = next(trial for trial in model.record.summary.candidates if not trial.selected)
    refitted = run_refit(model, FRAME, trial=np.int64(other.trial))
    assert refitted.settings == other.settings != model.settings
    assert refitted.leaderboard["trial"].tolist() == [other.trial]


def test_another_seed_changes_the_model_and_keeps_the_test_rows():
    model = run_case_search("gradient")
    adapters = [
        create_adapter(build_refit_submission(model, FRAME, None, None, options))
        for options in ({}, {"seed": 1}, {"seed": 1, "test_size": 0.2})
    ]
    first, reseeded, resplit = (get_row_ids(adapter, adapter.holdout.valid) for adapter in adapters)
    assert first == reseeded != resplit
    assert not np.allclose(run_refit(model, FRAME, seed=1).predict_proba(FRAME), model.predict_proba(FRAME))


def test_refit_learns_the_new_rows_and_ignores_new_columns():
    model, frame = run_case_search("time"), make_frame(120, seed=3)
    frame["y"] = frame["y"].map({"yes": "no", "no": "yes"})
    refitted = run_refit(model, frame.assign(answer=frame["y"]))
    assert refitted.score(frame) > 0.7 > 0.3 > model.score(frame)


def test_refit_warns_about_weights_that_were_not_passed_again():
    submission = build_refit_submission(run_case_search("regression"), FRAME, None, None, {})
    assert "also had 'sample_weight'" in submission.upload.dataset.notes[-1].text


def test_model_of_release_0_1_can_be_refitted_and_then_stores_no_rows():
    model = aqml.load(support.ROOT / "tests" / "stored" / "format-1-projected-kernel.aqml")
    names = [column.name for column in model.record.schema.columns]
    X = dict(zip(names, np.random.default_rng(0).uniform(1, 2, (len(names), 40)), strict=True))
    y = X[names[0]] if model.task == "regression" else X[names[0]] > 1.5
    refitted = run_refit(model, X, y, cv=2, n_seeds=1)
    assert refitted.family == model.family
    assert not refitted.record.summary.options.store_rows


def test_refit_and_warm_start_keep_the_users_templates():
    import pennylane as qml

    model = run_search(FRAME, "y", embeddings=qml.AngleEmbedding, cv=2, **QUICK)
    np.testing.assert_array_equal(run_refit(model, FRAME).predict_proba(FRAME), model.predict_proba(FRAME))
    assert list(support.create_adapter(FRAME, warm_start=model).context.embeddings) == [
        model.settings["embedding"]
    ]


def test_tuner_inherits_the_weights_and_the_test_rows():
    adapter = create_adapter(build_tuning_submission(run_case_search("gradient"), FRAME, "y", {"seed": 1}))
    assert adapter.dataset.class_weight.tolist() == [1, 3]
    np.testing.assert_array_equal(adapter.holdout.valid, support.create_adapter(FRAME, "y").holdout.valid)


def test_fit_model_trains_the_given_settings():
    settings = {"family": "projected_kernel", "qubits": np.int64(2), "readout": "svm", "C": 7}
    model = run_fit(FRAME, "y", settings, cv=2, n_seeds=1)
    assert settings.items() <= model.settings.items()
    assert model.score(make_frame(300, seed=1)) > 0.7


@pytest.mark.parametrize(
    ("settings", "options", "cause"),
    [
        ({}, {}, "dict with a family"),
        ({"family": "qnm"}, {}, "Did you mean 'qnn'"),
        ({"family": "qnn", "qbits": 2}, {}, "Did you mean 'qubits'"),
        ({"family": "qnn", "learning_rate": 1e6}, {}, "'learning_rate' must be a number from"),
        ({"family": "qnn", "learning_rate": "high"}, {}, "must be a number"),
        ({"family": "qnn", "embedding": "nope"}, {}, "'embedding' must be one of"),
        ({"family": "qnn", "depth": [1]}, {}, "not valid"),
        ({"family": "qnn", "shots": 0}, {}, "shots=0 is not valid"),
        ({"family": "qnn"}, {"n_trials": 3}, "does not take 'n_trials'"),
    ],
)
def test_fit_model_rejects_invalid_settings(settings, options, cause):
    with pytest.raises(aqml.OptionError, match=cause):
        create_adapter(build_fit_submission(FRAME, "y", settings, options))


@pytest.mark.parametrize(
    ("trial", "options", "cause"),
    [(99, {}, "not in the leaderboard"), (None, {"families": "qnn"}, "one design")],
)
def test_refit_rejects_invalid_arguments(trial, options, cause):
    with pytest.raises(aqml.OptionError, match=cause):
        build_refit_submission(run_case_search("time"), FRAME, None, trial, options)
