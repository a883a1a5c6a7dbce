"""Tunes a binary classifier's decision threshold for a metric that is only a black box."""

import functools
import math
from collections.abc import Callable

import numpy as np
from scipy.special import expit, logit

from aqml._utils.arrays import Floats, Integers

type LabelMetric = Callable[[Integers], float]  # from each row's predicted class index to the score

_MAX_LOG_ODDS = 9.0
# The grid's step in log-odds, and its fraction of the rows' standard deviation where that is smaller.
_MAX_STEP, _STEP_PER_STD = 0.5, 1 / 3
_STEPS_PER_COARSE_STEP, _MAX_STEPS = 4, 40


def penalises_both_errors(y_true: Integers, compute_metric: LabelMetric) -> bool:
    """Return whether false positives and false negatives both lower the score.

    Otherwise the best threshold is useless, as for recall and precision, or has no effect, as for ROC-AUC.
    """
    perfect_score = _compute_score_or_nan(compute_metric, y_true)
    for class_index in (0, 1):
        y_pred = y_true.copy()
        y_pred[np.flatnonzero(y_true == class_index)[::2]] = 1 - class_index
        if _compute_score_or_nan(compute_metric, y_pred) >= perfect_score:
            return False
    return True


def tune_threshold(probabilities: Floats, compute_metric: LabelMetric) -> float:
    """Maximise the metric after smoothing it over the log-odds, as its exact maximum fits the rows' noise.

    `probabilities` are the second class's. A coarse grid is refined around its best point, in about 15 calls.
    """
    log_odds = logit(probabilities).clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)
    step = max(min(_MAX_STEP, _STEP_PER_STD * log_odds.std()), np.ptp(log_odds) / _MAX_STEPS, 0.01)
    grid = np.arange(log_odds.min() - step, log_odds.max() + 2 * step, step)
    positive_counts = len(log_odds) - np.searchsorted(np.sort(log_odds), grid, side="right")
    thresholds = dict(zip(positive_counts.tolist(), grid.tolist(), strict=True))

    @functools.cache  # grid points with no row between them give the same predictions
    def compute_score(positive_count: int) -> float:
        y_pred = (log_odds > thresholds[positive_count]).astype(np.int64)
        return _compute_score_or_nan(compute_metric, y_pred)

    def compute_scores(indices: Integers) -> Floats:
        return np.array([compute_score(count) for count in positive_counts[indices].tolist()])

    indices = np.union1d(np.arange(0, len(grid), _STEPS_PER_COARSE_STEP), len(grid) - 1)
    if np.isnan(scores := compute_scores(indices)).all():
        return 0.5
    is_near_best = np.abs(np.arange(len(grid)) - indices[np.nanargmax(scores)]) < _STEPS_PER_COARSE_STEP
    indices = np.union1d(indices, np.flatnonzero(is_near_best))
    scores = compute_scores(indices)
    scores = np.interp(grid, grid[indices], np.nan_to_num(scores, nan=np.nanmin(scores)))
    candidates = np.linspace(grid[0], grid[-1], 5 * len(grid))
    kernel = np.exp(-np.square((candidates[:, None] - grid) / step) / 2)
    smoothed = kernel @ (scores - scores.max()) / kernel.sum(axis=1)
    # Among equal scores, as in a gap between separable classes, the threshold nearest to 0.5.
    best = candidates[smoothed >= smoothed.max() - 1e-4 * np.ptp(scores)]
    return float(expit(best[np.abs(best).argmin()]))


def _compute_score_or_nan(compute_metric: LabelMetric, y_pred: Integers) -> float:
    """A user's metric may divide by zero where only one class is predicted."""
    try:
        score = compute_metric(y_pred)
    except ArithmeticError:
        return math.nan
    return score if math.isfinite(score) else math.nan
