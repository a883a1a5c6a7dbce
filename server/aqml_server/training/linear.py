"""Linear models, as tools for fitting encodings, trends and autoencoders."""

import numpy as np

from aqml._utils.arrays import Floats

# Enough to share a slope between collinear columns, and too little to bias it.
_PENALTY_PER_ROW = 0.003


class LinearSmoother:
    """Ridge regression on fixed columns, for any targets."""

    def __init__(self, columns: Floats) -> None:
        stds = columns.std(axis=0)
        self._scales = np.divide(
            1, stds, out=np.zeros(len(stds)), where=stds > 1e-12 * np.abs(columns).max(axis=0)
        )
        self._standardised = (columns - columns.mean(axis=0)) * self._scales
        row_count, column_count = columns.shape
        penalty = _PENALTY_PER_ROW * row_count + column_count**2 / row_count
        gram = self._standardised.T @ self._standardised
        self._solver = np.linalg.solve(gram + penalty * np.eye(column_count), self._standardised.T)

    def __call__(self, targets: Floats) -> Floats:
        """The fitted values, less their mean."""
        return self._standardised @ (self._solver @ targets)

    def estimate_slopes(self, target: Floats, contrasts: Floats) -> tuple[Floats, Floats]:
        """Return contrasts @ coefficients, in the columns' units, and the standard error of each."""
        weights = (contrasts * self._scales) @ self._solver
        residuals = target - target.mean() - self(target)
        degrees_of_freedom = max(1.0, len(target) - 1 - float((self._standardised * self._solver.T).sum()))
        # White's estimator, as a few extreme rows often decide the slope at the end of a range.
        variances = np.square(weights) @ np.square(residuals) * len(target) / degrees_of_freedom
        return weights @ target, np.sqrt(variances)


def solve_least_squares(latents: Floats, features: Floats) -> tuple[Floats, Floats]:
    """The weights and bias of the best linear map, with a little ridge for latents that hardly vary."""
    centre = latents.mean(axis=0)
    gram = (latents - centre).T @ (latents - centre)
    ridge = (1e-4 * np.trace(gram) / len(gram) + 1e-12) * np.eye(len(gram))
    weights = np.linalg.solve(gram + ridge, (latents - centre).T @ features)
    return weights, features.mean(axis=0) - centre @ weights


def compute_principal_axes(centred: Floats, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """By subspace iteration, whose time grows only linearly with the columns."""
    basis = rng.normal(size=(centred.shape[1], count + 10))
    for _ in range(5):
        basis = np.linalg.qr(centred.T @ (centred @ basis))[0]
    projected = centred @ basis
    eigenvalues, vectors = np.linalg.eigh(projected.T @ projected / len(centred))
    return np.sqrt(eigenvalues.clip(0))[::-1][:count], basis @ vectors[:, ::-1][:, :count]
