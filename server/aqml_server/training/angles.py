"""Decides whether a table's columns may be rotation angles, which any scaling would distort."""

import math

import numpy as np

from aqml._utils.arrays import Floats, Integers
from aqml.tables.schema import Schema

_MAX_ANGLE = 1.05 * math.tau
_MIN_SPAN = 0.95 * math.pi / 2
_MAX_NORMALISED_VALUE = 1.25  # a table that was scaled to ±1 on other rows exceeds 1 slightly
_Z_SCORE_TOLERANCE = 0.25
_LIMIT_TOLERANCE = 0.1  # as a fraction of the column's span
_MIN_MATCHING_LIMIT_FRACTION = 0.8
# The mean resultant length of 4x. A normal distribution has it at a standard deviation of 0.3.
_MIN_CONCENTRATION = 0.5
_MIN_SPANNING_FRACTION = 0.25  # of the columns, within a stratum
_MIN_STRATUM_ROWS = 6  # fewer rows are that concentrated by chance


def has_angle_ranges(schema: Schema, values: Floats, strata: Integers) -> bool:
    """Whether all columns are real numbers within ±2π that fill a period, or that differ by quarter turns.

    Counts, pixels, z-scores and values within ±1 can do so too, and are excluded.
    """
    if schema.image or any(column.kind != "number" for column in schema.columns):
        return False
    if not _MAX_NORMALISED_VALUE < np.abs(values).max() <= _MAX_ANGLE:  # also for NaN
        return False
    z_score_errors = np.abs([values.mean(axis=0), values.std(axis=0) - 1]).mean(axis=1)
    if z_score_errors.max() < _Z_SCORE_TOLERANCE or np.mean(values == values.round()) > 0.5:
        return False
    if np.median(np.ptp(values, axis=0)) < _MIN_SPAN:
        return False
    return _has_limits_at_half_turns(values) or _has_clusters_at_quarter_turns(values, strata)


def _has_limits_at_half_turns(values: Floats) -> bool:
    limits = np.array([values.min(axis=0), values.max(axis=0)])
    errors = np.abs(limits - math.pi * np.round(limits / math.pi))
    tolerance = _LIMIT_TOLERANCE + 3 / len(values)  # few rows leave gaps at the ends
    return bool(np.mean(errors <= tolerance * np.ptp(values, axis=0)) >= _MIN_MATCHING_LIMIT_FRACTION)


def _has_clusters_at_quarter_turns(values: Floats, strata: Integers) -> bool:
    """Whether a stratum's rows agree modulo π/2, as the rows of one coset of a Pauli group do, but not otherwise."""
    groups = [
        values[strata == stratum] for stratum in np.flatnonzero(np.bincount(strata) >= _MIN_STRATUM_ROWS)
    ]
    if not groups:
        return False
    concentration = np.mean([np.abs(np.exp(4j * group).mean(axis=0)) for group in groups])
    spanning_fraction = np.mean([np.ptp(group, axis=0) >= _MIN_SPAN for group in groups])
    return bool(concentration >= _MIN_CONCENTRATION and spanning_fraction >= _MIN_SPANNING_FRACTION)
