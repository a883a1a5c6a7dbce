"""Exact permutation tests of the difference between two models' scores on the same rows."""

from typing import Any, NamedTuple

import numpy as np

from aqml._utils.arrays import Floats, Integers
from aqml.metrics.registry import Metric
from aqml.pipeline.calibration import ClassPredictions
from aqml_server.validation.estimate import estimate_by_jackknife

# The sign assignments are enumerated in two halves, each of 2 ** (_MAX_BLOCKS / 2) sums.
_MAX_BLOCKS = 32
_RELATIVE_TOLERANCE, _JACKKNIFE_TOLERANCE = 1e-9, 1e-7


class PValues(NamedTuple):
    """One-sided: of a difference at least as high as the observed one, and of one at least as low."""

    gain: float
    loss: float


def run_sign_flip_test(differences: Floats) -> PValues:
    """Compare the sum of `differences` with its value under every assignment of signs."""
    if not np.isfinite(differences).all():
        raise ValueError("the metric is not finite on part of the test rows")
    tolerance = _RELATIVE_TOLERANCE * float(np.abs(differences).sum())
    differences = differences[np.abs(differences) > tolerance]
    first, second = (np.sort(_enumerate_signed_sums(half)) for half in np.array_split(differences, 2))
    # By symmetry, as many sums are at least t as are at most −t.
    gain, loss = (
        np.searchsorted(second, limit - first + tolerance, side="right").sum() / 2 ** len(differences)
        for limit in (-differences.sum(), differences.sum())
    )
    return PValues(float(gain), float(loss))


def _enumerate_signed_sums(values: Floats) -> Floats:
    sums = np.zeros(1)
    for value in values:
        sums = np.concatenate([sums - value, sums + value])
    return sums


def run_swap_test(metric: Metric, y_true: Any, first: Any, second: Any, group_ids: Integers) -> PValues:
    """Test the predictions `first` against `second`, by swapping them between the models within blocks of rows.

    Rows of one group share a block. The effects of swaps add up exactly for a mean over rows or over pairs
    of rows, such as accuracy, R² or ROC-AUC, and to first order for other metrics. For accuracy and up to
    _MAX_BLOCKS disagreements, this is McNemar's exact test.
    """
    blocks = _assign_blocks(group_ids, _find_disagreements(first, second))
    difference = metric(y_true, first) - metric(y_true, second)
    swapped_differences = np.array(
        [
            metric(y_true, _select_rows(mask, second, first))
            - metric(y_true, _select_rows(mask, first, second))
            for mask in blocks == np.unique(blocks)[:, None]
        ]
    )
    return run_sign_flip_test((difference - swapped_differences) / 2)


def run_jackknife_test(metric: Metric, y_true: Any, first: Any, second: Any, group_ids: Integers) -> PValues:
    """An approximate test for predictions that cannot be swapped, such as cluster numbers."""
    one, other = (estimate_by_jackknife(metric, y_true, y_pred, group_ids) for y_pred in (first, second))
    differences = one.replicates - other.replicates
    differences += one.score - other.score - differences.mean()
    # A mere renumbering of the clusters leaves rounding errors.
    return run_sign_flip_test(np.where(np.abs(differences) < _JACKKNIFE_TOLERANCE, 0, differences))


def _find_disagreements(first: Any, second: Any) -> Floats:
    if isinstance(first, ClassPredictions):
        return np.asarray(first.class_indices != second.class_indices, dtype=float)
    return np.abs(first - second)


def _assign_blocks(group_ids: Integers, disagreements: Floats) -> Integers:
    """Assign groups round-robin, by decreasing disagreement. No swap changes that order, so the test stays exact."""
    group_indices = np.unique(group_ids, return_inverse=True)[1]
    order = np.argsort(-np.bincount(group_indices, disagreements), kind="stable")
    return np.argsort(order)[group_indices] % _MAX_BLOCKS


def _select_rows(mask: Any, where_true: Any, where_false: Any) -> Any:
    if isinstance(where_true, ClassPredictions):
        return ClassPredictions(
            np.where(mask[:, None], where_true.probabilities, where_false.probabilities),
            np.where(mask, where_true.class_indices, where_false.class_indices),
        )
    return np.where(mask, where_true, where_false)
