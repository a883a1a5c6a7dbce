"""Fits each column's training range, and the trend that a regressor follows outside it."""

import math

import numpy as np
from scipy.sparse.csgraph import connected_components

from aqml._utils.arrays import Floats, Integers
from aqml.pipeline.extrapolation import Extrapolation
from aqml.pipeline.preprocessing import NUMBER, Expansion
from aqml.pipeline.ranges import ColumnRanges
from aqml.tables.schema import OTHER_CATEGORY, Schema
from aqml_server.training.aggregates import compute_quantile_means, round_limits_outward
from aqml_server.training.linear import LinearSmoother

_COLLINEAR_CORRELATION = 0.95
_CORRELATED_ROWS, _MAX_CORRELATED_COLUMNS = 500, 2000
# The fraction of the rows, at each end of a column, to which that end's slope is fitted.
_END_FRACTION = 0.3
_MIN_ROWS_PER_END_PARAMETER = 3
# In standard errors: where a slope starts to count, and where an end's slope replaces the overall one.
_MIN_SLOPE, _MIN_SLOPE_CHANGE = 2.0, 3.0
_IMPUTATION_COUNT = 5


def fit_ranges(schema: Schema, values: Floats) -> ColumnRanges:
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    is_limited = (low < high) & np.array([column.kind != "text" for column in schema.columns])
    low, high = round_limits_outward(np.nan_to_num(low), np.nan_to_num(high))
    means = np.nansum(values, axis=0) / (~np.isnan(values)).sum(axis=0).clip(1)
    group_indices = np.arange(len(means))
    columns = np.flatnonzero(is_limited)[:_MAX_CORRELATED_COLUMNS]
    if len(columns) > 1:
        centred = np.nan_to_num(values[:_CORRELATED_ROWS, columns] - means[columns])
        centred /= np.linalg.norm(centred, axis=0).clip(1e-300)
        group_indices[columns] = columns[
            connected_components(np.abs(centred.T @ centred) > _COLLINEAR_CORRELATION)[1]
        ]
    return ColumnRanges(
        np.where(is_limited, low, -np.inf), np.where(is_limited, high, np.inf), means, group_indices
    )


def fit_extrapolation(
    schema: Schema, values: Floats, target: Floats, expansion: Expansion, columns: Floats
) -> Extrapolation:
    """`columns` are the outputs of `expansion` for `values`, followed by any other predictors."""
    outputs = np.flatnonzero(expansion.roles == NUMBER)
    slopes = np.zeros((2, len(schema.columns)))
    if len(outputs):
        slopes[:, expansion.sources[outputs]] = _fit_end_slopes(columns, outputs, target)
    minimum = float(target.min())
    floor = None if minimum < 0 else 2.0 ** math.floor(math.log2(minimum) - 1) if minimum else 0.0
    return Extrapolation(slopes[0], slopes[1], float(target.std()), floor, _fit_imputations(schema, values))


def _fit_end_slopes(columns: Floats, outputs: Integers, target: Floats) -> Floats:
    """Return the slopes at the lower and the upper end of each of `outputs`, shrunk to 0 where insignificant."""
    linear, selection = LinearSmoother(columns), np.eye(columns.shape[1])[outputs]
    slopes, errors = (np.tile(part, 2) for part in linear.estimate_slopes(target, selection))
    if len(target) >= _MIN_ROWS_PER_END_PARAMETER * 5 * len(outputs):
        numbers = columns[:, outputs]
        lower_knots, upper_knots = np.quantile(numbers, [_END_FRACTION, 1 - _END_FRACTION], axis=0)
        hinges = np.hstack([(numbers - lower_knots).clip(max=0), (numbers - upper_knots).clip(min=0)])
        # With a step at each knot an end is fitted alone, so a monotonic target never gives it the other sign.
        piecewise = LinearSmoother(np.hstack([columns, hinges, hinges != 0]))
        contrasts = np.hstack([np.vstack([selection] * 2), np.eye(len(slopes)), np.zeros((len(slopes),) * 2)])
        changes, change_errors = piecewise.estimate_slopes(target - linear(target), contrasts)
        is_changed = np.abs(changes) > _MIN_SLOPE_CHANGE * change_errors
        # An end that turns against the overall trend must do so by more than the penalty's bias.
        end_errors = np.hypot(change_errors, np.abs(changes) / 10)
        slopes, errors = slopes + is_changed * changes, np.where(is_changed, end_errors, errors)
    significance = np.abs(slopes) / errors.clip(1e-300)
    return (slopes * (1 - np.square(_MIN_SLOPE / significance.clip(_MIN_SLOPE, 1e9)))).reshape(2, -1)


def _fit_imputations(schema: Schema, values: Floats) -> Floats:
    imputations = np.zeros((_IMPUTATION_COUNT, len(schema.columns)))
    for index, column in enumerate(schema.columns):
        is_text = column.kind == "text"
        present = values[:, index]
        present = present[present != OTHER_CATEGORY if is_text else ~np.isnan(present)]
        if len(present):
            means = compute_quantile_means(present[:, None], _IMPUTATION_COUNT)[:, 0]
            imputations[:, index] = np.resize(means.round() if is_text else means, _IMPUTATION_COUNT)
    return imputations
