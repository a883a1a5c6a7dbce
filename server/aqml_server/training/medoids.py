"""Selects the training rows of a candidate that runs circuits on only a few."""

import numpy as np

from aqml._utils.arrays import Floats, Integers, compute_squared_distances

_REFINEMENTS = 4


def select_medoid_indices(features: Floats, strata: Integers, count: int) -> Integers:
    """Return the indices of `count` rows that cover the data, with the strata of the first `count` rows.

    Random rows leave holes, so a model trained on them is worse and varies more from draw to draw.
    """
    indices = np.arange(count)
    for stratum in np.unique(strata[:count]):
        slots, members = np.flatnonzero(strata[:count] == stratum), np.flatnonzero(strata == stratum)
        indices[slots] = members[_find_medoids(features[members], len(slots))]
    return indices


def _find_medoids(points: Floats, count: int) -> Integers:
    """A few rounds of k-medoids from the first points. Each medoid stays in its own cell, so none repeats."""
    medoids = np.arange(count)
    for _ in range(_REFINEMENTS):
        cells = compute_squared_distances(points, points[medoids]).argmin(axis=1)
        cells[medoids] = np.arange(count)
        members = cells == np.arange(count)[:, None]
        centres = members @ points / members.sum(axis=1, keepdims=True)
        medoids = np.where(members, np.square(points - centres[cells]).sum(axis=1), np.inf).argmin(axis=1)
    return medoids
