import time

import numpy as np
import pytest
from sklearn import datasets, metrics
from sklearn.linear_model import LogisticRegression

import aqml
from aqml.api.model import Model
from aqml.circuit import NumpySimulator
from aqml_server.families.supervised import projected_kernel
from aqml_server.search.history import FinishedTrial
from aqml_server.search.search import Search
from tests import support


def test_min_score_selects_a_low_cost_model_that_meets_it():
    model = support.run_search(
        *datasets.make_moons(200, noise=0.1, random_state=0), min_score=0.9, n_trials=50
    )
    assert model.met_min_score
    assert model.cost.training_circuits <= 100
    assert model.score(*datasets.make_moons(1000, noise=0.1, random_state=1), shots=1024, seed=0) >= 0.88


def test_unmet_min_score_returns_the_best_model_with_a_note():
    X, y = datasets.make_moons(200, noise=0.45, random_state=0)
    model = support.run_search(X, y, min_score=0.99, n_trials=20)
    assert model.met_min_score is False
    assert "was not met" in model.notes[-1]
    assert "NOT met" in repr(model)
    assert model.validation_score > model.leaderboard["score"].max() - 0.05


def test_lower_cost_model_with_lower_score_is_not_selected():
    model = support.run_search(
        *datasets.make_circles(200, noise=0.08, factor=0.5, random_state=0), n_trials=30
    )
    leaderboard = model.leaderboard
    assert leaderboard["score"].min() < 0.8 < 0.95 < model.validation_score
    pareto_front = leaderboard[leaderboard["on_front"]].sort_values("qpu_seconds")
    assert pareto_front["score"].is_monotonic_increasing


def test_low_scoring_trials_are_pruned():
    leaderboard = support.run_search(
        *support.load_iris(), n_trials=40, families="projected_kernel"
    ).leaderboard
    pruned = leaderboard[leaderboard["state"] == "pruned"]
    assert len(leaderboard) == 40
    assert pruned["reason"].str.contains("behind").all()
    assert 0 < pruned["score"].max() < leaderboard["score"].max()


def test_failed_trial_is_recorded_and_the_search_continues(monkeypatch):
    def raise_error(*_arguments):
        raise ArithmeticError("injected")

    monkeypatch.setattr(projected_kernel.FAMILY, "fit", raise_error)
    leaderboard = support.run_search(*support.load_iris(), n_trials=6).leaderboard
    assert set(leaderboard.query("family == 'projected_kernel'")["reason"]) == {"ArithmeticError: injected"}
    assert leaderboard["family"][0] != "projected_kernel"
    with pytest.raises(aqml.SearchError, match=r"Every candidate failed.*injected"):
        support.run_search(*support.load_iris(), n_trials=2, families="projected_kernel")


def test_insufficient_time_limit_raises_search_error():
    with pytest.raises(aqml.SearchError, match="time limit"):
        support.run_search(*support.load_iris(), time_limit=1e-4)


@pytest.mark.parametrize("metric", ["roc_auc", "neg_log_loss", "f1", "matthews_corrcoef"])
def test_score_matches_the_scikit_learn_metric(metric):
    X, y = datasets.make_moons(120, noise=0.3, random_state=0)
    model = support.run_search(X, y, metric=metric, n_trials=2)
    probabilities, y_pred = model.predict_proba(X), model.predict(X)
    expected = {
        "roc_auc": metrics.roc_auc_score(y, probabilities[:, 1]),
        "neg_log_loss": -metrics.log_loss(y, probabilities),
        "f1": metrics.f1_score(y, y_pred),
        "matthews_corrcoef": metrics.matthews_corrcoef(y, y_pred),
    }
    assert model.score(X, y) == pytest.approx(expected[metric])


def test_large_tables_use_successive_halving_rungs():
    adapter = support.create_adapter(*datasets.make_moons(30_000, noise=0.2, random_state=0))
    assert adapter.rung_rows == [800, 3200, 12_800]


def test_a_search_resumes_without_losing_or_repeating_a_trial():
    adapter, stored_trials = support.create_adapter(*support.load_iris(), n_trials=25), []

    def store_trial(_progress, finished_trial):
        stored_trials.extend([finished_trial.to_json()] if finished_trial else [])

    Search(adapter, support.InlineRunner(adapter), time.time(), store_trial).run()
    previous_trials = [FinishedTrial.from_json(*trial) for trial in stored_trials[:9] + stored_trials[12:20]]
    stored_trials.clear()
    record = Search(adapter, support.InlineRunner(adapter), time.time(), store_trial, previous_trials).run()
    assert len(stored_trials) == 8
    assert [candidate.trial for candidate in record.summary.candidates] == list(range(25))
    for candidate, _ in previous_trials:
        resumed = record.summary.candidates[candidate.trial]
        assert (resumed.settings, resumed.score) == (candidate.settings, candidate.score)


def test_a_stopped_search_ends_with_its_best_model():
    adapter = support.create_adapter(*support.load_iris(), n_trials=150)

    def stop_after_three_trials(progress, _finished_trial):
        if progress.trials_done == 3:
            search.stop()

    search = Search(adapter, support.InlineRunner(adapter), time.time(), stop_after_three_trials)
    model = Model(search.run())
    assert len(model.leaderboard) == 3
    assert "cancelled after 3 trials" in model.notes[-1]
    assert np.mean(model.predict(support.load_iris()[0]) == support.load_iris()[1]) > 0.9


def test_one_qubit_separates_a_linear_table_as_well_as_a_logistic_regression():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(3600, 10))
    y = X @ rng.normal(size=10) + rng.normal(0, 0.1, len(X)) > 0
    adapter = support.create_adapter(X[:600], y[:600], families="projected_kernel")
    [settings] = [settings for settings in adapter.build_portfolio() if settings["qubits"] == 1]
    fit = adapter.refit(adapter.resolve_params(settings), 600, np.inf)
    accuracy = np.mean((fit.predictor.compute_scores(X[600:], NumpySimulator())[:, 0] > 0) == y[600:])
    assert accuracy > LogisticRegression().fit(X[:600], y[:600]).score(X[600:], y[600:]) - 0.005
