"""sample_weight and class_weight in training, selection, the baseline and the scores."""

import math

import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn import metrics
from sklearn.linear_model import RidgeCV
from sklearn.utils.class_weight import compute_class_weight

import aqml
from aqml.metrics.registry import find_metric
from aqml.pipeline.calibration import Calibration
from aqml.pipeline.kernel_ensemble import RampEncoding
from aqml_server.training import kernel_readouts
from aqml_server.training.calibration import fit_probabilities
from aqml_server.training.data import TrainingData
from aqml_server.training.metric_learning import KernelSpec, MarginalLikelihoodLoss
from tests import support
from tests.retraining.helpers import QUICK, make_frame, run_search

FRAME = make_frame(200)
WEIGHTS = np.random.default_rng(0).exponential(size=200)


def make_conflicting_data(task):
    """Two thirds of the rows have the opposite target, and almost no weight."""
    X = np.random.default_rng(0).uniform(-1, 1, (240, 2))
    is_trusted = np.arange(240) % 3 == 0
    truth = X.sum(axis=1)
    y = np.where(is_trusted, truth, -truth)
    if task == "classification":
        y, truth = y > 0, truth > 0
    return X, y, truth, np.where(is_trusted, 1.0, 0.001)


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize(
    "options",
    [
        {"families": "wide_kernel"},
        {"families": "projected_kernel", "readouts": "gaussian_process"},
        {"families": "fidelity_kernel", "readouts": "svm"},
        {"families": "reservoir", "readouts": "ridge"},
        {"families": "qnn"},
        {"families": "adaptive_qnn", "max_weights": 4},
    ],
    ids=lambda options: options["families"],
)
def test_every_family_follows_the_weighted_rows(task, options):
    X, y, truth, weights = make_conflicting_data(task)
    adapter = support.create_adapter(X, y, sample_weight=weights, max_qubits=2, **options)
    params, rows = adapter.resolve_params(adapter.build_portfolio()[0]), adapter.holdout.train
    compute_scores, _ = adapter.fit_fold(params, rows, len(rows), adapter.create_rng(), math.inf)
    y_pred = adapter.decode_scores(compute_scores(adapter.holdout.valid), Calibration())
    assert adapter.metric(truth[adapter.holdout.valid] * 1, y_pred) > 0.75


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_baseline_and_scores_follow_the_weighted_rows(task):
    X, y, truth, weights = make_conflicting_data(task)
    model = run_search(X, y, sample_weight=weights, cv=2, tunes_baseline=True, **QUICK)
    assert min(model.validation_score, model.test_score, model.baseline_score, model.score(X, truth)) > 0.75
    assert model.score(X, y, sample_weight=weights) > 0.75 > 0.5 > model.score(X, y)


@pytest.mark.parametrize(
    "name",
    ["accuracy", "balanced_accuracy", "f1", "roc_auc", "neg_log_loss", "r2", "neg_mean_absolute_error"],
)
def test_weighted_metric_matches_scikit_learn(name):
    scores, is_regression = FRAME[["a"]].to_numpy(), name in ("r2", "neg_mean_absolute_error")
    y_true = FRAME["b"].to_numpy() if is_regression else 1 * (FRAME["y"] == "yes").to_numpy()
    y_pred = scores[:, 0] if is_regression else Calibration().predict(scores)
    function, sign = {
        "roc_auc": (metrics.roc_auc_score, 1),
        "neg_log_loss": (metrics.log_loss, -1),
        "neg_mean_absolute_error": (metrics.mean_absolute_error, -1),
    }.get(name) or (getattr(metrics, f"{name}_score"), 1)
    reference = y_pred
    if not is_regression:
        reference = (
            y_pred.probabilities[:, 1] if name in ("roc_auc", "neg_log_loss") else y_pred.class_indices
        )
    metric = (
        find_metric(name, "regression", None)
        if is_regression
        else find_metric(name, "classification", np.arange(2))
    )
    assert metric(y_true, y_pred, sample_weight=WEIGHTS) == pytest.approx(
        sign * function(y_true, reference, sample_weight=WEIGHTS)
    )


def test_weighted_ridge_matches_scikit_learn():
    features, target = FRAME[["a", "b"]].to_numpy() + 3, 1.0 * (FRAME["y"] == "yes").to_numpy()
    weights, context = (
        WEIGHTS / WEIGHTS.mean(),
        support.create_adapter(features, target, task="regression").context,
    )
    training = TrainingData(features, target, weights, None, None, sample_weight=weights)
    readout = kernel_readouts.fit_linear(kernel_readouts.ReadoutParams("ridge"), context, training, features)
    expected = RidgeCV(np.logspace(-6, 3, 28)).fit(features, target, sample_weight=weights)
    np.testing.assert_allclose(readout(features)[:, 0], expected.predict(features))


def test_weighted_marginal_likelihood_has_a_noise_variance_for_each_row():
    features, targets, weights = FRAME[["a"]].to_numpy()[:30], FRAME[["b"]].to_numpy()[:30], WEIGHTS[:30]
    ramps = RampEncoding(np.zeros(1, dtype=np.int64), np.array([-1.0]), np.array([1.0]))
    loss = MarginalLikelihoodLoss(
        KernelSpec("gaussian", False, True), features, np.ones(1), ramps, targets, weights
    )
    zero, rows = np.zeros(loss.parameter_count), np.arange(30)
    covariance, centred_ramps = loss.build_covariance(zero), ramps(features) - ramps(features).mean()
    matrix = covariance.signal * np.exp(-covariance.input_variances * np.square(features - features.T))
    matrix += covariance.ramp_variances * centred_ramps @ centred_ramps.T + np.diag(
        covariance.noise / weights
    )
    constant = (np.log(weights).sum() - 30 * np.log(2 * np.pi)) / 2
    value, gradient = loss.gradient(zero, rows)
    assert 30 * value == pytest.approx(
        constant - multivariate_normal(cov=matrix).logpdf(targets[:, 0]), rel=1e-4
    )
    steps = 0.01 * np.eye(len(zero))
    np.testing.assert_allclose(
        gradient, [(loss.value(step, rows) - loss.value(-step, rows)) / 0.02 for step in steps], atol=2e-3
    )


def test_weighted_calibration_matches_repeated_rows():
    scores, y_true = FRAME[["b", "a"]].to_numpy() * [-1, 1], 1 * (FRAME["y"] == "yes").to_numpy()
    counts = 1 + 4 * y_true
    weighted = fit_probabilities(scores, y_true, counts * 0.01)
    repeated = fit_probabilities(scores.repeat(counts, axis=0), y_true.repeat(counts))
    np.testing.assert_allclose(
        weighted.compute_probabilities(scores), repeated.compute_probabilities(scores), atol=0.03
    )


def test_zero_weights_remove_rows_and_equal_weights_change_nothing():
    is_included, options = np.arange(200) % 2 == 0, QUICK | {"cv": 2}
    weighted, reduced = (
        run_search(FRAME.assign(w=8.0 * is_included), "y", sample_weight="w", **options),
        run_search(FRAME[is_included], "y", **options),
    )
    np.testing.assert_allclose(weighted.predict_proba(FRAME), reduced.predict_proba(FRAME))


def test_class_weight_sets_the_costs_of_errors():
    model, new_rows = run_search(FRAME, "y", class_weight={"yes": 9}, cv=2, **QUICK), make_frame(2000, seed=1)
    assert (model.metric, model.decision_threshold) == ("weighted_accuracy", pytest.approx(0.1))
    y_true, y_pred = new_rows["y"], model.predict(new_rows)
    assert metrics.recall_score(y_true, y_pred, pos_label="yes") > 0.93
    assert model.score(new_rows) == pytest.approx(
        metrics.accuracy_score(y_true, y_pred, sample_weight=np.where(y_true == "yes", 9, 1))
    )


def test_class_weight_reaches_the_baseline():
    adapters = [
        support.create_adapter(FRAME, "y", class_weight={"yes": weight}, cv=2, metric="accuracy")
        for weight in (1, 20)
    ]
    plain, weighted = (
        next(adapter.list_baselines()).learn(adapter.holdout.train, 200)(np.arange(200))
        for adapter in adapters
    )
    assert weighted.argmax(axis=1).mean() > plain.argmax(axis=1).mean() + 0.1


def test_balanced_class_weight_matches_scikit_learn():
    adapter = support.create_adapter(FRAME, "y", class_weight="balanced", sample_weight=WEIGHTS)
    expected = compute_class_weight(
        "balanced", classes=adapter.labels, y=FRAME["y"].to_numpy(), sample_weight=WEIGHTS
    )
    np.testing.assert_allclose(adapter.dataset.class_weight, expected)
    assert adapter.options.metric == "balanced_accuracy"


def test_default_metric_does_not_cancel_weights_that_follow_the_class():
    adapter = support.create_adapter(FRAME, "y", sample_weight=np.where(FRAME["y"] == "yes", 10, 1))
    assert adapter.options.metric == "accuracy"


@pytest.mark.parametrize(
    ("y", "options", "cause"),
    [
        ("y", {"sample_weight": -WEIGHTS}, "at least 0"),
        ("y", {"sample_weight": WEIGHTS * np.nan}, "is nan in row 1"),
        ("y", {"sample_weight": WEIGHTS * np.inf}, "infinite"),
        ("y", {"sample_weight": WEIGHTS * 0}, "zero in every row"),
        ("y", {"sample_weight": WEIGHTS[1:]}, "lengths must be equal"),
        ("y", {"sample_weight": WEIGHTS, "metric": lambda y_true, y_pred: 0.0}, "with sample_weight"),
        ("y", {"class_weight": {"maybe": 2}}, "labels 'maybe'"),
        ("y", {"class_weight": {"yes": -1}}, "positive number"),
        ("y", {"class_weight": "auto"}, "Give 'balanced'"),
        ("y", {"metric": "weighted_accuracy"}, "dict as class_weight"),
        ("a", {"class_weight": "balanced"}, "for classification"),
        (None, {"sample_weight": WEIGHTS}, "clustering has none"),
    ],
)
def test_invalid_weights_are_rejected(y, options, cause):
    with pytest.raises(aqml.AqmlError, match=cause):
        support.create_adapter(FRAME, y, **options)
