"""A timed search ends with a model. benchmarks/time_limits.py measures the overrun."""

import os

import pytest
from sklearn import datasets

import aqml
from aqml_server.families.supervised import projected_kernel
from aqml_server.search.time_budget import TimeBudget
from aqml_server.tasks import time_prediction
from tests import support
from tests.servers import PLUGIN_DIRECTORY, Server


def test_a_sufficient_time_limit_does_not_change_the_model():
    X, y = support.load_iris()
    options = {"n_trials": 2, "families": "projected_kernel"}
    model, expected = (
        support.run_search(X, y, time_limit=3600, **options),
        support.run_search(X, y, **options),
    )
    assert model.leaderboard.equals(expected.leaderboard)
    assert (model.predict_proba(X) == expected.predict_proba(X)).all()


@pytest.mark.parametrize(("seconds_per_cell", "expected_probes"), [(1e-8, [29]), (1e-4, [29, 88]), (1, [29])])
def test_probes_stop_once_the_decision_is_known(monkeypatch, seconds_per_cell, expected_probes):
    adapter, probes, clock = support.create_adapter(*support.make_regression_data(3000)), [], [0.0]
    monkeypatch.setattr(time_prediction, "time", type("Clock", (), {"perf_counter": lambda: clock[0]}))

    def run_probe(row_count):
        probes.append(row_count)
        clock[0] += seconds_per_cell * row_count**2

    predicted_seconds = time_prediction.predict_validation_seconds(adapter, run_probe, budget_seconds=2)
    assert probes == expected_probes
    assert (predicted_seconds <= 2) == (seconds_per_cell * 800**2 * len(adapter.get_cv_repeats(0)[0]) <= 2)


@pytest.mark.parametrize("task", ["classification", "regression", "clustering", "anomaly"])
def test_a_model_is_found_when_no_full_validation_fits(monkeypatch, task):
    monkeypatch.setattr(TimeBudget, "get_candidate_budget", lambda *_: 0.0)
    X, y = support.make_regression_data(400) if task == "regression" else support.make_cluster_data(400)
    y = y if task in ("classification", "regression") else None
    model = support.run_search(X, y, task=task, n_trials=2, time_limit=3600)
    leaderboard = model.leaderboard
    assert leaderboard["reason"].str.contains("too slow for time_limit").all()
    assert sorted(leaderboard["state"]) == ["complete", "pruned"]
    assert any("one fold of 28 rows" in note for note in model.notes)
    assert model.test_score > 0.6
    assert len(model.predict(X)) == len(X)
    assert "one fold" in model.to_html()


def test_the_cause_is_reported_when_every_timed_candidate_fails(monkeypatch):
    monkeypatch.setattr(projected_kernel.FAMILY, "fit", lambda *_: 1 / 0)
    with pytest.raises(aqml.SearchError, match=r"Every candidate failed.*ZeroDivisionError"):
        support.run_search(*support.load_iris(), families="projected_kernel", n_trials=20, time_limit=1)


@pytest.mark.slow
def test_trial_that_exceeds_time_limit_is_skipped_and_a_model_is_returned():
    X, y = datasets.make_classification(5000, n_features=16, n_informative=8, random_state=0)
    circuit_options = {
        "max_qubits": 16,
        "families": "fidelity_kernel",
        "embeddings": "iqp",
        "layers": "strong",
    }
    model = aqml.find_model(X, y, time_limit=10, verbose=False, **circuit_options)
    assert model.leaderboard.set_index("trial")["reason"][0].startswith(("too slow", "stopped", "it did not"))
    assert len(model.predict(X[:2])) == 2


def assert_stalled_workers_are_stopped(client):
    X, y = support.make_cluster_data(150)
    job = client.submit(X, y, families="stalling", time_limit=4, n_cores=1)
    phases = {status.phase for status in job.watch()}
    model = job.result()
    assert model.leaderboard["reason"].str.contains("stopped after its timeout").any()
    assert model.score(X, y) > 0.8
    return phases


@pytest.mark.slow
def test_a_stalled_local_worker_is_stopped(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(PLUGIN_DIRECTORY), prepend=os.pathsep)
    with aqml.Client() as client:
        assert_stalled_workers_are_stopped(client)


@pytest.mark.slow
def test_a_stalled_tune_worker_is_stopped_and_the_wait_for_workers_is_not_counted(tmp_path):
    """Ray takes longer to start its first worker than the limit allows."""
    with Server(tmp_path, "--workers", "1") as server:
        assert "waiting for workers" in assert_stalled_workers_are_stopped(server.create_client())
