"""The paired tests, against SciPy's exact ones."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from aqml.metrics.registry import find_metric
from aqml.pipeline.calibration import ClassPredictions
from aqml_server.validation.paired_test import run_jackknife_test, run_sign_flip_test, run_swap_test
from tests import support

ACCURACY = find_metric("accuracy", "classification", None)


def create_predictions(positive_probabilities):
    probabilities = np.column_stack([1 - positive_probabilities, positive_probabilities]).astype(float)
    return ClassPredictions(probabilities, probabilities.argmax(axis=1))


@settings(max_examples=25)
@given(st.lists(st.integers(-4, 4), min_size=2, max_size=9))
def test_sign_flip_test_matches_scipy_with_ties_and_zeros(counts):
    differences = np.array(counts) / 7
    expected = [
        stats.permutation_test([counts], np.sum, permutation_type="samples", alternative=side).pvalue
        for side in ("greater", "less")
    ]
    assert run_sign_flip_test(differences) == pytest.approx(expected)


@settings(max_examples=25)
@given(st.integers(1, 16), st.integers(0, 16), st.integers(0, 500))
def test_swap_test_of_accuracy_is_mcnemars_exact_test(win_count, loss_count, tie_count):
    outcomes = np.random.default_rng(0).permutation(np.repeat([1, -1, 0], [win_count, loss_count, tie_count]))
    first, second = create_predictions(1 * (outcomes >= 0)), create_predictions(1 * (outcomes <= 0))
    p_values = run_swap_test(ACCURACY, np.ones(len(outcomes), int), first, second, np.arange(len(outcomes)))
    expected = stats.binomtest(win_count, win_count + loss_count, alternative="greater").pvalue
    assert p_values.gain == pytest.approx(expected)


@pytest.mark.parametrize("name", ["r2", "balanced_accuracy", "roc_auc"])
def test_swap_test_matches_an_enumeration_of_all_swaps(name):
    rng, y_true = np.random.default_rng(1), np.array([0, 0, 0, 0, 1, 1, 1])
    task, wrap = ("regression", np.asarray) if name == "r2" else ("classification", create_predictions)
    metric = find_metric(name, task, None if name == "r2" else np.arange(2))
    first, second = 0.3 * y_true + 0.7 * rng.random(7), rng.random(7)
    expected = stats.permutation_test(
        [first, second],
        lambda one, other: metric(y_true, wrap(one)) - metric(y_true, wrap(other)),
        permutation_type="samples",
        alternative="greater",
    )
    p_values = run_swap_test(metric, y_true, wrap(first), wrap(second), np.arange(7))
    assert p_values.gain == pytest.approx(expected.pvalue)


def test_rows_of_one_group_count_once():
    y_true = np.ones(60, int)
    first, second = create_predictions(y_true), create_predictions(0 * y_true)
    assert run_swap_test(ACCURACY, y_true, first, second, np.arange(60) % 3).gain == 1 / 8


def test_swap_test_keeps_its_level_on_many_rows():
    rng, metric = np.random.default_rng(0), find_metric("r2", "regression", None)
    p_values = [
        run_swap_test(metric, y_true, *(y_true + rng.standard_t(3, (2, 150))), np.arange(150)).gain
        for y_true in rng.normal(size=(60, 150))
    ]
    assert stats.kstest(p_values, "uniform").pvalue > 0.01


def test_jackknife_test_ignores_cluster_numbers_and_finds_a_worse_clustering():
    (X, clusters), metric = support.make_cluster_data(60), find_metric("silhouette", "clustering", None)
    assert run_jackknife_test(metric, X, clusters, (clusters + 1) % 3, np.arange(60)) == (1, 1)
    assert run_jackknife_test(metric, X, clusters, np.arange(60) % 3, np.arange(60)).gain < 0.001
