"""Learns a kernel's metric by maximising a Gaussian process's marginal likelihood on batches of rows.

The covariance is signal × kernel(scaled distance) + an additive term on the ramps + noise. Each variance is the
product of an overall, a per-feature and a per-ramp factor, whose logarithms have normal priors. So a small table
keeps nearly equal scales, and a large one can switch features off.
"""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import lapack

from aqml._utils.arrays import Floats, Integers, compute_squared_distances
from aqml.pipeline.kernel_ensemble import KernelKind, RampEncoding, evaluate_kernel
from aqml_server.training.data import scale_rows

_OVERALL_PRIOR_STD, _FEATURE_PRIOR_STD, _RAMP_PRIOR_STD = 3.0, 1.0, 0.8
# At zero parameters, for targets of variance 1: half the mean squared distance, and two variances.
_INITIAL_DISTANCES = {"laplace": 0.25, "matern": 1.0, "gaussian": 0.25}
_INITIAL_ADDITIVE_VARIANCE = _INITIAL_NOISE_VARIANCE = 0.2
_MIN_NOISE_FRACTION = 2e-4  # of the total variance, which keeps a float32 Cholesky factor accurate
_MAX_LOG_FACTOR = 9.0
# The indicators of many classes are not independent observations.
_MAX_INDEPENDENT_OUTPUTS = 3


@dataclass(frozen=True)
class KernelSpec:
    kind: KernelKind
    reads_ramps: bool
    is_additive: bool  # whether the additive term is included


@dataclass(frozen=True)
class Covariance:
    input_variances: Floats  # the squares of the kernel's scales
    ramp_variances: Floats  # of the additive term's coefficients
    signal: float
    noise: float


class MarginalLikelihoodLoss:
    """The negative log posterior per row, as a `Loss` of the optimisers."""

    def __init__(
        self,
        spec: KernelSpec,
        features: Floats,
        feature_stds: Floats,
        encoding: RampEncoding,
        targets: Floats,
        sample_weight: Floats | None = None,
    ) -> None:
        """A row's noise variance is inversely proportional to its `sample_weight`."""
        self._spec, self._targets = spec, scale_rows(targets, sample_weight).astype(np.float32)
        self._row_scales = None if sample_weight is None else np.sqrt(sample_weight).astype(np.float32)
        ramps = encoding(features)
        # A ramp's variance is inversely proportional to its width, as for the increments of Brownian motion.
        ramp_units = 1 / ((encoding.high - encoding.low) * feature_stds[encoding.sources])
        inputs, input_units = (ramps, ramp_units) if spec.reads_ramps else (features, feature_stds**-2)
        self._inputs, self._ramps = (
            (array - array.mean(axis=0)).astype(np.float32) for array in (inputs, ramps)
        )
        self._initial_input_variances = (
            input_units * _INITIAL_DISTANCES[spec.kind] / (inputs.var(axis=0) @ input_units + 1e-12)
        )
        additive_variance = _INITIAL_ADDITIVE_VARIANCE * spec.is_additive
        self._initial_ramp_variances = (
            ramp_units * additive_variance / (ramps.var(axis=0) @ ramp_units + 1e-12)
        )
        # `ramp_variances @ _ramp_weights` is the additive term's variance, if each ramp had an equal part of it.
        self._ramp_weights = additive_variance / ramps.shape[1] / self._initial_ramp_variances.clip(1e-300)
        self._ramp_sources, feature_count = encoding.sources, features.shape[1]
        self._input_sources = encoding.sources if spec.reads_ramps else np.arange(feature_count)
        # The kernel's factors, the additive term's factors, the signal and the noise.
        sizes = [1, feature_count, ramps.shape[1] * spec.reads_ramps, 1, feature_count, ramps.shape[1], 1, 1]
        stds = [_OVERALL_PRIOR_STD, _FEATURE_PRIOR_STD, _RAMP_PRIOR_STD] * 2 + [_OVERALL_PRIOR_STD] * 2
        self._slices = list(
            itertools.starmap(slice, itertools.pairwise(itertools.accumulate(sizes, initial=0)))
        )
        self._feature_count, self._prior_precisions = feature_count, np.repeat(stds, sizes) ** -2.0

    @property
    def parameter_count(self) -> int:
        return len(self._prior_precisions)

    def build_covariance(self, parameters: Floats) -> Covariance:
        overall, by_feature, by_ramp, *additive, signal, noise = (parameters[part] for part in self._slices)
        input_logs = overall + by_feature[self._input_sources] + (by_ramp if len(by_ramp) else 0)
        ramp_logs = additive[0] + additive[1][self._ramp_sources] + additive[2]
        input_factors, ramp_factors, signal, noise = (
            np.exp(logs.clip(-_MAX_LOG_FACTOR, _MAX_LOG_FACTOR))
            for logs in (input_logs, ramp_logs, signal, noise)
        )
        ramp_variances = self._initial_ramp_variances * ramp_factors
        min_noise = _MIN_NOISE_FRACTION * (1 + signal[0] + ramp_variances @ self._ramp_weights)
        noise_variance = float(_INITIAL_NOISE_VARIANCE * noise[0] + min_noise)
        return Covariance(
            self._initial_input_variances * input_factors, ramp_variances, float(signal[0]), noise_variance
        )

    def value(self, parameters: Floats, rows: Integers) -> float:
        return self.gradient(parameters, rows)[0]

    def gradient(self, parameters: Floats, rows: Integers) -> tuple[float, Floats]:
        covariance, targets, spec = self.build_covariance(parameters), self._targets[rows], self._spec
        inputs: Any = self._inputs[rows] * np.sqrt(covariance.input_variances, dtype=np.float32)
        ramps = self._ramps[rows] * np.sqrt(covariance.ramp_variances, dtype=np.float32)
        kernel, kernel_derivative = _differentiate_kernel(
            spec.kind, compute_squared_distances(inputs, inputs)
        )
        if self._row_scales is not None:  # scaling the signal as the targets are leaves the noise uniform
            pair_scales = np.outer(self._row_scales[rows], self._row_scales[rows])
            kernel, kernel_derivative = kernel * pair_scales, kernel_derivative * pair_scales
            ramps *= self._row_scales[rows, None]
        matrix = covariance.signal * kernel + (ramps @ ramps.T if spec.is_additive else 0)
        matrix.flat[:: len(rows) + 1] += covariance.noise
        factor, status = lapack.spotrf(matrix.T, lower=True, overwrite_a=True)
        if status:  # not positive definite in float32: only more noise helps
            return math.inf, -np.eye(1, self.parameter_count, self.parameter_count - 1)[0]
        log_determinant = 2 * float(np.log(factor.diagonal()).sum())
        inverse = lapack.spotri(factor, lower=True, overwrite_c=True)[0]
        inverse = inverse + inverse.T
        inverse.flat[:: len(rows) + 1] /= 2
        weights, output_count = inverse @ targets, targets.shape[1]
        # The derivative of the negative log likelihood by the covariance matrix.
        by_matrix = (inverse - weights @ weights.T / output_count) / 2
        by_distance = by_matrix * kernel_derivative
        np.fill_diagonal(by_distance, 0)
        by_input = by_distance.sum(axis=1) @ np.square(inputs) - (inputs * (by_distance @ inputs)).sum(axis=0)
        by_input *= 2 * covariance.signal
        by_ramp = (ramps * (by_matrix @ ramps)).sum(axis=0) if spec.is_additive else np.zeros(ramps.shape[1])
        by_noise = float(np.trace(by_matrix))  # the minimum noise grows with both variances
        by_ramp = by_ramp + _MIN_NOISE_FRACTION * by_noise * covariance.ramp_variances * self._ramp_weights
        feature_count, noise_factor = self._feature_count, np.exp(min(parameters[-1], _MAX_LOG_FACTOR))
        gradient = np.concatenate(
            [
                [by_input.sum()],
                np.bincount(self._input_sources, by_input, feature_count),
                by_input[: len(by_input) * spec.reads_ramps],
                [by_ramp.sum()],
                np.bincount(self._ramp_sources, by_ramp, feature_count),
                by_ramp,
                [covariance.signal * (np.vdot(by_matrix, kernel) + _MIN_NOISE_FRACTION * by_noise)],
                [_INITIAL_NOISE_VARIANCE * noise_factor * by_noise],
            ]
        )
        loss = (log_determinant + float(np.vdot(weights, targets)) / output_count) / 2
        scale = min(output_count, _MAX_INDEPENDENT_OUTPUTS) / len(rows)
        prior_gradient = self._prior_precisions * parameters / len(self._targets)
        return scale * loss + float(prior_gradient @ parameters) / 2, scale * gradient + prior_gradient


def _differentiate_kernel(kind: KernelKind, squared_distances: Floats) -> tuple[Floats, Floats]:
    """Return the kernel, and its derivative by the squared distance."""
    distances = None if kind == "gaussian" else np.sqrt(squared_distances)
    kernel = evaluate_kernel(kind, squared_distances)
    if distances is None:
        return kernel, -kernel
    # The Laplace kernel's derivative is unbounded at 0.
    return kernel, kernel / (-2 * (1 + distances if kind == "matern" else np.maximum(distances, 0.02)))
