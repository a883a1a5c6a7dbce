"""An installed package adds a metric, an optimiser and a family through entry points."""

import os
import time

import numpy as np
import pytest

import aqml
from aqml.circuit import group_by_basis
from aqml_server.families import get_families
from aqml_server.search.search import Search
from aqml_server.simulators.numba.simulator import NumbaSimulator
from aqml_server.tasks.work import Refit
from tests import support
from tests.client import example_plugin

ENTRY_POINTS = """
[aqml.metrics]
double_accuracy = tests.client.example_plugin:compute_double_accuracy
[aqml.optimisers]
sign_descent = tests.client.example_plugin:SignDescent
[aqml.families]
augmented_ridge = tests.client.example_plugin:FAMILY
"""
X, Y = support.make_regression_data()
X = X[:, :2]
OPTIONS = {"families": "augmented_ridge", "n_seeds": 1}


@pytest.fixture(autouse=True)
def install_plugin(tmp_path, monkeypatch):
    (metadata_directory := tmp_path / "example_plugin-1.dist-info").mkdir()
    (metadata_directory / "METADATA").write_text("Name: example-plugin\nVersion: 1\n")
    (metadata_directory / "entry_points.txt").write_text(ENTRY_POINTS)
    for directory in (support.ROOT, tmp_path):
        monkeypatch.setenv("PYTHONPATH", str(directory), prepend=os.pathsep)
    monkeypatch.syspath_prepend(tmp_path)
    get_families.cache_clear()
    yield
    get_families.cache_clear()


def test_family_is_searched_and_its_model_reloads(tmp_path):
    model = support.run_search(X, Y, n_trials=12, **OPTIONS)
    leaderboard = model.leaderboard
    assert "failed" not in set(leaderboard["state"])
    assert leaderboard["penalty"].nunique() > 5
    assert set(leaderboard["two_qubit_gates"]) == {0, 1}  # both gate lists
    assert model.family == "augmented_ridge"
    assert model.test_score > 0.85
    model.save(tmp_path / "model.aqml")
    np.testing.assert_array_equal(aqml.load(tmp_path / "model.aqml").predict(X), model.predict(X))


def test_family_joins_the_default_search():
    assert "augmented_ridge" in {
        settings["family"] for settings in support.create_adapter(X, Y).build_portfolio()
    }


def test_leaderboard_cost_equals_the_circuits_of_the_final_fit(monkeypatch):
    adapter = support.create_adapter(X, Y, n_trials=3, **OPTIONS)
    candidates = Search(adapter, support.InlineRunner(adapter), time.time()).run().summary.candidates
    circuit_counts, compute_expectations = [], NumbaSimulator.expectations

    def count_circuits(simulator, circuit, observables, inputs, weights):
        circuit_counts[-1] += len(inputs) * len(group_by_basis(observables))
        return compute_expectations(simulator, circuit, observables, inputs, weights)

    monkeypatch.setattr(NumbaSimulator, "expectations", count_circuits)
    for candidate in candidates:
        circuit_counts.append(0)
        Refit(candidate.settings, len(X), np.inf).execute(adapter)
    # `max_rows` is below a fold's row count, between that and the table's, and above the table's.
    assert circuit_counts == [6 * 30, 6 * 140, 6 * 160]
    assert [candidate.cost.training_circuits for candidate in candidates] == circuit_counts


def test_excessive_memory_estimate_fails_only_that_trial(monkeypatch):
    monkeypatch.setattr(
        example_plugin.AugmentedRidge,
        "estimate_memory_bytes",
        lambda self, params, context, row_count: 1 << 50 if params.max_rows == 1000 else 0,
    )
    leaderboard = support.run_search(X, Y, n_trials=3, **OPTIONS).leaderboard.sort_values("trial")
    assert list(leaderboard["state"]) == ["complete", "complete", "failed"]
    assert "MemoryError: a fit on 160 rows needs 1,073,741,824 MiB" in leaderboard["reason"].iloc[-1]


@pytest.mark.slow
def test_family_is_measured_on_a_fake_device_within_its_plan():
    options = {"device": "fake:manila", "n_trials": 1, **OPTIONS}
    model = aqml.find_model(X, Y, verbose=False, **options)
    adapter = support.create_adapter(X, Y, **options)
    # Two bases for each of the 40 rows that correct the readout, and of the test rows.
    assert model.device_usage.circuits <= 2 * (40 + len(adapter.holdout.valid))
    assert model.device_usage.qpu_seconds <= model.cost.validation_qpu_seconds * 1.1
    assert (model.device_usage.jobs, model.measured_score) == (2, model.test_score)


@pytest.mark.slow
def test_metric_is_loaded_from_its_entry_point():
    model = aqml.find_model(*support.load_iris(), metric="double_accuracy", n_trials=1, verbose=False)
    assert model.test_score > 1


@pytest.mark.slow
def test_optimiser_is_compared_by_the_tuner():
    model = aqml.find_model(*support.load_iris(), families="qnn", n_trials=1, verbose=False)
    result = aqml.HyperparameterTuner(
        *support.load_iris(), model, n_seeds=1, n_trials=5
    ).find_hyperparameters()
    assert result.optimisers["score"]["sign_descent"] > 0.8
    assert result.optimisers["min_gradient"]["sign_descent"] > 0
