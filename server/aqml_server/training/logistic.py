"""Refines a penalised least-squares classifier to minimise the log loss, under a prior of the same shape."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg.blas import dtrsm
from scipy.optimize import minimize

from aqml._utils.arrays import Floats, Integers, compute_softmax
from aqml.pipeline.readouts import expand_class_scores

MAX_LOSS_ROWS = 6000
_MAX_ITERATIONS = 25
# In a sample for the loss, a row that is already classified well counts as one with this error probability.
_MIN_SAMPLING_ERROR = 0.02


@dataclass(frozen=True)
class LinearClassifier:
    """Its logits are expand_class_scores(basis @ coefficients + intercept)."""

    coefficients: Floats
    intercept: Floats


def minimise_log_loss(
    initial: LinearClassifier,
    basis: Floats,
    class_weights: Floats,
    precision: Floats,
    hessian_factor: Floats,
    max_iterations: int = _MAX_ITERATIONS,
    tolerance: float = 1e-9,
) -> LinearClassifier:
    """Minimise the log loss + trace(coefficients.T @ precision @ coefficients) / 2 by L-BFGS.

    class_weights: rows × classes, with each row's weight in the column of its class.
    hessian_factor: the lower Cholesky factor of an approximate Hessian, as a preconditioner.
    tolerance: it stops after an iteration that lowers the loss by less than this fraction.
    """
    shape, row_weights = initial.coefficients.shape, class_weights.sum(axis=1, keepdims=True)
    intercept_unit = float(row_weights.sum()) ** -0.5
    # On a small table, the argument checks of SciPy's solve_triangular and log_softmax take longer than their work.
    factor = np.asfortranarray(hessian_factor)

    def decode_parameters(parameters: Floats) -> LinearClassifier:
        whitened = parameters[shape[1] :].reshape(shape)
        return LinearClassifier(
            dtrsm(1.0, factor, whitened, lower=True, trans_a=True),
            intercept_unit * parameters[: shape[1]],
        )

    def compute_loss(parameters: Floats) -> tuple[float, Floats]:
        classifier = decode_parameters(parameters)
        logits = expand_class_scores(basis @ classifier.coefficients + classifier.intercept)
        logits -= logits.max(axis=1, keepdims=True)
        log_probabilities = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
        by_prior = precision @ classifier.coefficients
        by_score = row_weights * np.exp(log_probabilities) - class_weights
        if shape[1] == 1:
            by_score = by_score[:, 1:] - by_score[:, :1]
        gradient = dtrsm(1.0, factor, (by_score.T @ basis).T + by_prior, lower=True)
        loss = np.vdot(classifier.coefficients, by_prior) / 2 - np.vdot(class_weights, log_probabilities)
        return float(loss), np.concatenate([intercept_unit * by_score.sum(axis=0), gradient.ravel()])

    parameters = np.concatenate(
        [initial.intercept / intercept_unit, (hessian_factor.T @ initial.coefficients).ravel()]
    )
    result = minimize(
        compute_loss,
        parameters,
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": max_iterations, "ftol": tolerance},
    )
    return decode_parameters(result.x)


def sample_loss_rows(class_weights: Floats, compute_scores: Callable[[], Floats]) -> tuple[Integers, Floats]:
    """Return about MAX_LOSS_ROWS rows, and class weights with which their loss estimates that of all rows.

    Rows that the scores misclassify are preferred, as in local case-control sampling (Fithian and Hastie 2014).
    """
    if len(class_weights) <= MAX_LOSS_ROWS:
        return np.arange(len(class_weights)), class_weights
    errors = 1 - compute_softmax(expand_class_scores(compute_scores()))
    importances = (class_weights * (errors + _MIN_SAMPLING_ERROR)).sum(axis=1)
    probabilities = importances * MAX_LOSS_ROWS / importances.sum()
    for _ in range(5):  # the mass that is clipped at 1 goes to the other rows
        probabilities = (probabilities * MAX_LOSS_ROWS / probabilities.sum()).clip(max=1)
    rows = np.flatnonzero(np.random.default_rng(0).random(len(probabilities)) < probabilities)
    return rows, class_weights[rows] / probabilities[rows, None]
