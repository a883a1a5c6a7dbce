import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from aqml.circuit import NumpySimulator
from aqml.pipeline.detection.ensemble import compute_kernel_residuals
from aqml_server.tasks.work import Refit
from aqml_server.training.outliers import select_inliers
from aqml_server.training.whitening import compute_covariance, compute_whitening
from tests import support


def fit_default_detector(X, **options):
    adapter = support.create_adapter(X, task="anomaly", **options)
    return Refit(adapter.suggest_settings({}), len(X), np.inf).execute(adapter).predictor


@given(st.integers(0, 1000), st.floats(0.1, 10))
def test_kernel_residuals_match_the_nadaraya_watson_estimate(seed, squared_bandwidth):
    points, landmarks = np.random.default_rng(seed).normal(size=(2, 7, 3))
    expected = (
        softmax(-cdist(points, landmarks, "sqeuclidean") / squared_bandwidth, axis=1) @ landmarks - points
    )
    actual = compute_kernel_residuals(landmarks - points[:, None], squared_bandwidth, np.zeros((7, 7)))
    np.testing.assert_allclose(actual, expected, atol=1e-12)


@given(st.integers(0, 1000))
def test_whitening_gives_the_identity_covariance(seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(50, 4)) @ (3 * np.eye(4) + rng.uniform(size=(4, 4)))
    whitened = points @ compute_whitening(compute_covariance(points), variance_floor=0)
    np.testing.assert_allclose(np.cov(whitened.T, bias=True), np.eye(4), atol=1e-9)


@settings(max_examples=10)
@given(st.integers(0, 1000), st.integers(2, 50))
def test_a_distant_cluster_is_left_out_and_a_gaussian_tail_is_kept(seed, column_count):
    points = np.random.default_rng(seed).normal(size=(400, column_count))
    assert len(select_inliers(points, 0.08, keeps_tail=True)) >= 390
    assert len(select_inliers(points, 0.08, keeps_tail=False)) == 368
    points[:20] += 10
    assert select_inliers(points, 0.08, keeps_tail=True).min() >= 20


def test_deviation_across_correlated_columns_is_detected():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1000, 5))[:, [0, 0, 1, 2, 3, 4]] + rng.normal(0, 0.03, (1000, 6))
    y_true = np.arange(400) < 100
    rows[600:700, 0] += 0.6  # less than the distance between neighbouring rows
    scores = fit_default_detector(rows[:600]).predictor.compute_scores(rows[600:], NumpySimulator())
    neighbour_distances = np.sort(cdist(rows[600:], rows[:600]), axis=1)[:, :5].mean(axis=1)
    assert roc_auc_score(y_true, scores) > 0.9 > 0.8 > roc_auc_score(y_true, neighbour_distances)


@pytest.mark.parametrize(("max_qubits", "qubit_count"), [(None, 120), (40, 40), (6, 6)])
def test_an_anomaly_in_any_column_is_detected_at_any_width(max_qubits, qubit_count):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(340, 2)) @ rng.normal(size=(2, 40)) + rng.normal(0, 0.05, (340, 40))
    rows[300:] += 3 * np.eye(40)
    predictor = fit_default_detector(rows[:200], max_qubits=max_qubits).predictor
    assert predictor.stage.n_qubits == qubit_count
    scores = predictor.core(rows[200:], NumpySimulator())
    assert roc_auc_score(np.arange(140) >= 100, scores) > 0.8


def test_a_stored_row_is_not_its_own_neighbour():
    rows = np.random.default_rng(0).normal(size=(600, 3))
    scores = fit_default_detector(rows[:300], store_rows=True).predictor.core(rows, NumpySimulator())
    assert np.median(scores[:300]) == pytest.approx(np.median(scores[300:]), rel=0.1)
