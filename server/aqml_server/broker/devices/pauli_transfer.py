"""Exact noisy simulation of a narrow light cone for many rows at once, with Pauli transfer matrices.

A state has a first axis of rows, and one axis per live qubit for its coefficients of I, X, Y and Z.
A qubit is live from its first gate to its last, after which it is traced out unless it is measured.
"""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from qiskit.quantum_info import PTM, Operator

from aqml._utils.arrays import Floats

_ZERO_STATE = np.array([1.0, 0, 0, 1])
_Z_PROJECTORS = np.array([[1, 0, 0, 1], [1, 0, 0, -1]]) / 2


class Channel(NamedTuple):
    """A fixed gate with its noise or, without `matrix`, a noiseless RZ by an affine function of a row's angles."""

    qubits: tuple[int, ...]
    matrix: Floats | None = None  # the first qubit is the least significant index, as in Qiskit
    offset: float = 0.0
    terms: Sequence[tuple[int, float]] = ()  # column index and factor


def compute_gate_matrix(target: Any, operation: Any, qubits: tuple[int, ...]) -> Floats:
    """Return a native gate followed by Aer's device noise: depolarisation, then thermal relaxation.

    This is in closed form, as building and converting Aer's two-qubit errors takes 80 ms per edge.
    """
    properties, dimension = target[operation.name][qubits], 2 ** len(qubits)
    duration, error = getattr(properties, "duration", None) or 0.0, getattr(properties, "error", None) or 0.0
    relaxation: Any = np.ones((1, 1))
    for qubit in qubits:
        relaxation = np.kron(_compute_relaxation(target.qubit_properties[qubit], duration), relaxation)
    # Depolarisation supplies the part of the gate's average infidelity that relaxation does not explain.
    fidelity = (np.trace(relaxation) / dimension + 1) / (dimension + 1)
    excess = max(0.0, min(error, dimension / (dimension + 1)) - (1 - fidelity))
    strength = min(dimension * excess / (dimension * fidelity - 1), dimension**2 / (dimension**2 - 1))
    depolarisation = np.diag([1.0, *[1 - strength] * (dimension**2 - 1)])
    return relaxation @ depolarisation @ _convert_unitary(operation.to_matrix().tobytes(), dimension)


@functools.lru_cache(maxsize=64)
def _convert_unitary(entries: bytes, dimension: int) -> Floats:
    return PTM(Operator(np.frombuffer(entries, complex).reshape(dimension, dimension))).data.real


def _compute_relaxation(qubit_properties: Any, duration: float) -> Floats:
    t1 = qubit_properties.t1 or np.inf
    t2 = min(qubit_properties.t2 or np.inf, 2 * t1)
    matrix = np.diag(np.exp(-duration / np.array([np.inf, t2, t2, t1])))
    matrix[3, 0] = 1 - matrix[3, 3]
    return matrix


def create_rz_matrix(angle: float) -> Floats:
    """RZ is virtual, so it has no noise."""
    cosine, sine = math.cos(angle), math.sin(angle)
    return np.array([[1, 0, 0, 0], [0, cosine, -sine, 0], [0, sine, cosine, 0], [0, 0, 0, 1]])


def fuse_channels(channels: Iterable[Channel]) -> list[Channel]:
    """Multiply consecutive fixed channels on the same qubits."""
    fused: list[Channel] = []
    for channel in channels:
        previous_matrix = fused[-1].matrix if fused and fused[-1].qubits == channel.qubits else None
        if previous_matrix is None or channel.matrix is None:
            fused.append(channel)
        else:
            fused[-1] = Channel(channel.qubits, channel.matrix @ previous_matrix)
    return fused


def count_live_qubits(gate_qubits: Sequence[tuple[int, ...]], measured_qubits: Sequence[int]) -> int:
    """Return the largest number of qubits that `compute_probabilities` holds at once."""
    last_indices = _find_last_indices(gate_qubits, measured_qubits)
    live_qubits: set[int] = set()
    max_count = len(measured_qubits)
    for index, qubits in enumerate(gate_qubits):
        live_qubits.update(qubits)
        max_count = max(max_count, len(live_qubits))
        live_qubits.difference_update(qubit for qubit in qubits if last_indices[qubit] == index)
    return max_count


def compute_probabilities(
    channels: Sequence[Channel], angles: Floats, readout_error_rates: Mapping[int, Floats]
) -> Floats:
    """Return rows × outcomes. Bit i of an outcome is the ith qubit of `readout_error_rates`."""
    measured_qubits = list(readout_error_rates)
    last_indices = _find_last_indices([channel.qubits for channel in channels], measured_qubits)
    state: Any = np.ones(len(angles))
    live_qubits: list[int] = []

    def move_to_last_axes(qubits: Sequence[int]) -> Floats:
        """The first of `qubits` gets the last axis."""
        expanded = state
        for qubit in qubits:
            if qubit not in live_qubits:
                expanded = np.multiply.outer(expanded, _ZERO_STATE)
                live_qubits.append(qubit)
        order = [*(qubit for qubit in live_qubits if qubit not in qubits), *qubits[::-1]]
        expanded = expanded.transpose(0, *(1 + live_qubits.index(qubit) for qubit in order))
        live_qubits[:] = order
        return np.ascontiguousarray(expanded)

    for index, (qubits, matrix, offset, terms) in enumerate(channels):
        state = move_to_last_axes(qubits)
        if matrix is None:
            angle = offset + sum(factor * angles[:, column] for column, factor in terms)
            angle = np.reshape(angle, (-1, *[1] * (state.ndim - 2)))
            cosine, sine, x, y = np.cos(angle), np.sin(angle), state[..., 1], state[..., 2]
            state[..., 1], state[..., 2] = cosine * x - sine * y, sine * x + cosine * y
        else:
            state = (state.reshape(-1, len(matrix)) @ matrix.T).reshape(state.shape)
        for qubit in qubits:
            if last_indices[qubit] == index:
                state = state.take(0, axis=1 + live_qubits.index(qubit))
                live_qubits.remove(qubit)
    state = move_to_last_axes(measured_qubits)
    for zero_error, one_error in reversed(list(readout_error_rates.values())):
        confusion = np.array([[1 - zero_error, one_error], [zero_error, 1 - one_error]])
        state = np.tensordot(state, confusion @ _Z_PROJECTORS, axes=(1, 1))
    return state.reshape(len(angles), -1).clip(0, 1)


def _find_last_indices(
    gate_qubits: Sequence[tuple[int, ...]], measured_qubits: Sequence[int]
) -> dict[int, int]:
    last_indices = {qubit: index for index, qubits in enumerate(gate_qubits) for qubit in qubits}
    return last_indices | dict.fromkeys(measured_qubits, len(gate_qubits))
