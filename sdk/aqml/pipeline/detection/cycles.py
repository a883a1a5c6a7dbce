"""A sensor's periodic profile, and the causal tracking of its phase."""

import msgspec
import numpy as np
import pandas as pd

from aqml._utils.arrays import Floats, split_rows

_MAX_CHUNK_BYTES = 8 << 20
# The offset that is removed before shifts are compared adapts this many times faster than their losses.
_OFFSET_RATE_FACTOR = 10
_AMPLITUDE_RATE_FACTOR = 0.2


class CycleState(msgspec.Struct, eq=False):
    # Exponential moving averages, with one element for each of `Cycle.shifts`:
    offsets: Floats
    losses: Floats
    means: Floats  # of the readings and of the expected values
    amplitude: float = 1.0  # relative to the profile


class Cycle(msgspec.Struct, frozen=True, eq=False):
    """A profile that repeats with `period`, at whichever of `shifts` has fitted the latest readings best.

    The shifts follow a change to daylight saving time, or a machine cycle that no clock synchronises.
    The amplitude follows slow changes, such as those of the seasons.
    """

    period: float  # in the units of the time column, which are days for dates
    profile: Floats  # at equally spaced phases, with linear interpolation between them
    shifts: Floats  # in the units of `period`
    penalties: Floats  # added to each shift's loss
    rate: float  # of the moving average of the losses, per reading
    max_error: float  # a larger error has loss 1 for every shift, so a fault does not move the phase
    power: float = 0.0  # the mean square of the high-pass filtered profile; 0 fixes the amplitude

    def create_state(self) -> CycleState:
        return CycleState(np.zeros(len(self.shifts)), np.zeros(len(self.shifts)), np.zeros(2))

    def compute_expected(self, times: Floats) -> Floats:
        return interpolate_profile(self.profile, times / self.period)

    def track_shifts(self, deviations: Floats, times: Floats, state: CycleState) -> Floats:
        """Return the shift of each reading, chosen from it and earlier readings. `state` is advanced."""
        selected = np.empty(len(times))
        for rows in split_rows(len(times), 8 * len(self.shifts), _MAX_CHUNK_BYTES):
            errors = deviations[rows, None] - self.compute_expected(times[rows, None] + self.shifts)
            errors, state.offsets = self.apply_high_pass(errors, state.offsets)
            row_losses = np.square(errors / self.max_error).clip(max=1)
            losses = _compute_moving_average(row_losses, state.losses, self.rate)
            selected[rows] = self.shifts[(losses[1:] + self.penalties).argmin(axis=1)]
            state.losses = losses[-1].copy()
        return selected

    def subtract(self, deviations: Floats, times: Floats, state: CycleState) -> Floats:
        expected = self.compute_expected(times + self.track_shifts(deviations, times, state))
        return deviations - self._track_amplitudes(deviations, expected, state) * expected

    def apply_high_pass(self, columns: Floats, initial_means: Floats) -> tuple[Floats, Floats]:
        """Return `columns` without their moving averages, and the final averages."""
        means = _compute_moving_average(columns, initial_means, min(0.5, _OFFSET_RATE_FACTOR * self.rate))
        return columns - means[:-1], means[-1].copy()

    def _track_amplitudes(self, deviations: Floats, expected: Floats, state: CycleState) -> Floats:
        """Return the amplitude before each reading, from a least-mean-squares filter that skips large errors."""
        filtered, state.means = self.apply_high_pass(np.column_stack([deviations, expected]), state.means)
        rate = _AMPLITUDE_RATE_FACTOR * self.rate if self.power else 0.0
        steps = rate * filtered[:, 1] / (rate * filtered[:, 1] ** 2 + (self.power or 1.0))
        amplitudes, amplitude = [], state.amplitude
        for actual, predicted, step in zip(*filtered.T.tolist(), steps.tolist(), strict=True):
            amplitudes.append(amplitude)
            if abs(error := actual - amplitude * predicted) < self.max_error:
                amplitude += step * error
        state.amplitude = amplitude
        return np.array(amplitudes)


def interpolate_profile(profile: Floats, cycle_counts: Floats) -> Floats:
    """Return the periodic `profile` at `cycle_counts`, which are times divided by the period."""
    return np.interp(
        cycle_counts % 1 * len(profile), np.arange(len(profile) + 1), np.append(profile, profile[0])
    )


def _compute_moving_average(values: Floats, initial: Floats, rate: float) -> Floats:
    """Return `initial`, followed by the exponential moving average after each row of `values`."""
    return pd.DataFrame(np.vstack([initial, values])).ewm(alpha=rate, adjust=False).mean().to_numpy()
