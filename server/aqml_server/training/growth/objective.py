"""The penalised training loss of an ansatz, its quadratic model, and Levenberg-Marquardt steps on that."""

import copy
import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.linalg

from aqml._utils.arrays import Floats, Integers, compute_softmax
from aqml.circuit import Observables
from aqml_server.simulators.metering import MeteredDevice
from aqml_server.simulators.numba.simulator import Pullback
from aqml_server.training.growth.ansatz import Ansatz, Layout, build_angle_circuit

_INITIAL_DAMPING, _MIN_DAMPING, _MAX_DAMPING = 3e-4, 1e-6, 10.0
_MAX_CURVATURE_FACTORS = 2
_MIN_RELATIVE_GAIN = 1e-4
_MIN_RELATIVE_SAMPLING_RATE, _SAMPLING_RATE_ITERATIONS = 0.15, 4


class LossTerms(NamedTuple):
    value: float
    gradients: Floats  # by the scores, rows × outputs
    # Factors × rows × outputs. The sum of a row's outer products is its Hessian by the scores.
    curvature_factors: Floats


class Derivatives(NamedTuple):
    """Rows × gates: each row's derivatives by each gate's angle."""

    of_loss: Floats
    of_factors: Floats  # factors × rows × gates: of the scores, along each curvature factor


@dataclass(frozen=True)
class Evaluation:
    ansatz: Ansatz
    value: float  # the loss, with weight decay
    gate_penalty: float
    loss: LossTerms
    measured: Floats  # with a last column of ones
    pull_back: Pullback | None

    @property
    def penalised_value(self) -> float:
        """What compares circuits with different gates."""
        return self.value * math.exp(self.gate_penalty)


class QuadraticModel(NamedTuple):
    gradient: Floats
    hessian: Floats  # Gauss-Newton, with the penalties
    jacobian: Floats  # parameters × (factors · rows)


@dataclass(frozen=True)
class Objective:
    columns: Floats  # (features + 1) × rows, with a last row of ones
    target: Floats  # class indices, or values
    row_fractions: Floats  # the rows' weights, with the sum 1
    is_regression: bool
    output_count: int
    observables: Observables
    weight_decay: float
    head_decay: float
    # Returns the fraction by which a gate must lower the loss to be worth its errors.
    get_gate_penalty: Callable[[str, tuple[int, ...]], float]
    device: MeteredDevice
    deadline: float = math.inf

    def compute_angles(self, ansatz: Ansatz) -> Floats:
        terms = ansatz.terms
        coefficients = np.zeros((len(terms.factors), len(ansatz.gates)))
        values = terms.factors * np.append(ansatz.weights, 1.0)[terms.weight_indices]
        coefficients[np.arange(len(values)), terms.gate_indices] = values
        return self.columns[terms.columns].T @ coefficients

    def select_rows(self, rows: Integers, probabilities: Floats | float) -> Objective:
        """Return an unbiased estimate of this objective from `rows`, which were drawn with `probabilities`."""
        fractions = self.row_fractions[rows] / probabilities
        columns = np.take(self.columns, rows, axis=1)
        return copy.replace(self, columns=columns, target=self.target[rows], row_fractions=fractions)

    def sample_rows(self, point: Evaluation, count: int, rng: np.random.Generator) -> Objective:
        """Draw about `count` rows by the size of their gradients. Rows far from a class boundary have almost none."""
        sizes = np.abs(point.loss.gradients).sum(axis=1)
        sizes += _MIN_RELATIVE_SAMPLING_RATE * sizes.mean() + 1e-300
        probabilities = np.full(len(sizes), count / len(sizes))
        for _ in range(
            _SAMPLING_RATE_ITERATIONS
        ):  # the rows that are certain leave their excess to the others
            is_certain = probabilities >= 1
            rate = (count - is_certain.sum()) / sizes[~is_certain].sum()
            probabilities = np.minimum(1.0, rate * sizes)
        rows = np.flatnonzero(rng.random(len(sizes)) < probabilities)
        return self.select_rows(rows, probabilities[rows])

    def evaluate(self, ansatz: Ansatz, with_derivatives: bool = True) -> Evaluation:
        """`with_derivatives` charges the device for the shift rule, which differentiates all outputs at once."""
        angles, pull_back = self.compute_angles(ansatz), None
        if with_derivatives:
            measured, pull_back = self.differentiate(ansatz.qubit_count, ansatz.layout, angles)
        else:
            circuit = build_angle_circuit(ansatz.qubit_count, ansatz.layout)
            measured = self.device.expectations(circuit, self.observables, angles, np.zeros(0))
        measured = np.column_stack([measured, np.ones(len(measured))])
        loss = self._compute_loss(measured @ ansatz.head)
        decay = float(self._get_decays(ansatz) @ np.square(ansatz.parameters)) / 2
        gate_penalty = sum(itertools.starmap(self.get_gate_penalty, ansatz.layout))
        return Evaluation(ansatz, loss.value + decay, gate_penalty, loss, measured, pull_back)

    def differentiate(self, qubit_count: int, layout: Layout, angles: Floats) -> tuple[Floats, Pullback]:
        circuit = build_angle_circuit(qubit_count, layout)
        return self.device.with_input_gradients().differentiate(
            circuit, self.observables, angles, np.zeros(0)
        )

    def _get_decays(self, ansatz: Ansatz) -> Floats:
        decays = np.full(len(ansatz.weights) + ansatz.head.size, self.head_decay)
        decays[: len(ansatz.weights)] = self.weight_decay
        return decays

    def build_quadratic_model(self, point: Evaluation) -> QuadraticModel:
        ansatz, terms = point.ansatz, point.ansatz.terms
        pull_back = point.pull_back or self.evaluate(ansatz).pull_back
        assert pull_back
        derivatives = compute_derivatives(point, pull_back)
        term_values = self.columns[terms.columns]
        # Weights × terms. A weight can be in several terms.
        factors = (terms.weight_indices == np.arange(len(ansatz.weights))[:, None]) * terms.factors
        by_weights = factors @ np.einsum("tr,tr->t", derivatives.of_loss.T[terms.gate_indices], term_values)
        gradient = np.concatenate([by_weights, (point.measured.T @ point.loss.gradients).ravel()])
        blocks = [
            np.vstack(
                [
                    factors @ (by_angles.T[terms.gate_indices] * term_values),
                    (point.measured.T[:, None] * by_scores.T).reshape(ansatz.head.size, -1),
                ]
            )
            for by_angles, by_scores in zip(derivatives.of_factors, point.loss.curvature_factors, strict=True)
        ]
        jacobian, decays = np.hstack(blocks), self._get_decays(ansatz)
        return QuadraticModel(
            gradient + decays * ansatz.parameters, jacobian @ jacobian.T + np.diag(decays), jacobian
        )

    def minimise(self, point: Evaluation, max_steps: int, losses: list[float] | None = None) -> Evaluation:
        """Take up to `max_steps` steps that lower the value. The value before each is appended to `losses`."""
        damping = _INITIAL_DAMPING
        for _ in range(max_steps):
            if time.time() > self.deadline:
                break
            if losses is not None:
                losses.append(point.value)
            gradient, hessian, _ = self.build_quadratic_model(point)
            while True:
                step = solve_damped(hessian, damping, gradient)
                if gradient @ step < _MIN_RELATIVE_GAIN * point.value or damping > _MAX_DAMPING:
                    return point
                stepped = self.evaluate(point.ansatz.with_parameters(point.ansatz.parameters - step))
                if stepped.value < point.value:
                    break
                damping *= 6
            predicted_gain = gradient @ step - step @ hessian @ step / 2
            if point.value - stepped.value > predicted_gain / 2:
                damping = max(_MIN_DAMPING, damping / 4)
            point = stepped
        return point

    def _compute_loss(self, scores: Floats) -> LossTerms:
        """Half the squared error, or the cross-entropy."""
        fractions = self.row_fractions[:, None]
        if self.is_regression:
            errors = scores - self.target[:, None]
            return LossTerms(
                float((fractions * errors**2).sum()) / 2, fractions * errors, np.sqrt(fractions)[None]
            )
        if scores.shape[1] == 1:  # the classes' scores are -score and score
            signs = 2 * self.target[:, None] - 1
            exponentials = np.exp((-2 * signs * scores).clip(-60, 60))
            errors = exponentials / (1 + exponentials)
            factors = 2 * np.sqrt(fractions * errors / (1 + exponentials))
            value = float((fractions * np.log1p(exponentials)).sum())
            return LossTerms(value, -2 * fractions * signs * errors, factors[None])
        probabilities = compute_softmax(scores).clip(1e-30)
        cells = np.arange(len(scores)), self.target.astype(np.int64)
        gradients = probabilities.copy()
        gradients[cells] -= 1
        value = -float(self.row_fractions @ np.log(probabilities[cells]))
        return LossTerms(
            value, fractions * gradients, np.sqrt(fractions) * factorise_softmax_hessian(probabilities)
        )


def compute_derivatives(point: Evaluation, pull_back: Pullback) -> Derivatives:
    """With one output, one adjoint pass gives both parts."""
    head, loss = point.ansatz.head[:-1], point.loss
    if head.shape[1] == 1:
        of_score = pull_back(head.T).inputs
        return Derivatives(loss.gradients * of_score, loss.curvature_factors * of_score)
    of_factors = np.stack([pull_back(factor @ head.T).inputs for factor in loss.curvature_factors])
    return Derivatives(pull_back(loss.gradients @ head.T).inputs, of_factors)


def factorise_softmax_hessian(probabilities: Floats) -> Floats:
    """Return the leading Cholesky columns of each row's diag(p) - ppᵀ, with the likeliest classes first.

    Each column costs an adjoint pass. They are exact for three classes, and hold most of the curvature for more.
    """
    order = np.argsort(-probabilities, axis=1)
    rows, remaining = np.arange(len(probabilities)), probabilities.copy()
    factors = np.empty((_MAX_CURVATURE_FACTORS, *probabilities.shape))
    for factor, classes in zip(factors, order.T, strict=False):
        leading = remaining[rows, classes]
        remaining[rows, classes] = 0
        others = remaining.sum(axis=1)
        factor[:] = -remaining / others[:, None]
        factor[rows, classes] = 1
        factor *= np.sqrt(leading * others / (leading + others))[:, None]
    return factors


def solve_damped(hessian: Floats, damping: float, right_side: Floats) -> Floats:
    factor = scipy.linalg.cho_factor(hessian + damping * np.eye(len(hessian)), check_finite=False)
    solution: Floats = scipy.linalg.cho_solve(factor, right_side, check_finite=False)
    return solution
