"""Finds the groups of a chip's qubits on which one connected component of a circuit can run."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aqml._utils.arrays import Floats, Integers, Mask
from aqml.circuit.chips import Chip
from aqml.circuit.circuit import MAX_CONE_QUBITS
from aqml.circuit.coupling import Edges
from aqml.circuit.gates import GATES
from aqml.circuit.light_cones import find_components

_MAX_PARTIAL_EMBEDDINGS = 3000
# A site is left out if its two-qubit gates add this much more error than those of the best site.
_MAX_EXCESS_ERROR = 0.1
# A value depends on the gates of about this many qubits, however wide the component is.
_TYPICAL_CONE_QUBITS = 4
_ROUTING_OVERHEAD = 2


class Component(NamedTuple):
    qubits: tuple[int, ...]  # of the circuit; each but the first shares a gate with an earlier one
    edges: Edges  # between indices into `qubits`
    native_gate_count: int  # of two-qubit gates, before routing


type Footprint = tuple[Component, ...]  # the largest first


class Sites(NamedTuple):
    """The possible placements of a component, in order of increasing error."""

    edges: Edges  # the component's own or, if it needs routing, a line
    qubits: Integers  # sites × the component's qubits
    errors: Floats
    occupied: NDArray[np.float32]  # sites × the chip's qubits, as 0 or 1
    reserved: NDArray[np.float32]  # the same, with the buffer qubits


def find_footprint(qubit_count: int, gates: Iterable[tuple[str, tuple[int, ...]]]) -> Footprint:
    """`gates` has each gate's name and wires."""
    gate_counts: Counter[tuple[int, int]] = Counter()
    for name, wires in gates:
        if len(wires) == 2:
            gate_counts[min(wires), max(wires)] += 1 + GATES[name].rotation
    neighbours: list[list[int]] = [[] for _ in range(qubit_count)]
    for first, second in sorted(gate_counts):
        neighbours[first].append(second)
        neighbours[second].append(first)
    components = []
    for qubits in find_components(qubit_count, gate_counts):
        indices: dict[int, int] = {}
        stack = [min(qubits, key=lambda qubit: len(neighbours[qubit]))]
        while stack:
            if (qubit := stack.pop()) not in indices:
                indices[qubit] = len(indices)
                stack += neighbours[qubit][::-1]
        pairs = [(first, second) for first in qubits for second in neighbours[first] if first < second]
        edges = sorted((min(indices[a], indices[b]), max(indices[a], indices[b])) for a, b in pairs)
        components.append(Component(tuple(indices), tuple(edges), sum(map(gate_counts.__getitem__, pairs))))
    return tuple(sorted(components, key=lambda component: -len(component.qubits)))


def find_sites(chip: Chip, component: Component) -> Sites:
    return _find_sites(chip, len(component.qubits), component.edges, component.native_gate_count)


def create_edge_error_matrix(chip: Chip) -> Floats:
    """Return qubits × qubits, with infinity for a pair that is not a usable edge."""
    matrix = np.full((len(chip.readout_errors),) * 2, np.inf)
    first, second = np.array(chip.edges, dtype=int).reshape(-1, 2).T
    matrix[first, second] = matrix[second, first] = chip.edge_errors
    return matrix


@functools.lru_cache(maxsize=16)
def _find_sites(chip: Chip, size: int, edges: Edges, gate_count: int) -> Sites:
    embeddings = _find_embeddings(chip, size, edges)
    # Routing a wider component could spread its light cones over more qubits than can be simulated.
    if not len(embeddings) and size <= MAX_CONE_QUBITS:
        edges, gate_count = tuple(itertools.pairwise(range(size))), _ROUTING_OVERHEAD * gate_count
        embeddings = _find_embeddings(chip, size, edges)
    edge_errors = create_edge_error_matrix(chip)
    gate_errors = sum(
        (edge_errors[embeddings[:, a], embeddings[:, b]] * gate_count / len(edges) for a, b in edges),
        np.zeros(len(embeddings)),
    )
    errors = gate_errors + np.array(chip.readout_errors)[embeddings].sum(axis=1)
    excess = (gate_errors - gate_errors.min(initial=np.inf)) * min(1, _TYPICAL_CONE_QUBITS / size)
    order = np.argsort(errors, kind="stable")
    order = order[excess[order] <= _MAX_EXCESS_ERROR]
    occupied = np.zeros((len(order), len(edge_errors)), dtype=np.float32)
    np.put_along_axis(occupied, embeddings[order], 1, axis=1)
    reserved = occupied.copy()
    if edges:
        for first, second in chip.edges:
            reserved[:, first] = np.maximum(reserved[:, first], occupied[:, second])
            reserved[:, second] = np.maximum(reserved[:, second], occupied[:, first])
    return Sites(edges, embeddings[order], errors[order], occupied, reserved)


@functools.lru_cache(maxsize=64)
def _find_embeddings(chip: Chip, size: int, edges: Edges) -> Integers:
    """Return embeddings × `size` physical qubits, with one embedding for each set of qubits.

    The search is a beam search, so for a large component it returns a sample of them.
    """
    is_usable = np.isfinite(chip.readout_errors)
    is_coupled: Mask = np.isfinite(create_edge_error_matrix(chip)) & is_usable & is_usable[:, None]
    degrees = Counter(itertools.chain.from_iterable(edges))
    embeddings: Integers = np.zeros((1, 0), dtype=np.int64)
    for index in range(size):
        is_allowed = np.tile(is_usable & (is_coupled.sum(axis=1) >= degrees[index]), (len(embeddings), 1))
        for earlier in (first for first, second in edges if second == index):
            is_allowed &= is_coupled[embeddings[:, earlier]]
        np.put_along_axis(is_allowed, embeddings, False, axis=1)
        rows, qubits = _subsample(np.nonzero(is_allowed))
        embeddings = np.column_stack([embeddings[rows], qubits])
    return embeddings[np.unique(np.sort(embeddings, axis=1), axis=0, return_index=True)[1]]


def _subsample(arrays: Sequence[Integers]) -> list[Integers]:
    length = len(arrays[0])
    indices = np.linspace(0, length - 1, min(length, _MAX_PARTIAL_EMBEDDINGS)).round().astype(int)
    return [array[indices] for array in arrays]
