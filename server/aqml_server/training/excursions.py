"""Fits a sensor's slow baseline, and the limits of its level and residual."""

import numpy as np
import pandas as pd

from aqml._utils.arrays import Floats, Mask
from aqml.pipeline.detection.excursions import (
    WINDOWS,
    ExcursionScorer,
    SlowBaseline,
    compute_channels,
    compute_window_means,
)
from aqml.pipeline.detection.series import BLOCK_ROWS
from aqml_server.training.series import fit_drift_compensator
from aqml_server.training.series_statistics import (
    FAILURE_FACTOR,
    SUDDEN_FAILURE_FACTOR,
    compute_clip_limit,
    compute_correlation_rows,
    compute_max_interval,
    compute_robust_std,
    compute_smooth_quantile,
    find_failures,
    find_noise_failures,
)

# A sensor is stationary if the recording holds this many independent samples of its level, or if
# its drift is small against its noise.
_MIN_STATIONARY_SAMPLES, _STATIONARITY_BLOCKS = 30, 120
# A baseline's time constant is at least this many rows, and otherwise at most this fraction of the recording.
_MIN_MEMORY_ROWS, _MAX_MEMORY_FRACTION = 50, 1 / 15
# In standard deviations. With the shortest time constant, a stationary sensor is followed by 0.01 of them a row.
_STATIONARY_MAX_ERROR, _DRIFTING_MAX_ERROR, _BAND = 0.5, 2.0, 4.0
_TAIL_FRACTION = 0.002
# A limit that rests on this many independent samples is doubled.
_DOUBLING_SAMPLES = 12
_SHORT_ROWS, _SHORT_DRIFTING_ROWS, _FEW_LEVEL_SAMPLES = 750, 1200, 5


def find_sensor_failures(residuals: Floats, times: Floats) -> Mask:
    """Return the mask of failures, measured from the median and from baselines that follow drift."""
    is_failure = find_failures(residuals) | find_noise_failures(residuals)
    correlation_rows = _estimate_correlation_rows(residuals)
    for memory_rows, factor in (
        (_choose_memory_rows(correlation_rows, len(residuals)), FAILURE_FACTOR),
        (_MIN_MEMORY_ROWS, SUDDEN_FAILURE_FACTOR),
    ):
        baseline = _fit_baseline(residuals, times, memory_rows, is_stationary=False)
        baselines = baseline.compute_baselines(residuals, times, baseline.create_state())
        settled_rows = slice(2 * round(memory_rows), None)  # until then the lag behind a trend still grows
        is_failure[settled_rows] |= find_failures(residuals - baselines, factor)[settled_rows]
    return is_failure


def fit_excursion_scorer(
    levels: Floats, residuals: Floats, times: Floats, is_normal: Mask, resolution: float = 0.0
) -> ExcursionScorer:
    """The filters run over all readings, as they will in use, and the normal ones set the limits."""
    correlation_rows, row_count = _estimate_correlation_rows(residuals[is_normal]), int(is_normal.sum())
    sample_count = _count_level_samples(residuals[is_normal])
    is_steady = not fit_drift_compensator(residuals[is_normal, None], np.zeros(1, np.int64)).roaming[0]
    baseline = _fit_baseline(
        residuals[is_normal],
        times,
        _choose_memory_rows(correlation_rows, row_count),
        is_stationary=sample_count >= _MIN_STATIONARY_SAMPLES or is_steady,
    )
    baselines = baseline.compute_baselines(residuals, times, baseline.create_state())
    low, high = (compute_smooth_quantile(baselines[is_normal], probability) for probability in (0.15, 0.85))
    channels = compute_channels(residuals, baselines, (low, high))
    max_values = np.array([compute_clip_limit(values) for values in channels[is_normal].T])
    all_means, _ = compute_window_means(
        channels, levels - residuals, max_values, np.zeros((WINDOWS[-1] - 1, 2))
    )
    limits = np.empty((2, len(WINDOWS), 2))
    for index, means in enumerate(all_means[:, is_normal]):
        residual_limit = _compute_tail(np.abs(means[:, 0]))
        limits[:, index, 0] = residual_limit
        # The level has a limit on each side, so that the long tail of a skewed sensor does not hide a drop.
        limits[:, index, 1] = [max(_compute_tail(sign * means[:, 1]), residual_limit / 2) for sign in (-1, 1)]
        limits[:, index] *= 1 + _DOUBLING_SAMPLES * compute_correlation_rows(means[:, 0]) / len(means)
    if baseline.is_stationary:
        limits[:, 2:] += baseline.max_error / 2  # the lag behind drift that the baseline follows
    # A short recording does not show how far a sensor ordinarily drifts, least of all if it holds few swings.
    limits[:, 1:] *= max(1.0, _SHORT_ROWS / row_count) ** 0.7
    limits *= 1 + (_SHORT_DRIFTING_ROWS / row_count * min(1.0, _FEW_LEVEL_SAMPLES / sample_count)) ** 2
    limits = limits.clip(min=resolution)
    return ExcursionScorer(baseline, (low, high), max_values, np.where(limits > 0, limits, np.inf))


def _compute_tail(values: Floats) -> float:
    """The standard deviation keeps the limit of a sensor that is nearly always constant above 0."""
    return max(compute_smooth_quantile(values, 1 - _TAIL_FRACTION), float(values.std()))


def _estimate_correlation_rows(residuals: Floats) -> float:
    return compute_correlation_rows(residuals.clip(*np.quantile(residuals, [0.01, 0.99])))


def _count_level_samples(residuals: Floats) -> float:
    """Return the number of independent block means. In single rows, noise would hide a slow drift."""
    size = max(1, len(residuals) // _STATIONARITY_BLOCKS)
    means = residuals[: len(residuals) // size * size].reshape(-1, size).mean(axis=1)
    return len(means) / _estimate_correlation_rows(means)


def _choose_memory_rows(correlation_rows: float, row_count: int) -> float:
    return max(_MIN_MEMORY_ROWS, min(10 * correlation_rows, _MAX_MEMORY_FRACTION * row_count))


def _fit_baseline(residuals: Floats, times: Floats, memory_rows: float, is_stationary: bool) -> SlowBaseline:
    if not is_stationary:
        residuals = residuals - pd.Series(residuals).ewm(alpha=1 / memory_rows).mean().to_numpy()
    block_means = residuals[: len(residuals) // BLOCK_ROWS * BLOCK_ROWS].reshape(-1, BLOCK_ROWS).mean(axis=1)
    return SlowBaseline(
        BLOCK_ROWS / memory_rows,
        (_STATIONARY_MAX_ERROR if is_stationary else _DRIFTING_MAX_ERROR) * compute_robust_std(residuals),
        _BAND * compute_robust_std(block_means),
        is_stationary,
        compute_max_interval(times),
    )
