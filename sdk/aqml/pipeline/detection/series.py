"""Causal filters for time-ordered sensor readings: drift compensation and a trailing mean."""

from typing import Annotated

import msgspec
import numpy as np

from aqml._utils.arrays import Floats, Integers, Mask

BLOCK_ROWS = 10
_STEADY_RATE, _DRIFTING_RATE = 0.2, 0.7
# After this many consecutive blocks outside `band`, a drifting sensor's baseline is reset to its current level.
_MAX_OUT_OF_BAND_BLOCKS = 5


class DriftState(msgspec.Struct, eq=False):
    """Each array has one element per sensor."""

    baseline: Floats
    step: Floats  # by which the baseline last jumped, until the sensor returns; otherwise 0
    out_of_band_counts: Floats
    needs_reset: Mask  # initially, and after missing values or a gap, the baseline is the next reading
    # Of the incomplete block:
    deviation_sums: Floats
    reading_counts: Floats
    row_count: Annotated[int, msgspec.Meta(ge=0, lt=BLOCK_ROWS)] = 0


class DriftCompensator(msgspec.Struct, frozen=True, eq=False):
    """Each sensor's baseline follows it block by block, but only while the sensor is within `band`.

    So drift is absorbed, and a step holds the baseline where it was until the sensor comes back.
    """

    columns: Integers
    level: Floats  # in training
    band: Floats
    # For a sensor that drifted in training, how far from `level` a batch may start. Otherwise 0.
    roaming: Floats
    reverts_steps: bool = False  # True keeps a drifting sensor's return from a step from being a second alarm

    def create_state(self) -> DriftState:
        step, counts, sums, reading_counts = np.zeros((4, len(self.columns)))
        return DriftState(self.level.copy(), step, counts, self.roaming > 0, sums, reading_counts)

    def subtract(self, values: Floats, gap_rows: Integers, state: DriftState) -> None:
        """Subtract the baselines from `values` in place, and advance `state`. Missing values become 0."""
        is_drifting = self.roaming > 0
        rate = np.where(is_drifting, _DRIFTING_RATE, _STEADY_RATE)
        for index, segment in enumerate(np.split(values, gap_rows)):
            if index:
                state.needs_reset = is_drifting
                self._start_block(state)
            start = 0
            while start < len(segment):
                rows = slice(start, start + BLOCK_ROWS - state.row_count)
                segment[rows, self.columns] = self._add_readings(segment[rows, self.columns], state)
                if state.row_count == BLOCK_ROWS:
                    self._update_baselines(state, is_drifting, rate)
                    self._start_block(state)
                start = rows.stop

    def _start_block(self, state: DriftState) -> None:
        state.deviation_sums[:], state.reading_counts[:], state.row_count = 0, 0, 0

    def _add_readings(self, readings: Floats, state: DriftState) -> Floats:
        """Return the deviations of `readings`, which are in one block."""
        deviations = readings - state.baseline
        is_present = deviations == deviations
        if state.needs_reset.any():
            first_values = np.nan_to_num(deviations[is_present.argmax(axis=0), np.arange(len(self.columns))])
            offset = state.needs_reset * first_values.clip(-self.roaming, self.roaming)
            state.baseline, deviations = state.baseline + offset, deviations - offset
            state.needs_reset = state.needs_reset & ~is_present.any(axis=0)
        deviations = np.where(is_present, deviations, 0)
        state.deviation_sums += deviations.sum(axis=0)
        state.reading_counts += is_present.sum(axis=0)
        state.row_count += len(readings)
        if state.step.any():
            return np.where(_is_return(deviations, state.step), deviations + state.step, deviations)
        return deviations

    def _update_baselines(self, state: DriftState, is_drifting: Mask, rate: Floats) -> None:
        error = state.deviation_sums / np.maximum(state.reading_counts, 1)
        state.needs_reset = is_drifting & (state.reading_counts == 0)
        is_in_band = np.abs(error) <= self.band
        state.out_of_band_counts = np.where(is_in_band, 0, state.out_of_band_counts + 1)
        if is_in_band.all():
            state.baseline = state.baseline + rate * error
            return
        # A baseline that followed a fault must not make the return to normal look like another.
        has_recovered = (
            ~is_in_band & ~is_drifting & (np.abs(state.baseline + error - self.level) < self.band / 2)
        )
        is_reset = is_drifting & (state.out_of_band_counts >= _MAX_OUT_OF_BAND_BLOCKS)
        if self.reverts_steps:
            has_returned = ~is_in_band & _is_return(error, state.step)
            state.step = np.where(has_returned, 0, np.where(is_reset, error, state.step))
            is_reset |= has_returned
        state.baseline = np.where(
            has_recovered, self.level, state.baseline + error * np.where(is_in_band, rate, is_reset)
        )


def _is_return(deviations: Floats, step: Floats) -> Mask:
    return np.abs(deviations + step) < np.abs(step) / 2


def find_gaps(times: Floats, last_time: float | None, max_interval: float) -> Integers:
    """Return the indices of the rows that follow a longer interval than `max_interval`, or no row at all."""
    return np.flatnonzero(np.diff(times, prepend=-np.inf if last_time is None else last_time) > max_interval)


def compute_trailing_mean(values: Floats, window: int) -> Floats:
    """Values before the first count as 0."""
    return np.convolve(values, np.full(window, 1 / window))[: len(values)]


def apply_trailing_mean(deviations: Floats, columns: Integers, history: Floats) -> None:
    """Replace each deviation, in place, by the mean of it and the `len(history)` before it.

    `history` holds the deviations before the first row, rows × `columns`, and is advanced in place.
    """
    for sensor, column in enumerate(columns if len(history) else ()):
        extended = np.concatenate([history[:, sensor], deviations[:, column]])
        history[:, sensor] = extended[len(deviations) :]
        deviations[:, column] = compute_trailing_mean(extended, len(history) + 1)[len(history) :]
