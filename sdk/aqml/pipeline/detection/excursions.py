"""Scores one sensor's level, and its residual from the expected cycle and drift, at several window lengths."""

import itertools
from typing import Annotated

import msgspec
import numpy as np

from aqml._utils.arrays import Floats
from aqml.pipeline.detection.series import BLOCK_ROWS, compute_trailing_mean, find_gaps

WINDOWS = (1, 4, 16, 64)
# A mean counts up to this multiple of the next shorter one, so an alarm ends soon after its cause.
_MAX_WINDOW_RATIO = 1.25
_ANCHOR_RATE_FACTOR = 0.2
_CLIP_SLOPE = 0.05

type Rate = Annotated[float, msgspec.Meta(gt=0, le=1)]


class BaselineState(msgspec.Struct, eq=False):
    baseline: float
    anchor: float
    block_count: int  # since the last restart
    pending: Floats  # the readings of the incomplete block
    last_time: float | None = None


class SlowBaseline(msgspec.Struct, frozen=True, eq=False):
    """Follows a sensor by at most `rate` × `max_error` per block, so that a faster excursion stays visible."""

    rate: Rate
    max_error: float
    band: float
    # A stationary sensor's baseline starts at 0 and is held while the sensor is outside `band`.
    # Any other's starts as a running mean, and again after an interval longer than `max_interval`.
    is_stationary: bool
    max_interval: float

    def create_state(self) -> BaselineState:
        return BaselineState(0.0, 0.0, 0, np.zeros(0))

    def compute_baselines(self, readings: Floats, times: Floats, state: BaselineState) -> Floats:
        """Return the baseline of each of `readings`, which must not be empty. `state` is advanced."""
        restarts = (
            set() if self.is_stationary else {*find_gaps(times, state.last_time, self.max_interval).tolist()}
        )
        baselines = np.empty(len(readings))
        for start, stop in itertools.pairwise(sorted({0, *restarts, len(readings)})):
            if start in restarts:
                state.block_count, state.pending = 0, np.zeros(0)
            baselines[start:stop] = self._follow_blocks(readings[start:stop], state)
        state.last_time = float(times[-1])
        return baselines

    def _follow_blocks(self, readings: Floats, state: BaselineState) -> Floats:
        pending_count, readings = len(state.pending), np.concatenate([state.pending, readings])
        complete_count = len(readings) // BLOCK_ROWS * BLOCK_ROWS
        baselines, is_first_block = [state.baseline], state.block_count == 0
        for mean in readings[:complete_count].reshape(-1, BLOCK_ROWS).mean(axis=1).tolist():
            self._update(state, mean)
            baselines.append(state.baseline)
        state.pending = readings[complete_count:].copy()
        row_baselines = np.repeat(baselines, BLOCK_ROWS)[: len(readings)]
        if is_first_block and not self.is_stationary:
            first_block = readings[:BLOCK_ROWS]
            row_baselines[:BLOCK_ROWS] = first_block.cumsum() / np.arange(1, len(first_block) + 1)
        return row_baselines[pending_count:]

    def _update(self, state: BaselineState, mean: float) -> None:
        error = mean - state.baseline
        state.block_count += 1
        is_in_band = abs(error) <= self.band
        if not self.is_stationary and state.block_count * self.rate <= 1:  # a running mean after a restart
            state.baseline = state.anchor = state.baseline + error / state.block_count
        elif not is_in_band and abs(mean - state.anchor) < self.band / 2:
            state.baseline = state.anchor  # the return from a fault is not another fault
        elif not self.is_stationary:
            state.baseline += self.rate * max(-self.max_error, min(error, self.max_error))
            state.anchor += _ANCHOR_RATE_FACTOR * self.rate * (state.baseline - state.anchor)
        elif is_in_band:
            state.baseline += self.rate * max(-self.max_error, min(error, self.max_error))


class ExcursionState(msgspec.Struct, eq=False):
    baseline: BaselineState
    history: Floats  # the latest clipped channels, rows × (residual, level)


class ExcursionScorer(msgspec.Struct, frozen=True, eq=False):
    """The largest ratio of a trailing mean to its limit. Readings are relative to the training median."""

    baseline: SlowBaseline
    # The level is absolute while the baseline is in this range. As it drifts out, the level becomes the residual.
    baseline_range: tuple[float, float]
    max_values: Floats  # (residual, level) are clipped to these before averaging, so a spike is a short alarm
    limits: Floats  # (below, above) × WINDOWS × (residual, level), all positive

    def create_state(self) -> ExcursionState:
        return ExcursionState(self.baseline.create_state(), np.zeros((WINDOWS[-1] - 1, 2)))

    def compute_scores(
        self, levels: Floats, residuals: Floats, times: Floats, state: ExcursionState
    ) -> Floats:
        """`residuals` are `levels` without the cycles. `state` is advanced."""
        baselines = self.baseline.compute_baselines(residuals, times, state.baseline)
        channels = compute_channels(residuals, baselines, self.baseline_range)
        means, state.history = compute_window_means(
            channels, levels - residuals, self.max_values, state.history
        )
        return np.maximum(-means / self.limits[0, :, None], means / self.limits[1, :, None]).max(axis=(0, 2))


def compute_channels(residuals: Floats, baselines: Floats, baseline_range: tuple[float, float]) -> Floats:
    """Return rows × (residual, level), both without the cycles."""
    low, high = baseline_range
    width = high - low
    knots = [low - width, low - width / 4, low, high, high + width / 4, high + width]
    offsets = np.interp(baselines, knots, [0, low, low, high, high, 0])
    return np.column_stack([residuals - baselines, residuals - baselines + offsets])


def compute_window_means(
    channels: Floats, cycle_values: Floats, max_values: Floats, history: Floats
) -> tuple[Floats, Floats]:
    """Return the trailing means, WINDOWS × rows × channels, and the history for the next rows."""
    clipped = channels.clip(-max_values, max_values)
    # Without this term all rows of a long fault tie, and a threshold at that score would flag none of them.
    clipped *= 1 + _CLIP_SLOPE * np.log1p(np.abs(channels - clipped) / max_values)
    clipped = np.vstack([history, clipped])
    means = np.stack(
        [
            np.column_stack([compute_trailing_mean(column, window) for column in clipped.T])
            for window in WINDOWS
        ]
    )[:, len(history) :]
    bounds = _MAX_WINDOW_RATIO * means[1:-1]
    means[2:] = means[2:].clip(np.minimum(bounds, 0), np.maximum(bounds, 0))
    means[0] = channels
    means[0, :, 1] += cycle_values  # a single reading's level is the reading itself
    return means, clipped[len(channels) :].copy()
