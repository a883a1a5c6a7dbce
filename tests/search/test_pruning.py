"""The thresholds of the median pruning rule."""

import math

import pytest

from aqml_server.search.pruning import MedianPruner

SCORES = [[0.5, 0.6, 0.7], [0.6, 0.7, 0.7], [0.7, 0.8, 0.8], [0.8, 0.9, 0.9], [1.0, 1.0, 1.0]]


def compute_thresholds(trial_scores, standard_error=0.0, min_score=None):
    pruner = MedianPruner(min_score)
    for scores in trial_scores:
        pruner.add_trial(scores, standard_error)
    return pruner.compute_thresholds()


def test_no_threshold_before_five_completed_trials():
    assert compute_thresholds(SCORES[:4]) == ()


def test_thresholds_are_the_medians_of_all_folds_but_the_last():
    assert compute_thresholds(SCORES) == (0.7, 0.8)


def test_margin_is_two_standard_errors_of_the_difference_from_the_final_score():
    # With a fold variance of 3 × 0.01², the mean of k folds differs from that of 3 by a variance of this.
    variances = [3 * 0.01**2 * (1 / fold_count - 1 / 3) for fold_count in (1, 2)]
    expected = [0.7 - 2 * math.sqrt(variances[0]), 0.8 - 2 * math.sqrt(variances[1])]
    assert compute_thresholds(SCORES, standard_error=0.01) == pytest.approx(expected)


def test_thresholds_never_exceed_min_score():
    assert compute_thresholds(SCORES, min_score=0.75) == (0.7, 0.75)


def test_unscored_fold_counts_as_the_lowest_score():
    assert compute_thresholds([*SCORES[:4], [math.nan, 1.0, 1.0]]) == (0.6, 0.8)


def test_single_fold_has_no_threshold():
    assert compute_thresholds([[0.5]] * 5) == ()
