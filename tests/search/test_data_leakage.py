"""Scores are computed on rows that are excluded from training and selection."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import silhouette_score
from sklearn.model_selection import GroupKFold

from tests import support


@pytest.mark.slow
def test_shuffled_labels_score_at_chance():
    X, y = support.load_iris()
    models = [
        support.run_search(
            X, np.random.default_rng(seed).permutation(y), n_trials=25, seed=seed, families="projected_kernel"
        )
        for seed in range(8)
    ]
    standard_error = np.sqrt(1 / 3 * 2 / 3 / (8 * 30))
    assert np.mean([model.test_score for model in models]) == pytest.approx(1 / 3, abs=2.5 * standard_error)
    assert np.mean([model.leaderboard["score"].max() for model in models]) > 0.37  # selection bias


def test_holdout_rows_do_not_affect_selection():
    X, y = support.load_iris()
    X = X + np.random.default_rng(0).normal(0, 1e-3, X.shape)
    X_perturbed = X.copy()
    X_perturbed[support.create_adapter(X, y).holdout.valid] += 50
    first, second = (support.run_search(rows, y, n_trials=12) for rows in (X, X_perturbed))
    columns = ["trial", "score", "finalist_score", "selected"]
    assert first.leaderboard[columns].equals(second.leaderboard[columns])
    assert first.test_score > 0.85 > 0.5 > second.test_score


@given(st.integers(15, 200), st.integers(2, 5), st.integers(0, 1000))
def test_splits_are_disjoint_and_keep_duplicates_together(row_count, class_count, seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(row_count, 2)), np.arange(row_count) % class_count
    duplicate_indices = rng.integers(row_count, size=row_count // 2)
    X, y = np.vstack([X, X[duplicate_indices]]), np.concatenate([y, y[duplicate_indices]])
    adapter = support.create_adapter(X, y, seed=seed)
    test_values = set(X[adapter.holdout.valid, 0])
    for fold in (fold for rung in (0, 1) for folds in adapter.get_cv_repeats(rung) for fold in folds):
        train_values, validation_values = set(X[fold.train, 0]), set(X[fold.valid, 0])
        assert not (
            train_values & validation_values or test_values & train_values or test_values & validation_values
        )


@pytest.mark.parametrize("cv", [3, GroupKFold(3)])
def test_groups_are_disjoint_across_splits(cv):
    groups = np.arange(160) // 8
    adapter = support.create_adapter(*support.make_regression_data(), groups=groups, cv=cv)
    assert len(adapter.get_cv_repeats(0)[0]) == 3
    for fold in [adapter.holdout, *adapter.get_cv_repeats(0)[0]]:
        assert not set(groups[fold.train]) & set(groups[fold.valid])


def test_time_ordered_folds_validate_on_later_rows():
    adapter = support.create_adapter(*support.make_regression_data(), cv="time")
    for fold in [adapter.holdout, *adapter.get_cv_repeats(0)[0], *adapter.get_cv_repeats(1)[0]]:
        assert fold.train.max() < fold.valid.min()


def test_silhouette_pairs_each_row_with_its_own_cluster():
    X, _ = support.make_cluster_data()
    model = support.run_search(X, n_trials=4, families="spectral")
    standardised = model.record.metric_preprocessor(X)
    assert model.score(X) == pytest.approx(silhouette_score(standardised, model.predict(X)))
    assert len(set(model.predict(X))) == 3
