"""Scales a detector's columns, and trims the outliers from its training rows."""

import numpy as np
from msgspec.structs import replace

from aqml._utils.arrays import Floats, Integers
from aqml.pipeline.preprocessing import NUMBER, Preprocessor, Scaling
from aqml.tables.schema import Schema
from aqml_server.tasks.detection.problem import DetectionProblem
from aqml_server.tasks.detection.signal import Signal
from aqml_server.training.aggregates import compute_central_means, round_limits_outward
from aqml_server.training.expansion import fit_expansion
from aqml_server.training.outliers import select_inliers
from aqml_server.training.preprocessing import fit_scaling

_OUTLIER_FRACTION = 0.08
# The scaling "compressed" is linear within about this many standard deviations, and logarithmic beyond.
_LINEAR_STDS = 2.0
_COMPRESSED_STEPS = np.array([0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 2.5, 3, 3.5, 4, 5, 6, 8, 10, 14])
# How a drifting sensor moves about its level is less stable than a steady one's noise.
_DRIFTING_WEIGHT = 0.35
# In a Manhattan distance, another category then counts about as much as a typical difference in a number.
_CATEGORY_WEIGHT = 0.3
_NO_LIMITS = np.array([-np.inf]), np.array([np.inf])


def fit_trimmed_scaling(
    problem: DetectionProblem, signal: Signal, values: Floats, method: str, keeps_tail: bool
) -> tuple[Preprocessor, Integers]:
    """Return the preprocessor, and the indices of the rows that are not outliers."""
    untrimmed = fit_column_scaling(problem, signal, values, method)
    retained = select_inliers(untrimmed(values), get_outlier_fraction(problem), keeps_tail)
    trimmed = fit_column_scaling(problem, signal, values, method, retained)
    # A column that varies only in the trimmed rows keeps the scale that all rows give it.
    gain = np.where(trimmed.scaling.gain > 0, trimmed.scaling.gain, untrimmed.scaling.gain)
    return replace(trimmed, scaling=replace(trimmed.scaling, gain=gain)), retained


def fit_column_scaling(
    problem: DetectionProblem,
    signal: Signal,
    values: Floats,
    method: str,
    retained: Integers | slice = slice(None),
) -> Preprocessor:
    """Nothing is clipped or left out, so that no anomaly is lost."""
    expansion = fit_expansion(problem.schema, values, "median", min_fraction=0)
    columns = expansion(values)
    if method == "compressed":
        compression = _fit_compression(columns)
        scaling = fit_scaling(compression(columns[retained]), expansion.roles, "range")
        scaling = replace(compression, centre=scaling.centre, gain=scaling.gain)
        scaling.gain[expansion.roles != NUMBER] *= _CATEGORY_WEIGHT
    else:
        scaling = fit_scaling(columns[retained], expansion.roles, method)
    if signal.drift:
        drifting = np.isin(expansion.sources, signal.drift.columns[signal.drift.roaming > 0])
        scaling.gain[drifting & (expansion.roles == NUMBER)] *= _DRIFTING_WEIGHT
    return Preprocessor(expansion, scaling, None, *_NO_LIMITS)


def _fit_compression(columns: Floats) -> Scaling:
    """Approximate the inverse hyperbolic sine, so that a few extreme values do not set a column's scale."""
    steps = np.concatenate([-_COMPRESSED_STEPS[::-1], _COMPRESSED_STEPS])
    widths = _LINEAR_STDS * np.where(np.ptp(columns, axis=0) > 0, columns.std(axis=0), 0)
    knots = compute_central_means(columns)[:, None] + widths[:, None] * np.sinh(steps)
    return Scaling(np.zeros(1), np.ones(1), knots, np.tile(steps, (len(knots), 1)))


def fit_unit_range_scaling(schema: Schema, values: Floats) -> Preprocessor:
    """The paper's scaling, to [−1, 1]."""
    expansion = fit_expansion(schema, values, "median", min_fraction=0)
    columns = expansion(values)
    low, high = round_limits_outward(columns.min(axis=0), columns.max(axis=0))
    extent = high - low
    gain = np.divide(2, extent, out=np.zeros(len(extent)), where=extent > 0)
    return Preprocessor(expansion, Scaling(low + extent / 2, gain), None, *_NO_LIMITS)


def get_outlier_fraction(problem: DetectionProblem) -> float:
    """Return the fraction of the training rows that a fit treats as possible anomalies."""
    stated = problem.options.contamination
    if stated == 0 or (problem.is_anomalous.any() and not problem.options.time_ordered):
        return 0.0
    return min(0.5, max(_OUTLIER_FRACTION, 1.3 * (stated or 0)))
