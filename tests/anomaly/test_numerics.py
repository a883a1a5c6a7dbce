import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.ensemble import IsolationForest

from aqml.circuit.library.catalogue import CATALOGUE
from aqml.export import to_pennylane
from aqml.metrics.detection import Tolerance, evaluate_alarms
from aqml_server.families import get_families
from aqml_server.families.base import TrainingData
from aqml_server.simulators.metering import MeteredDevice
from aqml_server.training.anomaly_scorer import convert_forest


@settings(max_examples=15)
@given(st.integers(2, 400), st.integers(1, 6), st.integers(0, 100))
def test_the_stored_forest_matches_scikit_learn(row_count, column_count, seed):
    X_train, X_test = np.random.default_rng(seed).normal(size=(2, row_count, column_count)).round(seed % 4)
    forest = IsolationForest(n_estimators=20, random_state=seed).fit(X_train)
    np.testing.assert_allclose(
        convert_forest(forest)(2 * X_test), -forest.score_samples(2 * X_test), atol=1e-12
    )


@given(st.integers(0, 1000), st.integers(0, 4))
def test_detection_metrics_match_their_definitions(seed, tolerance_rows):
    rng = np.random.default_rng(seed)
    y_true, scores = np.r_[True, False, rng.random(60) < 0.1], rng.integers(10, size=62) / 10
    alarms = scores > 0.65
    evaluation = evaluate_alarms(y_true, alarms, scores, Tolerance(rows=tolerance_rows), None)
    is_within_tolerance = np.abs(np.subtract.outer(range(62), range(62))) <= tolerance_rows
    is_near_anomaly = is_within_tolerance[:, y_true].any(axis=1)
    assert evaluation.precision == pytest.approx(is_near_anomaly[alarms].mean())
    assert evaluation.recall == pytest.approx(is_within_tolerance[y_true][:, alarms].any(axis=1).mean())
    assert evaluation.false_alarm_rate == pytest.approx(
        (alarms & ~is_near_anomaly).sum() / max(1, (~is_near_anomaly).sum())
    )
    assert evaluation.roc_auc == pytest.approx(metrics.roc_auc_score(y_true, scores))
    assert tolerance_rows or evaluation.f1 == pytest.approx(metrics.f1_score(y_true, alarms))


def train_autoencoder(family, circuit=None, layer=None):
    rng = np.random.default_rng(0)
    rows = rng.uniform(-1, 1, (64, 9))
    training = TrainingData(rows, np.zeros(64), np.ones(64), MeteredDevice(1, rng), rng)
    return get_families()[family].train_network(
        training, CATALOGUE[circuit].build() if family == "paper" else None, 2, layer
    )


@pytest.mark.parametrize("circuit", [14, 21, 26, 29, 32])
@pytest.mark.slow
def test_trained_weights_match_pennylane(circuit):
    actual = train_autoencoder("paper", circuit)
    expected = train_autoencoder("paper", circuit, lambda stage: to_pennylane(stage, "default.qubit"))
    np.testing.assert_allclose(actual.encoder[0].weights, expected.encoder[0].weights, atol=1e-7)
    np.testing.assert_allclose(actual.stage.weights, expected.stage.weights, atol=1e-7)
    assert not np.allclose(
        actual.encoder[0].weights,
        train_autoencoder("paper", circuit, lambda _: lambda x, w: torch.ones(len(x), 4).double() * w[0])
        .encoder[0]
        .weights,
    )


@pytest.mark.parametrize(
    ("family", "sizes"), [("paper", [56, 4]), ("paper_plain", [56, 4]), ("paper_classical", [56, 4, 16, 4])]
)
def test_layer_sizes_match_the_paper(family, sizes):
    autoencoder = train_autoencoder(family, 21)
    assert [len(layer.bias) for layer in autoencoder.encoder] == sizes
    assert [layer.weights.shape for layer in autoencoder.decoder] == [(4, 56), (56, 9)]
