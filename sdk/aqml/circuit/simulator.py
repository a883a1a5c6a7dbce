"""The NumPy simulator: it lets a model predict without the server's packages."""

import functools
from typing import Any

import numpy as np

from aqml._utils.arrays import Amplitudes, Floats
from aqml.circuit.circuit import Circuit, Gate
from aqml.circuit.executor import Simulator, split_state_rows
from aqml.circuit.gates import GATES
from aqml.circuit.observables import Observables, compute_outcome_signs, create_basis_change, group_by_basis

_CACHE_BYTES = 1 << 20


class NumpySimulator(Simulator):
    def states(self, circuit: Circuit, inputs: Floats, weights: Floats) -> Amplitudes:
        circuit.check_state_width()
        states = np.empty((len(inputs), 2**circuit.n_qubits), dtype=complex)
        for rows in split_state_rows(circuit, len(inputs), _CACHE_BYTES):
            states[rows] = _flatten_state(_compute_final_state(circuit, inputs[rows], weights))
        return states

    def expectations(
        self, circuit: Circuit, observables: Observables, inputs: Floats, weights: Floats
    ) -> Floats:
        if circuit.n_two_qubit_gates or not (factors := _find_distinct_qubits(circuit, observables)):
            return super().expectations(circuit, observables, inputs, weights)
        circuit.check_arguments(inputs, weights)
        values = np.empty((len(observables), len(inputs)))
        for qubit_circuit, letter, positions in factors:
            values[positions] = self.measure(qubit_circuit, (letter,), inputs, weights).T
        return values.T

    def measure(self, circuit: Circuit, observables: Observables, inputs: Floats, weights: Floats) -> Floats:
        circuit.check_state_width()
        values = np.empty((len(inputs), len(observables)))
        bases = [
            (create_basis_change(basis), positions, compute_outcome_signs(observables, positions))
            for basis, positions in group_by_basis(observables).items()
        ]
        for rows in split_state_rows(circuit, len(inputs), _CACHE_BYTES):
            final_state = _compute_final_state(circuit, inputs[rows], weights)
            for rotations, positions, signs in bases:
                state = final_state.copy()
                for gate in rotations:
                    _apply_gate(state, gate, gate.angle[0].factor)
                values[rows, positions] = (
                    _flatten_state(np.square(state.real) + np.square(state.imag)) @ signs
                )
        return values


@functools.lru_cache(maxsize=32)
def _find_distinct_qubits(circuit: Circuit, observables: Observables) -> list[tuple[Circuit, str, list[int]]]:
    """Group the observables of an unentangled circuit that measure the same one-qubit circuit in the same basis.

    Return no groups if an observable acts on more than one qubit.
    """
    gates: list[list[Gate]] = [[] for _ in range(circuit.n_qubits)]
    for gate in circuit.gates:
        gates[gate.wires[0]].append(gate._replace(wires=(0,)))
    groups: dict[tuple[tuple[Gate, ...], str], list[int]] = {}
    for position, word in enumerate(observables):
        if len(letter := word.strip("I")) != 1:
            return []
        groups.setdefault((tuple(gates[word.index(letter)]), letter), []).append(position)
    return [
        (Circuit(1, qubit_gates, circuit.inputs, circuit.n_weights), letter, positions)
        for (qubit_gates, letter), positions in groups.items()
    ]


def _flatten_state(state: Any) -> Any:
    return state.reshape(2 ** (state.ndim - 1), state.shape[-1]).T


def _compute_final_state(circuit: Circuit, inputs: Floats, weights: Floats) -> Amplitudes:
    """Return the final state, with one axis per qubit and a last axis of rows."""
    # Until a two-qubit gate reaches it, a qubit is two amplitudes of its own.
    qubits = np.zeros((circuit.n_qubits, 2, len(inputs)), dtype=complex)
    qubits[:, 0] = 1
    entangled_qubits: set[int] = set()
    remaining_gates = []
    for gate, angle in circuit.bind(inputs.T, weights):
        if len(gate.wires) == 1 and gate.wires[0] not in entangled_qubits:
            _apply_gate(qubits[gate.wires[0]], gate._replace(wires=(0,)), angle)
        else:
            entangled_qubits.update(gate.wires)
            remaining_gates.append((gate, angle))
    state = qubits[0]
    for qubit in qubits[1:]:
        state = state[..., None, :] * qubit
    for gate, angle in remaining_gates:
        _apply_gate(state, gate, angle)
    return state


def _apply_gate(state: Amplitudes, gate: Gate, angle: Any) -> None:
    gate_type = GATES[gate.name]
    state = np.moveaxis(state, gate.wires, range(len(gate.wires)))
    if gate_type.controlled:
        state = state[1]
    if gate_type.operator == "ZZ":
        # Z⊗Z is Z on the second wire, negated where the first is 1.
        _apply_matrix(state[0], _create_rotation_matrix(gate_type.matrix, angle))
        _apply_matrix(state[1], _create_rotation_matrix(-gate_type.matrix, angle))
    else:
        _apply_matrix(
            state,
            _create_rotation_matrix(gate_type.matrix, angle) if gate_type.rotation else gate_type.matrix,
        )


def _create_rotation_matrix(pauli: Amplitudes, angle: Any) -> Amplitudes:
    return np.multiply.outer(np.eye(2), np.cos(angle / 2)) - 1j * np.multiply.outer(pauli, np.sin(angle / 2))


def _apply_matrix(state: Amplitudes, matrix: Amplitudes) -> None:
    """Apply a 2×2 matrix, or one per row, to the first axis in place."""
    zero, one = state
    from_zero = zero * matrix[1, 0]
    zero *= matrix[0, 0]
    zero += one * matrix[0, 1]
    one *= matrix[1, 1]
    one += from_zero
