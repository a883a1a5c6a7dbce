"""Scores the ways to extend an ansatz from one adjoint pass.

A probe is a gate with the angle 0, which changes no output. The pass gives each row's derivative by each probe's
angle. Times a column, that is the derivative by the weight of a new gate that reads the column, so the device's
work does not depend on the number of columns.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aqml._utils.arrays import Floats, Integers
from aqml.circuit import Gate, Term
from aqml.circuit.coupling import Edges
from aqml_server.training.growth.ansatz import Ansatz
from aqml_server.training.growth.objective import (
    Derivatives,
    Evaluation,
    Objective,
    compute_derivatives,
    solve_damped,
)

_AXES = ("rx", "ry", "rz")
# Beyond these a round probes a random sample, which bounds its time and its circuits.
_MAX_ONE_QUBIT_SLOTS, _MAX_TWO_QUBIT_PROBES = 64, 64
_SHORTLIST_SIZE = 128
_FREQUENCIES = np.array([1.0, 2.0, 3.0, 4.5, 6.5, 9.0])  # in radians per standard deviation
_MAX_SCANNED_COLUMNS = 12
_DAMPING = 1e-4


class Probe(NamedTuple):
    position: int  # the index of the gate that it precedes
    name: str
    wires: tuple[int, ...]


class Insertion(NamedTuple):
    gain: float  # the predicted fall in the objective
    position: int
    gates: tuple[Gate, ...]
    weights: tuple[float, ...]


def list_probes(ansatz: Ansatz, edges: Edges, rng: np.random.Generator) -> list[Probe]:
    """Return the distinct gates and positions: a gate commutes with those on other wires, so it follows one on its own.

    The one-qubit probes come first, as RX, RY and RZ for each position and qubit.
    """
    slots = [(0, qubit) for qubit in range(ansatz.qubit_count)]
    slots += [(index + 1, qubit) for index, gate in enumerate(ansatz.gates) for qubit in gate.wires]
    slots = [slots[index] for index in rng.permutation(len(slots))[:_MAX_ONE_QUBIT_SLOTS]]
    probes = [Probe(position, name, (qubit,)) for position, qubit in slots for name in _AXES]
    entangling = [
        Probe(index + 1, name, wires)
        for index, gate in enumerate(ansatz.gates)
        for edge in edges
        if edge[0] in gate.wires or edge[1] in gate.wires
        for name, wires in [
            ("rzz", edge),
            ("crx", edge),
            ("cry", edge),
            ("crx", edge[::-1]),
            ("cry", edge[::-1]),
        ]
    ]
    return probes + [entangling[index] for index in rng.permutation(len(entangling))[:_MAX_TWO_QUBIT_PROBES]]


def measure_probes(objective: Objective, point: Evaluation, probes: Sequence[Probe]) -> Derivatives:
    ansatz = point.ansatz
    positions = [2 * probe.position for probe in probes] + [
        2 * index + 1 for index in range(len(ansatz.gates))
    ]
    order = np.argsort(positions, kind="stable")
    layout, indices = [probe[1:] for probe in probes] + list(ansatz.layout), np.argsort(order)
    angles = np.zeros((len(objective.target), len(order)))
    angles[:, indices[len(probes) :]] = objective.compute_angles(ansatz)
    _, pull_back = objective.differentiate(
        ansatz.qubit_count, tuple(layout[index] for index in order), angles
    )
    return Derivatives(*(part[..., indices[: len(probes)]] for part in compute_derivatives(point, pull_back)))


class InsertionScorer:
    """An insertion's gain is that of a Gauss-Newton step in its weight and all existing parameters together."""

    def __init__(self, objective: Objective, point: Evaluation, probes: Sequence[Probe]) -> None:
        self._objective, self._ansatz, self._probes = objective, point.ansatz, probes
        self._value = point.value
        self._derivatives = measure_probes(objective, point, probes)
        self._model = objective.build_quadratic_model(point)

    def select_gates(
        self, count: int, two_qubit_count: float, only_entangling: bool = False
    ) -> list[Insertion]:
        """Select `count` gates greedily, each by its gain given those before it."""
        objective, (of_loss, of_factors) = self._objective, self._derivatives
        is_entangling = np.array([len(probe.wires) == 2 for probe in self._probes])
        penalties = self._compute_penalties()
        gradients = objective.columns @ of_loss
        curvatures = np.square(objective.columns) @ np.square(of_factors).sum(axis=0) + objective.weight_decay
        gains = np.square(gradients) / (2 * curvatures + 2 * _DAMPING) - penalties
        if only_entangling:
            gains[:, ~is_entangling] = -np.inf
        columns, probe_indices = np.unravel_index(_find_largest(gains, _SHORTLIST_SIZE), gains.shape)
        directions = (of_factors[:, :, probe_indices] * objective.columns[columns].T).reshape(
            -1, len(columns)
        )
        gradient, hessian = self._eliminate_parameters(gradients[columns, probe_indices], directions)
        insertions, is_open = [], np.isfinite(gains[columns, probe_indices])
        for _ in range(count):
            is_open &= ~is_entangling[probe_indices] | (two_qubit_count > 0)
            if not is_open.any():
                break
            net_gains = (
                np.square(gradient) / (2 * hessian.diagonal().clip(_DAMPING)) - penalties[probe_indices]
            )
            best = int(np.where(is_open, net_gains, -np.inf).argmax())
            position, name, wires = self._probes[probe_indices[best]]
            gate = Gate(name, wires, (Term(1.0, self._get_input(columns[best]), 0),))
            insertions.append(Insertion(float(net_gains[best]), position, (gate,), (0.0,)))
            is_open[best] = False
            two_qubit_count -= len(wires) == 2
            ratios = hessian[best] / hessian[best, best]
            gradient, hessian = gradient - ratios * gradient[best], hessian - np.outer(ratios, hessian[best])
        return insertions

    def scan_frequencies(self, rng: np.random.Generator) -> Insertion:
        """Return the best R_a(-wx) R_b(0) R_a(wx): a pair of gates that cancel, around a new rotation.

        A gate whose weight starts at 0 never reaches a high frequency. Here the derivative by the middle angle is
        d_b cos(wx) ± d_c sin(wx) at any w, where c is the third axis, so the same probes score every frequency.
        """
        objective, (of_loss, of_factors) = self._objective, self._derivatives
        read_columns, half = np.unique(self._ansatz.terms.columns), _MAX_SCANNED_COLUMNS // 2
        columns = np.union1d(
            rng.permutation(read_columns[read_columns >= 0])[:half],
            rng.permutation(len(objective.columns) - 1)[:half],
        )
        frequencies = _FREQUENCIES * rng.uniform(0.8, 1.2)
        phases = (
            (objective.columns[columns, None] * frequencies[:, None])
            .reshape(-1, len(of_loss))
            .astype(np.float32)
        )
        cosines, sines = np.cos(phases).astype(float), np.sin(phases).astype(float)
        middle = np.arange(sum(len(probe.wires) == 1 for probe in self._probes))
        third = middle - middle % 3 + (middle + 1) % 3
        squares = np.square(of_factors[:, :, : len(middle)]).sum(axis=0)
        products = (of_factors[:, :, middle] * of_factors[:, :, third]).sum(axis=0)
        even, odd = cosines @ of_loss[:, middle], (sines @ of_loss[:, middle])[:, third]
        cosine_squares = np.square(cosines) @ squares
        diagonal = cosine_squares + (squares.sum(axis=0) - cosine_squares)[:, third]
        signs = np.array([1.0, -1.0])[:, None, None]
        gradients = even + signs * odd
        curvatures = diagonal + 2 * signs * ((cosines * sines) @ products) + objective.weight_decay
        penalties = np.tile(objective.weight_decay * np.square(frequencies) / 2, len(columns))
        gains = np.square(gradients) / (2 * curvatures + 2 * _DAMPING) - penalties[:, None]
        sign_indices, waves, probe_indices = np.unravel_index(
            _find_largest(gains, _SHORTLIST_SIZE // 4), gains.shape
        )
        directions = (
            of_factors[:, :, probe_indices] * cosines[waves].T
            + of_factors[:, :, third[probe_indices]] * sines[waves].T * signs.ravel()[sign_indices]
        )
        gradient, hessian = self._eliminate_parameters(
            gradients[sign_indices, waves, probe_indices], directions.reshape(-1, len(waves))
        )
        net_gains = np.square(gradient) / (2 * hessian.diagonal()) - penalties[waves]
        best = int(net_gains.argmax())
        position, name, wires = self._probes[probe_indices[best]]
        outer_name = _AXES[(_AXES.index(name) + 2) % 3]
        column_index, frequency_index = divmod(int(waves[best]), len(frequencies))
        column = int(columns[column_index])
        gates = (
            Gate(outer_name, wires, (Term(-1.0, column, 0),)),
            Gate(name, wires, (Term(1.0, None, 1),)),
            Gate(outer_name, wires, (Term(1.0, column, 0),)),
        )
        frequency = float(frequencies[frequency_index] * signs.ravel()[sign_indices[best]])
        return Insertion(float(net_gains[best]), position, gates, (frequency, 0.0))

    def _eliminate_parameters(self, gradient: Floats, directions: Floats) -> tuple[Floats, Floats]:
        """Return the gradient and the Hessian by new weights, if the existing parameters follow them optimally."""
        coupling = self._model.jacobian @ directions
        responses = solve_damped(self._model.hessian, _DAMPING, coupling)
        hessian = directions.T @ directions - coupling.T @ responses
        hessian += (self._objective.weight_decay + _DAMPING) * np.eye(len(hessian))
        return gradient - self._model.gradient @ responses, hessian

    def _compute_penalties(self) -> Floats:
        """A one-qubit probe that merges with the gate before it adds no gate."""
        layout, penalties = self._ansatz.layout, np.zeros(len(self._probes))
        for index, (position, name, wires) in enumerate(self._probes):
            if len(wires) == 2 or not position or layout[position - 1] != (name, wires):
                penalties[index] = self._value * self._objective.get_gate_penalty(name, wires)
        return penalties

    def _get_input(self, column: int) -> int | None:
        return int(column) if column < len(self._objective.columns) - 1 else None


def apply_insertions(ansatz: Ansatz, insertions: Sequence[Insertion]) -> Ansatz:
    for _, position, gates, weights in sorted(insertions, key=lambda insertion: -insertion.position):
        ansatz = ansatz.insert_gates(position, gates, weights)
    return ansatz.merge_rotations()


def _find_largest(values: Floats, count: int) -> Integers:
    """Return flat indices, in no order."""
    return np.argpartition(-values.ravel(), min(count, values.size) - 1)[:count]
