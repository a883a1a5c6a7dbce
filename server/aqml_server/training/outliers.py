"""Selects the training rows that are not isolated, as the others may be anomalies."""

import numpy as np

from aqml._utils.arrays import Floats, Integers, compute_squared_distances, split_rows

_REFERENCE_ROWS = 500
# A row is clearly isolated if it exceeds the limit by this many times the spread of the other rows.
_CLEAR_EXCESS = 1.5
_MIN_SPREAD = 0.1  # relative to the isolation


def select_inliers(points: Floats, fraction: float, keeps_tail: bool) -> Integers:
    """Leave out the most isolated `fraction` or, with `keeps_tail`, only those of them that are clearly isolated."""
    if not fraction:
        return np.arange(len(points))
    isolation = _compute_isolation(points, fraction)
    middle, limit = np.quantile(isolation, [(1 - fraction) / 2, 1 - fraction])
    if keeps_tail:
        # The mean keeps the spread positive where most rows are copies of each other.
        limit += _CLEAR_EXCESS * max(limit - middle, _MIN_SPREAD * max(limit, isolation.mean()))
    return np.flatnonzero(isolation <= limit)


def _compute_isolation(points: Floats, fraction: float) -> Floats:
    """Return each point's distance from its k-th neighbour. k is large enough to expose a cluster of anomalies."""
    reference = points[:_REFERENCE_ROWS]
    rank = min(len(reference) - 1, int(1.25 * fraction * len(reference)) + 1)
    squared_distances = [
        np.partition(compute_squared_distances(points[rows], reference), rank, axis=1)[:, rank]
        for rows in split_rows(len(points), 8 * len(reference), 16 << 20)
    ]
    return np.sqrt(np.concatenate(squared_distances))
