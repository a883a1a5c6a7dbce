"""A linear support vector machine with a squared loss, by Newton's method (Keerthi and DeCoste 2005).

It solves the problem of scikit-learn's LinearSVC and LinearSVR. Those make no use of BLAS, and are
ten times slower on the dense features of a large table.
"""

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from aqml._utils.arrays import Floats

_MAX_STEPS = 50
_TOLERANCE = 1e-7


def fit_linear_svm(features: Floats, low: Floats, high: Floats, costs: Floats) -> tuple[Floats, float]:
    """Minimises ½|w|² + ½b² + Σ cost × (the distance of w·x + b from [low, high])². Returns w and b."""

    def compute_objective(weights: Floats, scores: Floats) -> float:
        return float(weights @ weights / 2 + costs @ np.square(scores - scores.clip(low, high)))

    def compute_hessian_part(rows: NDArray[np.bool_]) -> Floats:
        scaled = np.column_stack([features[rows], np.ones(rows.sum())])
        scaled *= np.sqrt(2 * costs[rows, None])
        return scaled.T @ scaled

    weights, scores = np.zeros(features.shape[1] + 1), np.zeros(len(features))
    hessian, in_hessian = np.eye(len(weights)), np.zeros(len(features), dtype=bool)
    for _ in range(_MAX_STEPS):
        loss_gradients = 2 * costs * (scores - scores.clip(low, high))
        outside = loss_gradients != 0
        hessian += compute_hessian_part(outside & ~in_hessian) - compute_hessian_part(in_hessian & ~outside)
        in_hessian, gradient = outside, weights + np.append(loss_gradients @ features, loss_gradients.sum())
        step = -scipy.linalg.cho_solve(scipy.linalg.cho_factor(hessian, check_finite=False), gradient)
        current, expected = compute_objective(weights, scores), float(gradient @ step)
        if -expected <= _TOLERANCE * current:
            break
        change, size = features @ step[:-1] + step[-1], 1.0
        while (
            size > 1e-9
            and compute_objective(weights + size * step, scores + size * change)
            > current + size * expected / 4
        ):
            size /= 2
        weights, scores = weights + size * step, scores + size * change
    return weights[:-1], float(weights[-1])
