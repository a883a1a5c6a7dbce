"""Robust statistics of time-ordered values, and the failures inside a training recording."""

import numpy as np

from aqml._utils.arrays import Floats, Mask

_QUANTILE_ROWS = 6
_GAP_FACTOR = 30
_CLIP_QUANTILE, _CLIP_FACTOR = 0.98, 2.0
_MAX_SEGMENTS, _MIN_SEGMENT_ROWS = 16, 40
_FAILURE_WINDOW = 16
# A failure peaks at this multiple of the extreme values of an ordinary segment.
FAILURE_FACTOR = 2.0
# Sudden changes and bursts of noise are common in normal rows, so they must be larger to count as failures.
SUDDEN_FAILURE_FACTOR = 4.0
_NORMAL_EXTREME_RATIO = 3.45  # of the 98% quantile of absolute values to their median
_MIN_FAILURE_FRACTION, MAX_FAILURE_FRACTION = 0.003, 0.3
# A change that lasts for this final fraction of the recording is the new normal level.
_MIN_PERMANENT_FRACTION = 0.12


def compute_smooth_quantile(values: Floats, probability: float) -> float:
    """Return the mean of the sorted values around the quantile, which a model may store as it is no cell."""
    start = max(0, min(round(probability * len(values) - _QUANTILE_ROWS / 2), len(values) - _QUANTILE_ROWS))
    neighbours = np.sort(values)[start : start + _QUANTILE_ROWS]
    return float(neighbours.mean().clip(neighbours[0], neighbours[-1]))


def compute_robust_std(deviations: Floats) -> float:
    """Estimate it from the 80% quantile, or from all deviations if most are 0."""
    return compute_smooth_quantile(np.abs(deviations), 0.8) / 1.28 or float(np.sqrt(np.mean(deviations**2)))


def compute_clip_limit(deviations: Floats) -> float:
    """Return the size to which deviations are clipped before averaging, so that a spike is a short alarm."""
    return _CLIP_FACTOR * compute_smooth_quantile(np.abs(deviations), _CLIP_QUANTILE) or np.inf


def compute_sampling_interval(times: Floats) -> float:
    """Return the median interval between distinct times, or 1 if all are equal."""
    intervals = np.diff(times)
    return float(np.median(intervals[intervals > 0])) if intervals.any() else 1.0


def compute_max_interval(times: Floats) -> float:
    """Return the interval above which there is a gap. Regular pauses between bursts of rows are not gaps."""
    return max(_GAP_FACTOR * compute_sampling_interval(times), 3 * float(np.quantile(np.diff(times), 0.98)))


def compute_correlation_rows(values: Floats) -> float:
    """Return the integrated autocorrelation time: the number of rows per independent sample."""
    centred = values - values.mean()
    size = 1 << (2 * len(values)).bit_length()
    covariances = np.fft.irfft(np.abs(np.fft.rfft(centred, size)) ** 2)[: len(values)]
    if covariances[0] <= 0:
        return 1.0
    return max(1.0, float(2 * covariances[: np.argmax(covariances <= 0)].sum() / covariances[0] - 1))


def find_failures(values: Floats, factor: float = FAILURE_FACTOR) -> Mask:
    """Return the mask of the long runs that are far larger than the extremes of most segments.

    A heavy tail recurs in every segment, so it is not a failure. Nor is a spike, which hardly moves a quantile.
    """
    is_failure, deviations = np.zeros(len(values), dtype=bool), values - np.median(values)
    max_deviation = 2 * factor * _compute_ordinary_extreme(deviations)
    if not max_deviation or len(deviations) < 4 * _MIN_SEGMENT_ROWS:
        return is_failure
    kernel = np.full(_FAILURE_WINDOW, 1 / _FAILURE_WINDOW)
    sizes = np.abs(np.convolve(deviations.clip(-max_deviation, max_deviation), kernel, mode="same"))
    extreme = _compute_ordinary_extreme(sizes)
    min_rows = _FAILURE_WINDOW + _MIN_FAILURE_FRACTION * len(sizes)
    runs = np.flatnonzero(np.diff(sizes > extreme, prepend=False, append=False)).reshape(-1, 2)
    for start, stop in runs[runs[:, 1] - runs[:, 0] >= min_rows]:
        is_permanent = stop == len(sizes) and stop - start > _MIN_PERMANENT_FRACTION * len(sizes)
        is_failure[start:stop] = sizes[start:stop].max() > factor * extreme and not is_permanent
    # Trailing means stay high for some rows after a failure.
    return np.convolve(is_failure, np.ones(_FAILURE_WINDOW))[: len(is_failure)] > 0


def find_noise_failures(values: Floats) -> Mask:
    """Return the mask of the long runs in which consecutive values differ far more than usual."""
    return find_failures(np.abs(np.diff(values, prepend=values[0])), SUDDEN_FAILURE_FACTOR)


def _compute_ordinary_extreme(deviations: Floats) -> float:
    segment_count = max(1, min(_MAX_SEGMENTS, len(deviations) // _MIN_SEGMENT_ROWS))
    segments = np.abs(deviations[: len(deviations) // segment_count * segment_count]).reshape(
        segment_count, -1
    )
    # One segment of a slowly varying sensor misses its extremes, so a normal distribution's is the minimum.
    normal_extreme = _NORMAL_EXTREME_RATIO * np.median(segments)
    return float(max(np.quantile(np.quantile(segments, 0.98, axis=1), 0.65), normal_extreme))
