"""Contract tests for every family, on every task that it supports."""

import functools

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import train_test_split

import aqml
from aqml.circuit import NumpySimulator
from aqml_server.families import get_families
from tests import support

_DATA_LOADERS = {
    "classification": support.load_iris,
    "regression": support.make_regression_data,
    "clustering": support.make_cluster_data,
}
pytestmark = pytest.mark.parametrize(
    ("family", "task"),
    [
        (name, task)
        for name, family in get_families().items()
        for task in family.tasks
        if task in _DATA_LOADERS
    ],
)


@functools.cache
def run_family_search(family, task):
    X, X_test, y, y_test = train_test_split(*_DATA_LOADERS[task](), random_state=0)
    task_options = {"n_clusters": 3} if task == "clustering" else {"y": y}
    if family == "adaptive_qnn":  # by default it grows circuits that take ten times as long
        task_options |= {"max_weights": 8, "cv": 2}
    return (
        support.run_search(X, task=task, families=family, n_trials=5, n_seeds=1, **task_options),
        X_test,
        y_test,
    )


def test_score_exceeds_a_constant_predictor(family, task):
    model, X_test, y_test = run_family_search(family, task)
    score = (
        adjusted_rand_score(y_test, model.predict(X_test))
        if task == "clustering"
        else model.score(X_test, y_test)
    )
    assert model.family == family
    assert score > 0.8  # a constant predictor scores 1/3 on iris, and 0 in R² and adjusted Rand


def test_a_reloaded_model_predicts_identically(family, task, tmp_path):
    model, X_test, _ = run_family_search(family, task)
    model.save(tmp_path / "m.aqml")
    loaded = aqml.load(tmp_path / "m.aqml")
    assert np.array_equal(loaded.predict(X_test), model.predict(X_test))
    assert loaded.describe() == model.describe()
    assert loaded.leaderboard.equals(model.leaderboard)


def test_prediction_is_independent_of_the_batch(family, task):
    model, X_test, _ = run_family_search(family, task)
    predict = model.predict_proba if task == "classification" else model.predict
    single_row_predictions = np.concatenate([predict(row[None]) for row in X_test])
    np.testing.assert_allclose(single_row_predictions, predict(X_test), rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(
        predict(np.vstack([100 * X_test, X_test]))[len(X_test) :],
        single_row_predictions,
        rtol=1e-9,
        atol=1e-9,
    )


def test_cost_follows_the_pricing_formula(family, task):
    cost = run_family_search(family, task)[0].cost
    if family == "rbm":
        assert (cost.training_circuits, cost.circuits_per_prediction, cost.qpu_seconds) == (0, 0, 0)
    else:
        assert cost.training_circuits >= 12
        assert cost.circuits_per_prediction >= 1
        untiled_seconds = 0.00035 * cost.shots * cost.training_circuits
        shot_seconds = cost.qpu_seconds - 2 * cost.training_jobs
        assert untiled_seconds / cost.tiles - 1e-6 <= shot_seconds <= untiled_seconds + 1e-6


def test_output_depends_on_the_circuit(family, task):
    model, X_test, _ = run_family_search(family, task)
    if family == "rbm":
        with pytest.raises(aqml.UnsupportedError, match="to_bqm"):
            model.expectations(X_test)
    else:
        stage, rows = model.record.pipeline.stage, model.record.schema.read(X_test)
        empty_stage = stage.__replace__(circuit=stage.circuit.__replace__(gates=()))
        pipeline = model.record.pipeline.__replace__(stage=empty_stage)
        in_range = np.delete(rows, pipeline.preprocessor.ranges.clip(rows)[0], axis=0)
        assert len(in_range) > len(rows) / 2
        assert np.ptp(pipeline.compute_scores(in_range, NumpySimulator()), axis=0).max() < 1e-9
