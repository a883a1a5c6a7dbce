"""Detects the periods of a sensor, and fits a profile to each."""

import math
from dataclasses import dataclass, replace

import numpy as np

from aqml._utils.arrays import Floats, Integers
from aqml.pipeline.detection.cycles import Cycle, interpolate_profile
from aqml_server.training.aggregates import MIN_GROUP_ROWS
from aqml_server.training.series_statistics import compute_sampling_interval

_HOUR, _DAY, _WEEK = 1 / 24, 1.0, 7.0
_MAX_CYCLES = 2
_MAX_FIT_ROWS, _MAX_KNOTS, _MIN_KNOTS = 12_000, 2016, 6
_MIN_PERIOD_ROWS, _MIN_CALENDAR_REPEATS, _MIN_OTHER_REPEATS = 3, 1.9, 5
# The fraction of the held-out variance that a cycle must explain. A period from the spectrum was selected on
# the same rows, so it needs more.
_MIN_CALENDAR_GAIN, _MIN_OTHER_GAIN = 0.12, 0.3
_CALENDAR_PREFERENCE = 1.05
_MIN_RELATIVE_AMPLITUDE = 1e-6
_MIN_PEAK_RATIO = 15  # of a spectral peak to the median power around it
_SHIFT_PENALTY = 0.02
_MEMORY_CYCLES, _MIN_MEMORY_ROWS = 2, 48
_MAX_ALIGNED_LOSS = 0.75  # relative to the loss without shifts
_MIN_SHIFTS, _MAX_SHIFTS = 48, 128


@dataclass(frozen=True)
class _Sample:
    """Detrended readings, on which profiles are fitted and compared."""

    values: Floats
    times: Floats
    interval: float  # of the whole recording
    fold_count: int

    def compute_fold_losses(self, errors: Floats) -> Floats:
        max_error = np.quantile(np.abs(self.values), 0.99)
        return np.bincount(self._folds, np.square(errors).clip(max=max_error**2)) / len(errors)

    def compute_errors(self, period: float, knot_count: int) -> Floats:
        phases = self.times / period
        return self.values - interpolate_profile(_fit_profile(self.values, phases, knot_count), phases)

    def select_knot_count(self, period: float, knot_counts: list[int]) -> tuple[int, Floats]:
        """Return the count whose profile best predicts held-out segments, and its loss on each."""
        losses, phases = {}, self.times / period
        for knot_count in knot_counts:
            errors = self.values.copy()
            for is_held_out in self._folds == np.arange(self.fold_count)[:, None]:
                profile = _fit_profile(
                    self.values[~is_held_out], phases[~is_held_out], knot_count, min_rows=1
                )
                errors[is_held_out] -= interpolate_profile(profile, phases[is_held_out])
            losses[knot_count] = self.compute_fold_losses(errors)
        return min(losses.items(), key=lambda item: item[1].sum())

    def list_knot_counts(self, period: float, is_calendar: bool) -> list[int]:
        """Return decreasing counts. A calendar's divide its rows where they can, so that knots fall on readings."""
        full_count = period / self.interval * (1 if is_calendar else 3)
        max_count = max(_MIN_KNOTS, min(_MAX_KNOTS, len(self.values) // MIN_GROUP_ROWS))
        largest = full_count / math.ceil(round(full_count) / max_count)
        return [
            round(largest),
            *(round(largest / step) for step in (2, 4, 12, 36) if largest / step >= _MIN_KNOTS),
        ]

    @property
    def _folds(self) -> Integers:
        return np.arange(len(self.values)) * self.fold_count // len(self.values)


@dataclass(frozen=True)
class _Candidate:
    period: float
    is_calendar: bool
    sample: _Sample
    knot_count: int
    held_out_loss: float
    explained_variance: float


def fit_cycles(levels: Floats, times: Floats, has_dates: bool) -> tuple[tuple[Cycle, ...], float]:
    """Return the cycles of `levels`, and the ratio of the residuals of new rows to those of these rows."""
    cycles: list[Cycle] = []
    error_ratio, interval = 1.0, compute_sampling_interval(times)
    while len(cycles) < _MAX_CYCLES:
        if cycles:
            levels = cycles[-1].subtract(levels, times, cycles[-1].create_state())
        periods = [(period, True) for period in (_DAY, _WEEK) if has_dates]
        periods += [(period, False) for period in _find_spectral_periods(levels, times, interval)]
        candidates: list[_Candidate] = []
        for period, is_calendar in periods:
            known_periods = [cycle.period for cycle in cycles] + [item.period for item in candidates]
            # Two periods are the same if they differ by under half a cycle in the whole recording.
            if all(abs(1 / period - 1 / known) * np.ptp(times) > 0.5 for known in known_periods):
                candidates += filter(None, [_validate_period(levels, times, interval, period, is_calendar)])
        if not candidates:
            break
        best = max(
            candidates, key=lambda item: item.explained_variance * _CALENDAR_PREFERENCE**item.is_calendar
        )
        cycle, cycle_error_ratio = _fit_cycle(_align_phases(best), times)
        cycles.append(cycle)
        error_ratio = max(error_ratio, cycle_error_ratio)
    return tuple(cycles), error_ratio


def _find_spectral_periods(levels: Floats, times: Floats, interval: float) -> list[float]:
    """Return the periods of the strongest spectral peak, and of the lowest strong one, which may be its fundamental."""
    interval = max(interval, float(np.ptp(times)) / (8 * len(times)))
    indices = np.round((times - times[0]) / interval).astype(np.int64)
    clipped = levels.clip(*np.quantile(levels, [0.005, 0.995]))
    grid = np.bincount(indices, clipped - clipped.mean()) / np.bincount(indices).clip(1)
    size = 1 << (4 * len(grid)).bit_length()
    # The taper keeps the leakage of a trend below the peaks.
    power = np.abs(np.fft.rfft(grid * np.hanning(len(grid)), size)) ** 2
    first, last = math.ceil(_MIN_OTHER_REPEATS * size / len(grid)), size // _MIN_PERIOD_ROWS
    bins = np.arange(first, last)
    maxima = bins[(power[bins] > power[bins - 1]) & (power[bins] >= power[bins + 1])]
    peaks = [
        peak
        for peak in maxima[np.argsort(-power[maxima])[:12]]
        if power[peak] > _MIN_PEAK_RATIO * np.median(power[peak // 2 : 2 * peak + first])
    ]
    periods = []
    for peak in sorted(
        {peaks[0], min(p for p in peaks if power[p] > 0.25 * power[peaks[0]])} if peaks else ()
    ):
        before, middle, after = np.sqrt(power[peak - 1 : peak + 2])
        periods.append(
            float(size * interval / (peak + (after - before) / (4 * middle - 2 * before - 2 * after)))
        )
    return periods


def _validate_period(
    levels: Floats, times: Floats, interval: float, period: float, is_calendar: bool
) -> _Candidate | None:
    """Return None unless a profile of `period` predicts segments of the recording that it was not fitted to."""
    repeat_count, period_rows = float(np.ptp(times)) / period, period / interval
    if repeat_count < _MIN_CALENDAR_REPEATS or period_rows < _MIN_PERIOD_ROWS:
        return None
    rows = np.sort(np.random.default_rng(0).permutation(len(times))[:_MAX_FIT_ROWS])
    sample = _Sample(
        _subtract_trend(levels, times, period)[rows], times[rows], interval, min(3, round(repeat_count))
    )
    if sample.values.std() < _MIN_RELATIVE_AMPLITUDE * levels.std():  # a straight line leaves rounding errors
        return None
    knot_counts = sample.list_knot_counts(period, is_calendar)
    null_losses = total_losses = sample.compute_fold_losses(sample.values)
    max_fraction = 1 - (_MIN_CALENDAR_GAIN if is_calendar else _MIN_OTHER_GAIN)
    training_losses = sample.compute_fold_losses(sample.compute_errors(period, knot_counts[0]))
    if training_losses.sum() >= max_fraction * null_losses.sum():
        return None
    # A weekly cycle must improve on a daily one.
    if is_calendar and period == _WEEK and _MIN_PERIOD_ROWS * interval <= _DAY:
        daily_losses = sample.select_knot_count(_DAY, sample.list_knot_counts(_DAY, is_calendar))[1]
        null_losses = min(null_losses, daily_losses, key=sum)
    knot_count, losses = sample.select_knot_count(period, knot_counts)
    improved_count = (losses < null_losses).sum()
    if losses.sum() >= max_fraction * null_losses.sum() or improved_count < (
        2 if is_calendar else len(losses)
    ):
        return None
    return _Candidate(period, is_calendar, sample, knot_count, losses.sum(), (total_losses - losses).sum())


def _subtract_trend(levels: Floats, times: Floats, period: float) -> Floats:
    """Subtract the mean over one period around each reading."""
    starts = (times - period / 2).clip(times[0], times[-1] - period) - 1e-6 * period
    first, stop = np.searchsorted(times, starts), np.searchsorted(times, starts + period)
    sums = np.append(0, levels.cumsum())
    return levels - (sums[stop] - sums[first]) / (stop - first).clip(1)


def _fit_profile(values: Floats, phases: Floats, knot_count: int, min_rows: int = MIN_GROUP_ROWS) -> Floats:
    """Fit by reweighted least squares. A knot with fewer than `min_rows` readings beside it is interpolated."""
    positions = phases % 1 * knot_count
    fractions = positions % 1
    knots = np.stack([positions, positions + 1]).astype(np.int64) % knot_count
    basis = np.stack([1 - fractions, fractions])

    def sum_by_knot(weights: Floats) -> Floats:
        return np.bincount(knots.ravel(), weights.ravel(), knot_count)

    fitted_knots = np.flatnonzero(sum_by_knot((basis > 0.1).astype(np.float64)) >= min_rows)
    profile, weights, errors = np.zeros(knot_count), basis, values
    for _ in range(5 if len(fitted_knots) else 0):
        profile += sum_by_knot(weights * errors) / sum_by_knot(weights).clip(1e-300)
        profile = np.interp(np.arange(knot_count), fitted_knots, profile[fitted_knots], period=knot_count)
        errors = values - (profile[knots] * basis).sum(axis=0)
        weights = basis / np.square(np.maximum(1, np.abs(errors) / (2.5 * np.abs(errors).mean() + 1e-300)))
    return profile


def _align_phases(candidate: _Candidate) -> _Candidate:
    """If the phase changes within the recording, return the candidate for the readings at their tracked phases."""
    sample, period = candidate.sample, candidate.period
    knot_counts = sample.list_knot_counts(period, candidate.is_calendar)
    # A profile of all rows would be blurred, so that of the first quarter is tracked.
    first_rows = slice(len(sample.times) // 4)
    first_sample = replace(sample, values=sample.values[first_rows], times=sample.times[first_rows])
    tracker = _create_cycle(replace(candidate, sample=first_sample, knot_count=knot_counts[0]), sample.times)
    shifts = tracker.track_shifts(sample.values, sample.times, tracker.create_state())
    aligned = replace(sample, times=sample.times + shifts)
    knot_count, losses = aligned.select_knot_count(period, knot_counts)
    if losses.sum() > _MAX_ALIGNED_LOSS * candidate.held_out_loss:
        return candidate
    return replace(candidate, sample=aligned, knot_count=knot_count, held_out_loss=losses.sum())


def _fit_cycle(candidate: _Candidate, times: Floats) -> tuple[Cycle, float]:
    """Return the cycle, and the ratio of its errors on new rows to those on the training rows."""
    cycle, sample = _create_cycle(candidate, times), candidate.sample
    if not candidate.is_calendar:
        # A new recording's phase can lie midway between two shifts, so the threshold is calibrated for that case.
        cycle = cycle.__replace__(shifts=cycle.shifts + cycle.shifts[1] / 2)
    filtered, _ = cycle.apply_high_pass(cycle.compute_expected(times)[:, None], np.zeros(1))
    cycle = cycle.__replace__(power=float(np.mean(filtered**2)))
    training_loss = sample.compute_fold_losses(sample.values - cycle.compute_expected(sample.times)).sum()
    # A fold's profile has fewer rows than the final one, so the power is below 1/2.
    return cycle, float(np.clip(candidate.held_out_loss / max(training_loss, 1e-300), 1, 2) ** 0.4)


def _create_cycle(candidate: _Candidate, times: Floats) -> Cycle:
    """Fit the profile to the candidate's sample. `times` are those of the readings that will be tracked."""
    period, sample, interval = candidate.period, candidate.sample, compute_sampling_interval(times)
    profile = _fit_profile(sample.values, sample.times / period, candidate.knot_count)
    mean_error = np.abs(sample.values - interpolate_profile(profile, sample.times / period)).mean()
    if candidate.is_calendar:
        shifts, memory_rows = np.array([0, -_HOUR, _HOUR]), _MEMORY_CYCLES * _DAY / interval
        penalties = _SHIFT_PENALTY * (shifts != 0)
    else:
        shift_count = min(max(round(2 * period / interval), _MIN_SHIFTS), _MAX_SHIFTS)
        shifts, memory_rows = (
            np.arange(shift_count) * period / shift_count,
            _MEMORY_CYCLES * period / interval,
        )
        penalties = np.zeros(shift_count)
    max_error = float(max(4 * mean_error, 0.05 * np.ptp(profile), 1e-150))
    return Cycle(period, profile, shifts, penalties, 1 / max(memory_rows, _MIN_MEMORY_ROWS), max_error)
