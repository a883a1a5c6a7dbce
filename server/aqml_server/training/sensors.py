"""Fits all that a series detector stores about its sensors."""

from dataclasses import dataclass

import numpy as np

from aqml._utils.arrays import Floats, Integers, Mask
from aqml.pipeline.detection.sensors import Relation, Sensor, SeriesModel
from aqml.pipeline.detection.series import DriftCompensator, find_gaps
from aqml_server.training.cycles import fit_cycles
from aqml_server.training.excursions import find_sensor_failures, fit_excursion_scorer
from aqml_server.training.relations import find_relations
from aqml_server.training.series import fit_drift_compensator
from aqml_server.training.series_statistics import (
    MAX_FAILURE_FRACTION,
    compute_clip_limit,
    compute_max_interval,
    compute_smooth_quantile,
)

_MIN_READINGS = 50
# Of a cycle's standard deviation. Without noise, smaller residuals are errors of the fit or of rounding.
_CYCLE_RESOLUTION = 0.005
_MIN_RELATION_ERROR = 1e-6  # in standard deviations of the sensor's changes


@dataclass(frozen=True)
class SeriesFit:
    model: SeriesModel
    drift: DriftCompensator
    is_failure: Mask  # the rows of unlabelled failures
    error_ratio: float  # of the residuals of new rows to those of the rows that the cycles were fitted to


def fit_series(
    values: Floats, times: Floats, numeric: Integers, is_normal: Mask, has_dates: bool, finds_failures: bool
) -> SeriesFit:
    """Fit to the rows where `is_normal`. With `finds_failures`, some of them may belong to a failure."""
    residuals, is_failure = values.copy(order="F"), np.zeros(len(values), dtype=bool)
    sensors, error_ratio = [], 1.0
    for column in numeric.tolist():
        rows = np.flatnonzero(~np.isnan(values[:, column]))
        readings, is_fitted = values[rows, column], is_normal[rows]
        if is_fitted.sum() < _MIN_READINGS or not np.ptp(readings[is_fitted]):
            continue
        sensor, residuals[rows, column], is_sensor_failure, sensor_error_ratio = _fit_sensor(
            column, readings, times[rows], is_fitted, has_dates, finds_failures
        )
        sensors.append(sensor)
        error_ratio = max(error_ratio, sensor_error_ratio)
        is_failure[rows] |= is_sensor_failure
    relations, is_relation_failure = _fit_relations(
        residuals, times, sensors, is_normal & ~is_failure, finds_failures
    )
    is_failure |= is_relation_failure
    if is_failure.mean() > MAX_FAILURE_FRACTION:
        is_failure[:] = False
    is_normal = is_normal & ~is_failure
    drift, max_interval = fit_drift_compensator(residuals[is_normal], numeric), compute_max_interval(times)
    drift.subtract(residuals, find_gaps(times, times[0], max_interval), drift.create_state())
    max_deviations = np.array([compute_clip_limit(residuals[is_normal, column]) for column in numeric])
    model = SeriesModel(tuple(sensors), max_interval, max_deviations, relations=relations)
    return SeriesFit(model, drift, is_failure, error_ratio)


def _find_failures(residuals: Floats, times: Floats, is_normal: Mask) -> Mask:
    is_failure = np.zeros(len(residuals), dtype=bool)
    is_failure[is_normal] = find_sensor_failures(residuals[is_normal], times[is_normal])
    return is_failure & (is_failure[is_normal].mean() <= MAX_FAILURE_FRACTION)


def _fit_sensor(
    column: int, readings: Floats, times: Floats, is_normal: Mask, has_dates: bool, finds_failures: bool
) -> tuple[Sensor, Floats, Mask, float]:
    """Return the sensor, its readings without the cycles, the mask of its failures, and the error ratio."""
    is_failure = np.zeros(len(readings), dtype=bool)
    for searches_failures in (
        finds_failures,
        False,
    ):  # a failure distorts the cycles, so they are fitted again
        is_fitted = is_normal & ~is_failure
        median = compute_smooth_quantile(readings[is_fitted], 0.5)
        levels = residuals = readings - median
        cycles, error_ratio = fit_cycles(levels[is_fitted], times[is_fitted], has_dates)
        for cycle in cycles:
            residuals = cycle.subtract(residuals, times, cycle.create_state())
        if searches_failures:
            is_failure = _find_failures(residuals, times, is_normal)
        if not (searches_failures and is_failure.any()):
            break
    resolution = _CYCLE_RESOLUTION * float(np.std(levels - residuals))
    scorer = fit_excursion_scorer(levels, residuals, times, is_fitted, resolution)
    return Sensor(column, median, cycles, scorer, resolution), residuals + median, is_failure, error_ratio


def _fit_relations(
    residuals: Floats, times: Floats, sensors: list[Sensor], is_normal: Mask, finds_failures: bool
) -> tuple[tuple[Relation, ...], Mask]:
    """Return the relations among `sensors`, and the mask of their failures."""
    relations, is_failure = [], np.zeros(len(times), dtype=bool)
    sensor_columns = np.array([sensor.column for sensor in sensors], dtype=np.int64)
    for indices, weights in find_relations(residuals[np.ix_(np.flatnonzero(is_normal), sensor_columns)]):
        errors = residuals[:, sensor_columns[indices]] @ weights
        rows = np.flatnonzero(~np.isnan(errors))
        errors, is_fitted = errors[rows], is_normal[rows]
        if errors.std() < _MIN_RELATION_ERROR:  # a copy in other units leaves only rounding errors
            continue
        if finds_failures:
            is_relation_failure = _find_failures(errors, times[rows], is_fitted)
            is_failure[rows] |= is_relation_failure
            is_fitted &= ~is_relation_failure
        errors -= (median := compute_smooth_quantile(errors[is_fitted], 0.5))
        scorer = fit_excursion_scorer(errors, errors, times[rows], is_fitted)
        relations.append(Relation(sensor_columns[indices], weights, median, scorer))
    return tuple(relations), is_failure
