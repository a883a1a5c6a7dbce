"""Tests each tile's check rows against their exact values, and measures how much the gates attenuate them."""

from typing import NamedTuple

import numpy as np

from aqml._utils.arrays import Floats, Mask

# A value may deviate by this much, beside shot noise and gate errors. It equals 3% more readout errors.
_VALUE_TOLERANCE = 0.06
# Gates may attenuate a value at up to this multiple of the calibration's decay rate.
_MAX_ERROR_SCALE = 1.5
# Relaxation also shifts a value, by up to this multiple of the decay rate.
_MAX_SHIFT_PER_RATE = 0.25
# A deviation that most tiles share is that of the circuit, as when untiled, unless it exceeds this.
_MAX_SHARED_DEVIATION = 0.2
_MIN_TILES_FOR_MEDIAN = 3
# Even with no tolerance, χ² with 4 degrees of freedom exceeds this for 5 in 100,000 healthy qubits.
_MAX_DEVIANCE = 25.0
_ERROR_SCALES = np.linspace(0, 3, 61)
_ERROR_SCALE_PRIOR_STD = 0.5
_MODEL_ERROR_STD = 0.02


class CheckCounts(NamedTuple):
    """Each array broadcasts to tiles × check rows × qubits."""

    frequencies: Floats  # of the outcome 1
    shot_counts: Floats  # 0 for a qubit that has no exact value
    exact_values: Floats
    decay_rates: Floats
    readout_error_rates: Floats  # with a last axis for the states 0 and 1

    @property
    def values(self) -> Floats:
        """⟨Z⟩, corrected for readout errors."""
        zero_errors, one_errors = np.moveaxis(self.readout_error_rates, -1, 0)
        return 1 - 2 * (self.frequencies - zero_errors) / (1 - zero_errors - one_errors)

    def predict_frequencies(self, values: Floats) -> Floats:
        zero_errors, one_errors = np.moveaxis(self.readout_error_rates, -1, 0)
        return zero_errors + (1 - values) / 2 * (1 - zero_errors - one_errors)


def find_failed_qubits(counts: CheckCounts) -> Mask:
    """Return tiles × qubits, by a likelihood-ratio test against the nearest acceptable value."""
    attenuated = counts.exact_values * np.exp(-_MAX_ERROR_SCALE * counts.decay_rates)
    low, high = np.minimum(counts.exact_values, attenuated), np.maximum(counts.exact_values, attenuated)
    if len(counts.frequencies) >= _MIN_TILES_FOR_MEDIAN:
        medians = np.median(counts.values, axis=0)
        shared = np.clip(medians, low - _MAX_SHARED_DEVIATION, high + _MAX_SHARED_DEVIATION)
        low, high = np.minimum(low, shared), np.maximum(high, shared)
    tolerance = _VALUE_TOLERANCE + _MAX_SHIFT_PER_RATE * counts.decay_rates
    nearest = counts.predict_frequencies(counts.values.clip(low - tolerance, high + tolerance))
    deviances = 2 * counts.shot_counts * _compute_divergence(counts.frequencies, nearest)
    return deviances.sum(axis=1) > _MAX_DEVIANCE


def fit_error_scale(counts: CheckCounts, is_passed: Mask) -> float:
    """Return the most probable ratio of the true decay rates to the calibration's, over the passed tiles.

    One tile's checks have too few shots to measure its own attenuation, but they can scale the prediction.
    """
    predicted = counts.exact_values * np.exp(-_ERROR_SCALES[:, None, None, None] * counts.decay_rates)
    readout_variances = 2 * counts.readout_error_rates.sum(axis=-1)
    shot_variances = 1 - (counts.exact_values * np.exp(-counts.decay_rates)) ** 2 + readout_variances
    weights = counts.shot_counts / (shot_variances + (1 + counts.shot_counts) * _MODEL_ERROR_STD**2)
    losses = (weights * (counts.values - predicted) ** 2)[:, is_passed].sum(axis=(1, 2, 3))
    return float(_ERROR_SCALES[np.argmin(losses + ((_ERROR_SCALES - 1) / _ERROR_SCALE_PRIOR_STD) ** 2)])


def _compute_divergence(observed: Floats, expected: Floats) -> Floats:
    """Return the Kullback-Leibler divergence between Bernoulli distributions."""
    observed, expected = observed.clip(1e-9, 1 - 1e-9), expected.clip(1e-9, 1 - 1e-9)
    return observed * np.log(observed / expected) + (1 - observed) * np.log((1 - observed) / (1 - expected))
