"""Probabilities, decision thresholds and classification metrics."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

import aqml
from aqml.metrics.registry import find_metric
from aqml.pipeline.calibration import Calibration
from aqml.pipeline.readouts import expand_class_scores
from aqml_server.training.calibration import fit_probabilities
from tests import support


@pytest.fixture(scope="module")
def imbalanced_case():
    X, y = make_classification(5000, n_features=6, weights=[0.97], class_sep=0.8, flip_y=0, random_state=0)
    return support.run_search(X[:1500], y[:1500], n_trials=3, n_seeds=1), X[1500:], y[1500:]


def test_mean_probability_matches_the_prevalence(imbalanced_case):
    model, X, y = imbalanced_case
    probabilities = model.predict_proba(X)[:, 1]
    assert probabilities.mean() == pytest.approx(y.mean(), rel=0.3)
    assert metrics.brier_score_loss(y, probabilities) < y.var()


def test_balanced_accuracy_sets_the_threshold_to_the_prevalence(imbalanced_case):
    model, X, y = imbalanced_case
    assert model.metric == "balanced_accuracy"
    assert model.decision_threshold == pytest.approx(0.03, abs=0.01)
    assert np.array_equal(model.predict(X), model.predict_proba(X)[:, 1] > model.decision_threshold)
    assert model.score(X, y) == pytest.approx(metrics.balanced_accuracy_score(y, model.predict(X)))


def test_threshold_can_be_set_and_saved_without_changing_probabilities(imbalanced_case, tmp_path):
    original, X, _ = imbalanced_case
    model = aqml.Model(original.record)
    model.decision_threshold = 0.2
    model.save(tmp_path / "model.aqml")
    assert np.array_equal(
        aqml.load(tmp_path / "model.aqml").predict(X), original.predict_proba(X)[:, 1] > 0.2
    )
    with pytest.raises(aqml.OptionError, match="decision_threshold"):
        model.decision_threshold = 1.5


def test_three_classes_have_no_threshold(wine_model):
    assert wine_model.decision_threshold is None
    with pytest.raises(aqml.UnsupportedError, match="two classes"):
        wine_model.decision_threshold = 0.5


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_calibration_matches_logistic_regression(seed):
    rng = np.random.default_rng(seed)
    scores = rng.normal(0, 5, (3000, 1))
    y = (rng.random(3000) < 1 / (1 + np.exp(2 - 0.3 * scores[:, 0]))).astype(int)
    expected = LogisticRegression(C=1e9).fit(scores, y).predict_proba(scores)
    calibration = fit_probabilities(expand_class_scores(scores), y)
    np.testing.assert_allclose(calibration.compute_probabilities(scores), expected, atol=3e-3)


@pytest.mark.parametrize("labels", [(0, 1), (1, 2), (-1, 1), (False, True), (1.0, 5.0)], ids=str)
@pytest.mark.parametrize(
    "name", ["f1", "precision", "recall", "jaccard", "average_precision", "roc_auc", "f1_macro"]
)
def test_binary_metric_matches_scikit_learn(name, labels):
    X, y = make_classification(200, n_features=4, weights=[0.2, 0.8], class_sep=0.6, random_state=0)
    labels = np.array(labels)
    estimator = LogisticRegression().fit(X, labels[y])
    y_pred = Calibration(0.5).predict(estimator.decision_function(X)[:, None])
    expected = metrics.get_scorer(name)(estimator, X, labels[y])
    assert find_metric(name, "classification", labels)(y, y_pred) == pytest.approx(expected)


@pytest.mark.parametrize("rows_per_class", [1, 3])
def test_tiny_classes_change_neither_the_metric_nor_the_accuracy(rows_per_class):
    X = np.random.default_rng(0).normal(size=(1600, 3))
    y = np.where(X[:, 0] > 0, "pass", "fail").astype(object)
    y[: 3 * rows_per_class] = ["void", "retest", "lost"] * rows_per_class
    model = support.run_search(X[:600], y[:600], n_trials=3, n_seeds=1)
    assert model.metric == "accuracy"
    assert np.mean(model.predict(X[600:]) == y[600:]) > 0.96
