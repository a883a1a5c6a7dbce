"""Scores with their sampling error."""

import math
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from aqml._utils.arrays import Floats, Integers
from aqml.metrics.registry import WeightedMetric, bind_sample_weight

_BLOCK_COUNT = 20
ONE_SIDED_95 = 1.645


class Estimate(msgspec.Struct, frozen=True, eq=False, dict=True):
    """`replicates` act as independent draws of the score, and pair up between candidates on the same rows."""

    score: float
    replicates: Floats
    min_standard_error: float = msgspec.field(default=0.0, name="least_error")
    # The negative Brier score on the same rows, if the metric sees only labels and is too coarse to rank by.
    proper_score: Estimate | None = None

    @cached_property
    def error(self) -> float:
        return max(_compute_standard_error(self.replicates), self.min_standard_error)

    @property
    def lower_bound(self) -> float:
        return self.score - ONE_SIDED_95 * self.error

    @property
    def ranking(self) -> Estimate:
        return self.proper_score or self

    def beats(self, other: Estimate, standard_errors: float, margin: float = 0.0) -> bool:
        """A paired test: whether the difference exceeds `margin` by that many of its standard errors."""
        error = _compute_standard_error(self.replicates - other.replicates)
        return self.score - other.score > margin + standard_errors * error + 1e-12


def _compute_standard_error(draws: Floats) -> float:
    draws = draws[np.isfinite(draws)]
    return float(draws.std(ddof=1) / math.sqrt(len(draws))) if len(draws) > 1 else 0.0


def average_estimates(repeats: list[Estimate]) -> Estimate:
    """Repeats share their rows, so averaging them removes the variance of the folds but not that of the rows."""
    replicates = np.mean([repeat.replicates for repeat in repeats], axis=0)
    proper_scores = [repeat.proper_score for repeat in repeats if repeat.proper_score]
    return Estimate(
        float(np.mean([repeat.score for repeat in repeats])),
        replicates,
        repeats[0].min_standard_error,
        average_estimates(proper_scores) if proper_scores else None,
    )


def estimate_by_jackknife(
    metric: WeightedMetric,
    y_true: Any,
    y_pred: Any,
    group_ids: Integers,
    min_standard_error: float = 0.0,
    sample_weight: Floats | None = None,
) -> Estimate:
    """Leaving out one block of rows at a time gives any metric an error. Rows of one group share a block."""

    def compute_score(rows: Any) -> float:
        weights = None if sample_weight is None else sample_weight[rows]
        return bind_sample_weight(metric, weights)(y_true[rows], y_pred[rows])

    score = compute_score(slice(None))
    if not math.isfinite(score):
        raise ValueError(f"the metric is {score} on these rows")
    blocks = np.unique(group_ids, return_inverse=True)[1] % _BLOCK_COUNT
    if blocks.max() == 0:  # a single group can only be divided by rows
        blocks = np.arange(len(group_ids)) % _BLOCK_COUNT
    n_blocks = int(blocks.max()) + 1
    masks = [blocks != block for block in range(n_blocks) if n_blocks > 1]
    partial_scores = np.array([compute_score(mask) for mask in masks])
    return Estimate(score, n_blocks * score - (n_blocks - 1) * partial_scores, min_standard_error)
