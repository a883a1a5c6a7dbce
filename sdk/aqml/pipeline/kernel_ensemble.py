"""Several kernels with learned metrics on one set of measured values and landmarks."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Literal

import msgspec
import numpy as np

from aqml._utils.arrays import Floats, Integers, split_rows

type KernelKind = Literal["laplace", "matern", "gaussian"]
type KernelEvaluator = Callable[[KernelKind, Floats], Floats]  # `evaluate_kernel`, or a compiled equivalent

# Added to squared distances, so that rounding errors near 0 do not grow in the square root.
DISTANCE_OFFSET = 1e-6
KERNEL_BLOCK_BYTES = 1 << 19


def widen_rows(rows: Floats) -> Floats:
    """`widen_rows(a) @ widen_centres(b)` gives squared distances in one pass over the result."""
    return np.column_stack([rows, np.einsum("ij,ij->i", rows, rows), np.ones(len(rows))])


def widen_centres(centres: Floats) -> Floats:
    return np.vstack([-2 * centres.T, np.ones(len(centres)), np.square(centres).sum(axis=1)])


def evaluate_kernel(kind: KernelKind, squared_distances: Floats) -> Floats:
    """Return the kernel's values. It overwrites `squared_distances`. "matern" has the smoothness 3/2."""
    if kind == "gaussian":
        return np.exp(np.negative(squared_distances, out=squared_distances), out=squared_distances)
    np.abs(squared_distances, out=squared_distances)  # rounding can leave a small negative value
    squared_distances += DISTANCE_OFFSET
    distances = np.sqrt(squared_distances, out=squared_distances)
    values = np.negative(distances)
    np.exp(values, out=values)
    if kind == "matern":
        distances += 1
        values *= distances
    return values


def compute_kernel_sums(
    kind: KernelKind, rows: Floats, centres: Floats, weights: Floats, evaluate: KernelEvaluator
) -> Floats:
    """Return the kernel's values @ `weights`, in blocks that fit the CPU's cache. `rows` and `centres` are widened."""
    blocks = split_rows(len(rows), 8 * len(weights), KERNEL_BLOCK_BYTES)
    return np.concatenate([evaluate(kind, rows[block] @ centres) @ weights for block in blocks])


class AngleDecoder(msgspec.Struct, frozen=True, eq=False):
    """Averages the observables that repeat a feature, and inverts the sine that an RY rotation measures."""

    feature_count: int

    def __call__(self, measured: Floats) -> Floats:
        repeat_count, extra_count = divmod(measured.shape[1], self.feature_count)
        repeats, extra = np.split(measured, [repeat_count * self.feature_count], axis=1)
        sums = repeats.reshape(len(measured), repeat_count, self.feature_count).sum(axis=1)
        sums[:, :extra_count] += extra  # the last repeat may be incomplete
        counts = repeat_count + (np.arange(self.feature_count) < extra_count)
        return np.arcsin((sums / counts).clip(-1, 1))


class RampEncoding(msgspec.Struct, frozen=True, eq=False):
    """Output j rises linearly from 0 while the feature sources[j] goes from low[j] to high[j].

    A linear map of the outputs is an additive model, and their squared distance approximates the L1 distance.
    """

    sources: Integers
    low: Floats
    high: Floats

    def __call__(self, features: Floats) -> Floats:
        return features[:, self.sources].clip(self.low, self.high) - self.low


class MetricKernel(msgspec.Struct, frozen=True, eq=False):
    kind: KernelKind
    reads_ramps: bool  # otherwise it reads the features
    scales: Floats  # one for each input
    projection: Floats | None = None  # if given, the inputs are features @ projection

    def scale_inputs(self, features: Floats, ramps: Floats) -> Floats:
        if self.projection is not None:
            return features @ (self.projection * self.scales)
        return (ramps if self.reads_ramps else features) * self.scales


class KernelEnsemble(msgspec.Struct, frozen=True, eq=False, dict=True):
    """Its basis has each kernel's value at each landmark, and then the ramps."""

    decoder: AngleDecoder
    ramps: RampEncoding
    landmarks: Floats  # in decoded features
    kernels: tuple[MetricKernel, ...]

    @cached_property
    def _widened_landmarks(self) -> list[Floats]:
        return list(map(widen_centres, self._scale_inputs(self.landmarks, self.ramps(self.landmarks))))

    def __call__(self, measured: Floats) -> Floats:
        features = self.decoder(measured)
        ramps = self.ramps(features)
        values = [
            evaluate_kernel(kind, points @ landmarks)
            for kind, points, landmarks in self._generate_operands(features, ramps)
        ]
        return np.hstack([*values, ramps])

    def compute_scores(self, measured: Floats, coefficients: Floats, evaluate: KernelEvaluator) -> Floats:
        """Return `self(measured) @ coefficients`, without holding the whole basis."""
        features, ends = self.decoder(measured), len(self.landmarks) * np.arange(1, len(self.kernels) + 1)
        ramps, (*kernel_coefficients, ramp_coefficients) = self.ramps(features), np.split(coefficients, ends)
        scores = ramps @ ramp_coefficients
        for operands, weights in zip(
            self._generate_operands(features, ramps), kernel_coefficients, strict=True
        ):
            scores += compute_kernel_sums(*operands, weights, evaluate)
        return scores

    def _generate_operands(
        self, features: Floats, ramps: Floats
    ) -> Iterator[tuple[KernelKind, Floats, Floats]]:
        """Yield each kernel's kind, and two matrices whose product is its squared distances."""
        kinds, points = (kernel.kind for kernel in self.kernels), self._scale_inputs(features, ramps)
        return zip(kinds, map(widen_rows, points), self._widened_landmarks, strict=True)

    def _scale_inputs(self, features: Floats, ramps: Floats) -> list[Floats]:
        return [kernel.scale_inputs(features, ramps) for kernel in self.kernels]
