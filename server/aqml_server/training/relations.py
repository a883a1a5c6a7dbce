"""Finds the sensors that other sensors predict."""

from collections.abc import Iterator

import numpy as np

from aqml._utils.arrays import Floats, Integers
from aqml_server.training.series_statistics import compute_robust_std

# Changes over this many rows are regressed, as any two trending sensors are correlated in their levels.
_LAG_ROWS = 16
_MAX_SENSORS, _MAX_PARTNERS = 500, 5
_MIN_FIT_ROWS, _MAX_FIT_ROWS = 100, 10_000
_MAX_ERROR_RATIO = 0.5  # of the regression's error to the sensor's own changes
_MAX_MISSING_FRACTION = 0.2


def find_relations(readings: Floats) -> Iterator[tuple[Integers, Floats]]:
    """Yield (indices, weights) such that `readings[:, indices] @ weights` is the error of predicting `indices[0]`."""
    changes = readings[_LAG_ROWS:] - readings[:-_LAG_ROWS]
    changes = changes[:: 1 + len(changes) // _MAX_FIT_ROWS]
    if len(changes) < _MIN_FIT_ROWS or not 2 <= changes.shape[1] <= _MAX_SENSORS:
        return
    sensors = np.flatnonzero(np.isnan(changes).mean(axis=0) <= _MAX_MISSING_FRACTION)
    changes = changes[:, sensors] - np.nanmean(changes[:, sensors], axis=0)
    stds = np.nanstd(changes, axis=0).clip(1e-150)
    changes /= stds
    correlations = np.abs(np.nan_to_num(changes).T @ np.nan_to_num(changes)) / len(changes)
    np.fill_diagonal(correlations, 0)
    for target, row in enumerate(correlations):
        partners = np.argsort(-row)[:_MAX_PARTNERS]
        indices = np.append(target, partners[row[partners] > 0.3])
        rows = changes[:, indices][~np.isnan(changes[:, indices]).any(axis=1)]
        if len(indices) > 1 and len(rows) >= _MIN_FIT_ROWS:
            weights = _fit_robust_weights(rows)
            if compute_robust_std(rows @ weights) < _MAX_ERROR_RATIO * compute_robust_std(rows[:, 0]):
                yield sensors[indices], weights / stds[indices]


def _fit_robust_weights(rows: Floats) -> Floats:
    """Regress the first column on the others, without the rows of large error. The first weight is 1."""
    inliers = rows
    for _ in range(3):
        weights = np.append(1, -np.linalg.lstsq(inliers[:, 1:], inliers[:, 0], rcond=1e-6)[0])
        errors = np.abs(rows @ weights)
        inliers = rows[errors <= 3 * compute_robust_std(errors)]
    return weights
