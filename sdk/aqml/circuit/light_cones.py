"""Splits a wide, shallow circuit into the subcircuits that its observables or overlaps depend on.

Sets of qubits and of observables are Python integers, with bit i for the element of index i.
"""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aqml._utils.arrays import Floats
from aqml.circuit.circuit import MAX_CONE_QUBITS, Circuit, Gate, Term
from aqml.circuit.gates import GATES
from aqml.circuit.inputs import create_plain_inputs
from aqml.circuit.observables import Observables, encode_letters

# Narrower circuits are no faster, so cones are merged up to this width to save calls.
_MERGED_CONE_QUBITS = 3
# Below this width, a matrix product of states takes less time than writing its result.
_MERGED_FACTOR_QUBITS = 5


class Subcircuit(NamedTuple):
    """A circuit on some qubits of a parent circuit, and the indices of its arguments among the parent's."""

    circuit: Circuit
    input_indices: list[int] | slice = slice(None)
    weight_indices: list[int] | slice = slice(None)

    def select_arguments(self, inputs: Floats, weights: Floats) -> tuple[Floats, Floats]:
        return inputs[:, self.input_indices], weights[self.weight_indices]


class Cone(NamedTuple):
    subcircuit: Subcircuit
    observables: Observables  # on the subcircuit's qubits
    positions: list[int]  # their indices among the parent's observables


class Dependencies(NamedTuple):
    qubit_masks: list[int]  # for each observable, the qubits of its light cone
    gate_dependents: list[int]  # for each gate, the observables whose value it changes
    error_dependents: list[int]  # for each gate, the observables whose value an error in it changes


@functools.lru_cache(maxsize=32)
def trace_dependencies(circuit: Circuit, observables: Observables) -> Dependencies:
    """Propagate all observables backwards through the gates, in one pass.

    A gate commutes with an operator if both are diagonal on every qubit that they share, and is then
    left out. So a layer of RZZ gates adds only a qubit's neighbours to its cone, in any order.
    """
    letters = encode_letters(observables, circuit.n_qubits).T
    acting = _pack_masks(letters != b"I")  # for each qubit, the observables that act on it
    off_diagonal = _pack_masks((letters == b"X") | (letters == b"Y"))
    gate_dependents, error_dependents = [], []
    for name, wires, _ in reversed(circuit.gates):
        first, target, is_diagonal = wires[0], wires[-1], GATES[name].is_diagonal
        error_dependents.append(acting[first] | acting[target])
        dependents = off_diagonal[first] | (off_diagonal if is_diagonal else acting)[target]
        gate_dependents.append(dependents)
        acting[first] |= dependents
        acting[target] |= dependents
        if not is_diagonal:
            off_diagonal[target] |= dependents
    qubit_masks = _pack_masks(unpack_masks(acting, len(observables)).T)
    return Dependencies(qubit_masks, gate_dependents[::-1], error_dependents[::-1])


def check_light_cones(circuit: Circuit, observables: Observables) -> None:
    """Raise ValueError if an observable depends on more than MAX_CONE_QUBITS qubits."""
    if circuit.n_qubits <= MAX_CONE_QUBITS:
        return
    for index, mask in enumerate(trace_dependencies(circuit, observables).qubit_masks):
        if mask.bit_count() > MAX_CONE_QUBITS:
            raise ValueError(
                f"the light cone of observable {index} has {mask.bit_count()} qubits, and the limit is "
                f"{MAX_CONE_QUBITS}: use fewer entangling layers, or observables on fewer qubits"
            )


@functools.lru_cache(maxsize=32)
def find_light_cones(circuit: Circuit, observables: Observables) -> list[Cone]:
    """Return the cones or, if simulating them would save no time, the whole circuit as one cone."""
    whole = [Cone(Subcircuit(circuit), observables, list(range(len(observables))))]
    if circuit.n_qubits <= _MERGED_CONE_QUBITS + 1:
        return whole
    check_light_cones(circuit, observables)
    positions_by_mask: dict[int, list[int]] = {}
    for position, mask in enumerate(trace_dependencies(circuit, observables).qubit_masks):
        positions_by_mask.setdefault(mask, []).append(position)
    groups: list[tuple[int, list[int]]] = []
    for mask, positions in sorted(positions_by_mask.items(), key=lambda item: -item[0].bit_count()):
        for index, (group_mask, group_positions) in enumerate(groups):
            if (group_mask | mask).bit_count() <= max(_MERGED_CONE_QUBITS, group_mask.bit_count()):
                groups[index] = group_mask | mask, group_positions + positions
                break
        else:
            groups.append((mask, positions))
    amplitude_count = sum(2 ** mask.bit_count() + 2**_MERGED_CONE_QUBITS for mask, _ in groups)
    if circuit.n_qubits <= MAX_CONE_QUBITS and amplitude_count > 2**circuit.n_qubits / 1.5:
        return whole
    return [extract_cone(circuit, observables, positions) for _, positions in groups]


def extract_cone(circuit: Circuit, observables: Observables, positions: list[int]) -> Cone:
    """Return the union of the light cones of the observables at `positions`."""
    dependencies, members = trace_dependencies(circuit, observables), _create_mask(positions)
    # The identity depends on no qubit, but a circuit needs one.
    qubits = _list_bits(functools.reduce(operator.or_, (dependencies.qubit_masks[p] for p in positions)) or 1)
    pairs = zip(circuit.gates, dependencies.gate_dependents, strict=True)
    subcircuit = _extract_subcircuit(qubits, [gate for gate, dependents in pairs if dependents & members])
    words = tuple("".join(observables[position][qubit] for qubit in qubits) for position in positions)
    return Cone(subcircuit, words, positions)


def merge_overlapping_masks(masks: Iterable[int]) -> list[int]:
    """Return the connected components of `masks`, where two masks are connected if they share a bit."""
    components: list[int] = []
    for mask in dict.fromkeys(masks):
        merged = mask | sum(component for component in components if component & mask)
        components = [*(component for component in components if not component & mask), merged]
    return components


def find_components(n_qubits: int, gate_wires: Iterable[Sequence[int]]) -> list[list[int]]:
    """Return the groups of qubits that gates connect, the smallest first."""
    masks = merge_overlapping_masks([*(1 << q for q in range(n_qubits)), *map(_create_mask, gate_wires)])
    return [_list_bits(mask) for mask in sorted(masks, key=lambda mask: (mask.bit_count(), mask))]


@functools.lru_cache(maxsize=32)
def find_factors(circuit: Circuit) -> list[Subcircuit]:
    """Return subcircuits that no gate connects. The circuit's overlaps are the product of theirs.

    Raise ValueError if one has more than MAX_CONE_QUBITS qubits.
    """
    components = find_components(circuit.n_qubits, (gate.wires for gate in circuit.gates))
    if len(components[-1]) > MAX_CONE_QUBITS:
        raise ValueError(
            f"the gates connect {len(components[-1])} qubits, and the limit for an overlap is {MAX_CONE_QUBITS}"
        )
    groups: list[set[int]] = []
    for component in components:
        if not groups or len(groups[-1]) + len(component) > _MERGED_FACTOR_QUBITS:
            groups.append(set())
        groups[-1].update(component)
    if len(groups) == 1:
        return [Subcircuit(circuit)]
    return [
        _extract_subcircuit(sorted(group), [gate for gate in circuit.gates if gate.wires[0] in group])
        for group in groups
    ]


def _extract_subcircuit(qubits: list[int], gates: list[Gate]) -> Subcircuit:
    """Renumber the wires, inputs and weights of `gates` from 0."""
    input_indices: dict[int, int] = {}
    weight_indices: dict[int, int] = {}

    def renumber_term(term: Term) -> Term:
        factor, source, weight = term
        return Term(
            factor,
            None if source is None else input_indices.setdefault(source, len(input_indices)),
            None if weight is None else weight_indices.setdefault(weight, len(weight_indices)),
        )

    renumbered = tuple(
        Gate(name, tuple(map(qubits.index, wires)), tuple(map(renumber_term, angle)))
        for name, wires, angle in gates
    )
    circuit = Circuit(len(qubits), renumbered, create_plain_inputs(len(input_indices)), len(weight_indices))
    return Subcircuit(circuit, list(input_indices), list(weight_indices))


def _create_mask(indices: Iterable[int]) -> int:
    return sum(1 << index for index in indices)


def _list_bits(mask: int) -> list[int]:
    return [index for index in range((mask & -mask).bit_length() - 1, mask.bit_length()) if mask >> index & 1]


def _pack_masks(bits: NDArray[np.bool_]) -> list[int]:
    return [int.from_bytes(row.tobytes(), "little") for row in np.packbits(bits, axis=1, bitorder="little")]


def unpack_masks(masks: Sequence[int], bit_count: int) -> NDArray[np.bool_]:
    """Return an array of masks × `bit_count`."""
    byte_count = -(-bit_count // 8)
    packed = np.frombuffer(b"".join(mask.to_bytes(byte_count, "little") for mask in masks), np.uint8)
    bits = np.unpackbits(packed.reshape(len(masks), byte_count), axis=1, count=bit_count, bitorder="little")
    return bits.view(np.bool_)
