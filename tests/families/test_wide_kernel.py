"""What wide_kernel adds to the contract of every family."""

import functools
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit.quantum_info import Pauli, Statevector
from sklearn.metrics import r2_score

import aqml
from aqml import export
from aqml.circuit import MAX_CONE_QUBITS, NumpySimulator
from aqml_server.validation import problem
from tests import support

COLUMN_COUNT = MAX_CONE_QUBITS + 4


def make_wide_data(row_count=120, column_count=COLUMN_COUNT, seed=0):
    """The label depends on the first and the last column only."""
    X = np.random.default_rng(seed).normal(size=(row_count, column_count))
    return X, X[:, 0] + X[:, -1] > 0


def make_skewed_data(row_count=100, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (row_count, 3))
    return X, 1000 * np.exp(X.sum(axis=1) + rng.normal(0, 0.1, row_count))


def search_wide_kernel(X, y, **options):
    return support.run_search(X, y, **{"families": "wide_kernel", "n_trials": 1, "cv": 2} | options)


def fit_predictor(X, y, initial_params, **options):
    adapter = support.create_adapter(X, y, families="wide_kernel", **options)
    params = adapter.resolve_params(adapter.suggest_settings(initial_params))
    return adapter.refit(params, len(X), np.inf).predictor


@functools.cache
def search_wide_table():
    return search_wide_kernel(*make_wide_data())


def test_every_column_of_a_wide_table_has_its_own_qubits():
    model, X = search_wide_table(), make_wide_data()[0]
    changed_rows = np.eye(COLUMN_COUNT)
    changes = model.expectations(changed_rows) - model.expectations(0 * changed_rows)
    is_affected = np.abs(changes) > 1e-9  # columns × qubits
    assert model.n_qubits == 7 * X.shape[1]  # as many repeats as fit in 156 qubits
    assert np.array_equal(is_affected, np.tile(np.eye(COLUMN_COUNT, dtype=bool), 7))
    assert (model.cost.circuits_per_prediction, model.cost.training_circuits) == (1, len(X))
    assert model.score(*make_wide_data(400, seed=1)) > 0.9


def test_wide_model_predicts_identically_after_save_and_load(tmp_path):
    model, X_test = search_wide_table(), make_wide_data(seed=1)[0]
    model.save(tmp_path / "wide.aqml")
    loaded = aqml.load(tmp_path / "wide.aqml")
    assert loaded.n_qubits == model.n_qubits > MAX_CONE_QUBITS
    assert np.array_equal(loaded.predict_proba(X_test), model.predict_proba(X_test))


def test_default_schedule_gives_irrelevant_columns_the_smallest_scales():
    laplace_kernel = search_wide_table().record.pipeline.readout.ensemble.kernels[1]
    assert laplace_kernel.scales[1:-1].max() < 0.5 * laplace_kernel.scales[[0, -1]].min()


def test_entangled_variant_learns_a_wide_table():
    predictor = fit_predictor(*make_wide_data(), {"depth": 1}, max_qubits=2 * COLUMN_COUNT)
    X_test, y_test = make_wide_data(400, seed=1)
    edges = {gate.wires for gate in predictor.stage.circuit.gates if len(gate.wires) == 2}
    # No gate joins the two repeats.
    assert edges == set(itertools.pairwise(range(2 * COLUMN_COUNT))) - {(COLUMN_COUNT - 1, COLUMN_COUNT)}
    assert np.mean((predictor.compute_scores(X_test, NumpySimulator())[:, 0] > 0) == y_test) > 0.85


def test_entangled_variant_matches_qiskit_and_couples_correlated_columns():
    X, y = make_wide_data(40, 4)
    X[:, 2:] = X[:, :2] + 0.1 * X[:, 2:]
    predictor = fit_predictor(X, y, {"depth": 1}, max_qubits=4)
    stage, features = predictor.stage, predictor.preprocessor(X[:3])
    inputs = stage.circuit.encode(features)
    column_order = np.abs(inputs[0][:, None] - features[0]).argmin(axis=1)
    assert list(column_order[:2]) == [0, 2]
    assert set(column_order[2:]) == {1, 3}
    states = [Statevector(export.to_qiskit(stage).assign_parameters(row)) for row in inputs]
    expected = [[state.expectation_value(Pauli("Z"), [qubit]).real for qubit in range(4)] for state in states]
    np.testing.assert_allclose(stage(features, NumpySimulator()), expected, atol=1e-10)


@settings(max_examples=12)
@given(st.integers(1, 30), st.integers(1, 156), st.integers(0, 1), st.sampled_from(["select", "whiten"]))
def test_circuit_width_never_exceeds_max_qubits(column_count, max_qubits, depth, reduction):
    X, y = make_wide_data(30, column_count)
    predictor = fit_predictor(X, y, {"depth": depth, "reduction": reduction}, max_qubits=max_qubits)
    assert predictor.stage.n_qubits <= max_qubits
    assert np.isfinite(predictor.compute_scores(X, NumpySimulator())).all()
    if reduction == "select":
        assert predictor.readout.ensemble.decoder.feature_count == min(column_count, max_qubits)


def test_max_qubits_below_the_column_count_keeps_the_relevant_columns():
    model = search_wide_kernel(*make_wide_data(), max_qubits=3, n_trials=3)
    assert model.leaderboard["n_qubits"].max() == 3
    assert model.score(*make_wide_data(400, seed=1)) > 0.9


def test_log_target_is_selected_for_a_skewed_positive_target(tmp_path):
    search_wide_kernel(*make_skewed_data(), n_trials=2).save(tmp_path / "skewed.aqml")
    model, (X_test, y_test) = aqml.load(tmp_path / "skewed.aqml"), make_skewed_data(500, seed=1)
    predictions, stds = model.predict(X_test), model.predict_std(X_test)
    assert model.settings["log_target"]
    assert r2_score(np.log(y_test), np.log(predictions)) > 0.95
    assert predictions.mean() == pytest.approx(y_test.mean(), rel=0.05)
    # The noise is multiplicative, so the intervals must cover small and large targets alike.
    is_covered, is_large = np.abs(predictions - y_test) < 2 * stds, predictions > np.median(predictions)
    assert min(is_covered[is_large].mean(), is_covered[~is_large].mean()) > 0.85
    assert np.median(stds / predictions) < 0.2


@pytest.mark.parametrize(
    "transform", [lambda y: y - y.min(), np.log, lambda y: 1e6 - y], ids=["zero", "symmetric", "left_skewed"]
)
def test_log_target_is_not_proposed_for_other_targets(transform):
    X, y = make_skewed_data()
    portfolio = support.create_adapter(X, transform(y), families="wide_kernel").build_portfolio()
    assert {candidate.get("log_target", False) for candidate in portfolio} == {False}


@pytest.mark.parametrize(("options", "expected_row_count"), [({}, 200), ({"time_limit": 3600}, 80)])
def test_refit_exceeds_the_search_row_limit_unless_time_is_limited(monkeypatch, options, expected_row_count):
    monkeypatch.setattr(problem, "_FIRST_RUNG_ROWS", 80)
    monkeypatch.setattr(problem, "MAX_TRAINING_ROWS", 80)
    model = search_wide_kernel(*make_wide_data(200, 2), max_qubits=2, **options)
    assert model.record.summary.training_rows == model.cost.training_circuits == expected_row_count
    assert model.leaderboard["qpu_seconds"][0] == pytest.approx(model.cost.qpu_seconds, rel=0.02)


@pytest.mark.slow
def test_search_on_a_fake_device_measures_a_wide_model():
    options = {"families": "wide_kernel", "n_trials": 2, "cv": 2, "max_qubits": COLUMN_COUNT, "n_cores": 1}
    model = aqml.find_model(*make_wide_data(), device="fake:kingston", verbose=False, **options)
    assert model.n_qubits == COLUMN_COUNT
    assert set(model.leaderboard["state"]) == {"complete"}
    assert model.device_usage.jobs >= 2
    assert min(model.simulated_score, model.measured_score) > 0.8
