"""The classical end of a model: from measured values to scores, and from scores to answers."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial

import msgspec
import numpy as np

from aqml._utils.arrays import Floats, split_rows
from aqml.pipeline.kernel_ensemble import (
    KERNEL_BLOCK_BYTES,
    KernelEnsemble,
    KernelEvaluator,
    compute_kernel_sums,
    evaluate_kernel,
    widen_centres,
    widen_rows,
)

_CHUNK_ROWS = 2048
# Fewer rows, such as those of a search's folds, are not worth other threads.
_MIN_THREADED_ROWS = 8 * _CHUNK_ROWS


class GaussianKernel(msgspec.Struct, frozen=True, eq=False, dict=True):
    centres: Floats
    gamma: float

    @cached_property
    def _widened(self) -> Floats:
        return self.gamma * widen_centres(self.centres)

    def __call__(self, measured: Floats) -> Floats:
        return evaluate_kernel("gaussian", widen_rows(measured) @ self._widened)

    def compute_scores(self, measured: Floats, coefficients: Floats, evaluate: KernelEvaluator) -> Floats:
        return compute_kernel_sums("gaussian", widen_rows(measured), self._widened, coefficients, evaluate)


class Posterior(msgspec.Struct, frozen=True, eq=False):
    """A Gaussian process's variance: the prior's, less the squared length of (the first basis values) @ explained."""

    prior: float
    noise: float
    explained: Floats


class Readout(msgspec.Struct, frozen=True, eq=False):
    """Scores that are linear in the measured values, or in a kernel on them."""

    coefficients: Floats
    intercept: Floats
    kernel: GaussianKernel | None = None
    posterior: Posterior | None = None
    ensemble: KernelEnsemble | None = None  # in place of `kernel`

    def compute_basis(self, measured: Floats) -> Floats:
        compute_kernel = self.kernel or self.ensemble
        return compute_kernel(measured) if compute_kernel else measured

    @property
    def kernel_value_count(self) -> int:
        """The kernel values that each row takes."""
        return len(self.coefficients) if self.kernel or self.ensemble else 0

    def __call__(self, measured: Floats, evaluate: KernelEvaluator = evaluate_kernel) -> Floats:
        if (kernel := self.kernel or self.ensemble) is None:
            return measured @ self.coefficients + self.intercept
        compute_scores = partial(kernel.compute_scores, coefficients=self.coefficients, evaluate=evaluate)
        chunks = [measured[rows] for rows in split_rows(len(measured), 1, _CHUNK_ROWS)]
        if len(measured) < _MIN_THREADED_ROWS:
            return np.concatenate(list(map(compute_scores, chunks))) + self.intercept
        with ThreadPoolExecutor(os.process_cpu_count()) as pool:
            return np.concatenate(list(pool.map(compute_scores, chunks))) + self.intercept

    def compute_stds(self, measured: Floats, posterior: Posterior) -> Floats:
        blocks = split_rows(len(measured), 8 * len(self.coefficients), 4 * KERNEL_BLOCK_BYTES)
        return np.concatenate(
            [compute_posterior_stds(posterior, self.compute_basis(measured[rows])) for rows in blocks]
        )


def compute_posterior_stds(posterior: Posterior, basis: Floats) -> Floats:
    """The standard deviation of a new observation."""
    unexplained = posterior.prior - np.square(basis[:, : len(posterior.explained)] @ posterior.explained).sum(
        axis=1
    )
    return np.sqrt(unexplained.clip(0) + posterior.noise)


def expand_class_scores(scores: Floats) -> Floats:
    """One column per class. Two classes share a single score, which is positive for the second."""
    return np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores
