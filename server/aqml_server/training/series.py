"""Learns from a training series how each sensor behaves, and the limits that no normal value passes."""

import numpy as np

from aqml._utils.arrays import Floats, Integers
from aqml.pipeline.detection.predictor import RangeLimits
from aqml.pipeline.detection.series import BLOCK_ROWS, DriftCompensator
from aqml.tables.schema import OTHER_CATEGORY
from aqml_server.training.aggregates import compute_central_means

# A sensor drifts if its block means spread this many times as widely as they step.
_DRIFT_RATIO = 1.8
_STEADY_BAND, _DRIFTING_BAND = 4.0, 8.0
_MAX_OFFSET_FACTOR = 20.0
_TAIL_FRACTION = 0.03
# An unknown category always raises an alarm, unless more of the training rows had one.
_MAX_OTHER_FRACTION = 0.005
# Rare events are ordinary where this fraction of the rows is the only one to differ in some column.
_SPARSE_FRACTION = 0.005


def fit_drift_compensator(values: Floats, numeric: Integers) -> DriftCompensator:
    levels, bands, max_offsets = np.zeros((3, len(numeric)))
    for sensor, column in enumerate(numeric):
        readings = values[:, column][~np.isnan(values[:, column])]
        if len(readings) < 3 * BLOCK_ROWS:
            levels[sensor] = readings.mean() if len(readings) else 0.0
            continue
        means = readings[: len(readings) // BLOCK_ROWS * BLOCK_ROWS].reshape(-1, BLOCK_ROWS).mean(axis=1)
        level = np.median(means) if np.ptp(readings) else readings[0]
        step, level_std = (
            _compute_trimmed_std(np.diff(means)) / 2**0.5,
            _compute_trimmed_std(means - np.median(means)),
        )
        if step and level_std > _DRIFT_RATIO * step:
            max_offsets[sensor] = _MAX_OFFSET_FACTOR * np.ptp(means)
            levels[sensor], bands[sensor] = means[-1], _DRIFTING_BAND * step
        else:
            levels[sensor], bands[sensor] = level, _STEADY_BAND * max(step, level_std)
    return DriftCompensator(numeric, levels, bands, max_offsets, reverts_steps=True)


def _compute_trimmed_std(deviations: Floats) -> float:
    """A normal distribution's standard deviation, estimated without the largest tenth."""
    retained = np.sort(np.abs(deviations))[: max(1, int(0.9 * len(deviations)))]
    return float(np.sqrt(np.mean(np.square(retained)))) / 0.79


def fit_range_limits(values: Floats, numeric: Integers) -> RangeLimits:
    """The margin grows with each tail's length, so that a heavy tail raises no false alarm."""
    low, high = np.full(values.shape[1], -np.inf), np.full(values.shape[1], np.inf)
    is_rarely_other = (values == OTHER_CATEGORY).mean(axis=0) <= _MAX_OTHER_FRACTION
    low[is_rarely_other] = OTHER_CATEGORY + 0.5  # for text columns; numbers are set below
    for column in numeric:
        present = values[:, column][~np.isnan(values[:, column])]
        minimum, lower, upper, maximum = (
            np.quantile(present, [0, _TAIL_FRACTION, 1 - _TAIL_FRACTION, 1]) if len(present) else [np.nan] * 4
        )
        margin = (maximum - minimum) / 2 + 1e-9 * abs(maximum) + 1e-300
        low[column], high[column] = (
            minimum - margin - 3 * (lower - minimum),
            maximum + margin + 3 * (maximum - upper),
        )
    numbers = values[:, numeric]
    events = np.abs(numbers - compute_central_means(numbers)) > 0  # a missing value is no event
    counts = events.sum(axis=0)
    lone_events = events[:, counts == 1].any(axis=1).sum()
    sparse = lone_events >= max(3, _SPARSE_FRACTION * len(values))
    return RangeLimits(low, high, numeric[(counts == 0) & sparse])
