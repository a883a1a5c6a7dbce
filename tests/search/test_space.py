import numpy as np
import optuna
import pytest

from aqml.circuit import NumpySimulator
from aqml_server.tasks.work import Refit
from tests import support


def make_wide_data():
    X = np.random.default_rng(0).normal(size=(40, 60))
    return X, X[:, 0] > 0


def make_single_column_data():
    X = np.random.default_rng(0).integers(30, size=(70, 1))
    return X, X[:, 0] // 5


@pytest.mark.parametrize(
    ("data", "candidate_count"),
    [
        (support.make_mixed_frame(60), 300),
        (support.make_regression_data(50), 250),
        (make_wide_data(), 150),
        (make_single_column_data(), 150),
        ((support.make_mixed_frame(50)[0], None), 150),
    ],
    ids=["mixed", "regression", "wide", "narrow", "clustering"],
)
@pytest.mark.slow
def test_randomly_sampled_candidates_give_finite_scores(data, candidate_count):
    adapter = support.create_adapter(*data, n_epochs=1)
    for seed in range(candidate_count):
        study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=seed))
        settings = adapter.suggest_settings({}, study.ask())
        predictor = Refit(settings, 100, np.inf).execute(adapter).predictor
        assert np.isfinite(predictor.compute_scores(adapter.values[:3], NumpySimulator())).all(), settings


def test_first_trials_follow_the_portfolio():
    portfolio = support.create_adapter(*support.load_iris()).build_portfolio()
    leaderboard = support.run_search(*support.load_iris(), n_trials=8).leaderboard.sort_values("trial")
    assert list(leaderboard["family"]) == [initial_params["family"] for initial_params in portfolio[:8]]
    assert leaderboard["family"].nunique() == 5


def test_restrictions_apply_to_every_candidate():
    restrictions = {
        "families": ["qnn", "reservoir"],
        "embeddings": "iqp",
        "layers": ["sim14"],
        "max_qubits": 3,
    }
    leaderboard = support.run_search(
        *support.load_iris(), n_trials=14, n_epochs=2, **restrictions
    ).leaderboard
    assert set(leaderboard["family"]) == {"qnn", "reservoir"}
    assert (set(leaderboard["embedding"]), set(leaderboard["layer_1"])) == ({"iqp"}, {"sim14"})
    assert leaderboard["n_qubits"].max() <= 3
