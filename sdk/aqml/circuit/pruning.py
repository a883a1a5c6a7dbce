"""Removes the gates and weights that cannot change a measured value, whatever the inputs and weights are."""

import functools
from collections import defaultdict
from collections.abc import Sequence

from aqml.circuit.circuit import Circuit, Gate, Term
from aqml.circuit.gates import GATES
from aqml.circuit.observables import Observables


@functools.lru_cache(maxsize=64)
def prune_circuit(circuit: Circuit, observables: Observables | None) -> tuple[Circuit, list[int]]:
    """Return the circuit without its inert gates, and the old index of each remaining weight.

    Without `observables`, the measured values are overlaps between the circuit's states. The qubits and
    inputs are unchanged. A circuit with nothing to remove is returned itself, which keeps cached programs valid.
    """
    gates, previous = [gate for gate in circuit.gates if not _has_zero_angle(gate)], None
    while gates != previous:
        previous = gates
        gates = _remove_commuting_gates(_cancel_pairs(_simplify_on_initial_state(gates)), observables)
    weight_indices = sorted({term.weight for gate in gates for term in gate.angle if term.weight is not None})
    if tuple(gates) == circuit.gates and len(weight_indices) == circuit.n_weights:
        return circuit, weight_indices
    new_indices: dict[int | None, int] = {old: new for new, old in enumerate(weight_indices)}
    renumbered = tuple(
        Gate(
            name,
            wires,
            tuple(Term(factor, source, new_indices.get(weight)) for factor, source, weight in angle),
        )
        for name, wires, angle in gates
    )
    return Circuit(circuit.n_qubits, renumbered, circuit.inputs, len(weight_indices)), weight_indices


def _has_zero_angle(gate: Gate) -> bool:
    return bool(gate.angle) and not any(term.factor for term in gate.angle)


def _list_axes(gate: Gate) -> list[tuple[int, str]]:
    """Return each wire with the operator on it that the gate commutes with."""
    gate_type = GATES[gate.name]
    return list(zip(gate.wires, "Z" * gate_type.controlled + gate_type.operator, strict=True))


def _simplify_on_initial_state(gates: Sequence[Gate]) -> list[Gate]:
    """While a qubit is |0⟩ or |+⟩, a gate about that axis is a phase, or a one-qubit gate on its other wire."""
    stabilisers: dict[int, str] = defaultdict(lambda: "Z")  # empty once the qubit's state is unknown
    simplified = []
    for gate in gates:
        name, wires, angle = gate
        if name == "h":
            stabilisers[wires[0]] = {"Z": "X", "X": "Z", "": ""}[stabilisers[wires[0]]]
            simplified.append(gate)
            continue
        is_fixed = [stabilisers[wire] == axis for wire, axis in _list_axes(gate)]
        is_controlled = GATES[name].controlled
        if all(is_fixed) or (is_controlled and is_fixed[0]) or (any(is_fixed) and not angle):
            continue
        if any(is_fixed):
            gain = -0.5 if is_controlled else 1.0
            terms = tuple(term._replace(factor=gain * term.factor) for term in angle)
            simplified.append(Gate("rz", (wires[is_fixed.index(False)],), terms))
        else:
            simplified.append(gate)
        for wire in simplified[-1].wires:
            stabilisers[wire] = ""
    return simplified


def _cancel_pairs(gates: Sequence[Gate]) -> list[Gate]:
    """Remove each two equal self-inverse gates that commute with all gates between them."""
    # For each wire, its runs of gates with one axis, and for each gate without an angle, its last occurrence.
    runs: dict[int, list[tuple[str, set[int]]]] = defaultdict(list)
    last_indices: dict[tuple[str, frozenset[tuple[int, str]]], int] = {}
    cancelled: set[int] = set()
    for index, gate in enumerate(gates):
        axes = _list_axes(gate)
        key = gate.name, frozenset(axes)
        partner = None if gate.angle else last_indices.pop(key, None)
        if partner is not None and all(partner in runs[wire][-1][1] for wire in gate.wires):
            cancelled |= {partner, index}
            for wire in gate.wires:
                runs[wire][-1][1].remove(partner)
                if not runs[wire][-1][1]:
                    runs[wire].pop()
            continue
        last_indices[key] = index
        for wire, axis in axes:
            if not runs[wire] or runs[wire][-1][0] != axis:
                runs[wire].append((axis, set()))
            runs[wire][-1][1].add(index)
    return [gate for index, gate in enumerate(gates) if index not in cancelled]


class _PauliTableau:
    """Pauli words without their signs. Bit i of `x[q]` and `z[q]` gives the letter of word i on qubit q."""

    def __init__(self) -> None:
        self.x: dict[int, int] = defaultdict(int)
        self.z: dict[int, int] = defaultdict(int)
        self._next_bit = 1

    def add_word(self, letters: Sequence[tuple[int, str]]) -> None:
        for wire, letter in letters:
            self.x[wire] |= self._next_bit * (letter in "XY")
            self.z[wire] |= self._next_bit * (letter in "ZY")
        self._next_bit <<= 1

    def commutes_with(self, letters: Sequence[tuple[int, str]]) -> bool:
        anticommuting = 0
        for wire, letter in letters:
            anticommuting ^= self.x[wire] * (letter in "ZY") ^ self.z[wire] * (letter in "XY")
        return not anticommuting

    def conjugate(self, gate: Gate) -> None:
        """Move the words back through H, CX or CZ."""
        x, z, first, last = self.x, self.z, gate.wires[0], gate.wires[-1]
        match gate.name:
            case "h":
                x[first], z[first] = z[first], x[first]
            case "cx":
                x[last] ^= x[first]
                z[first] ^= z[last]
            case "cz":
                z[first] ^= x[last]
                z[last] ^= x[first]
            case name:
                raise NotImplementedError(f"{name} has no rule for conjugating Pauli words")


def _list_generators(gate: Gate) -> list[list[tuple[int, str]]]:
    """Return Pauli words such that the gate commutes with every word that commutes with all of them."""
    axes, gate_type = _list_axes(gate), GATES[gate.name]
    if gate.name == "h":
        return [[(gate.wires[0], "X")], [(gate.wires[0], "Z")]]
    return [[axis] for axis in axes] if gate_type.controlled else [axes]


def _remove_commuting_gates(gates: Sequence[Gate], observables: Observables | None) -> list[Gate]:
    """Remove each gate that commutes through to the measurement, which includes all outside the light cones.

    Moved backwards, an observable stays in the algebra that it generates with the generators of the rotations
    that it has passed, so a gate that commutes with all of those is inert. An overlap U(x′)†U(x) starts from
    the identity, and every gate that reads an input adds its generators.
    """
    tableau = _PauliTableau()
    for word in observables or ():
        tableau.add_word([(wire, letter) for wire, letter in enumerate(word) if letter != "I"])
    retained = []
    for gate in reversed(gates):
        generators = _list_generators(gate)
        if all(map(tableau.commutes_with, generators)):
            if observables is not None or all(term.input is None for term in gate.angle):
                continue
            terms = tuple(term for term in gate.angle if term.input is not None or term.weight is None)
            retained.append(gate._replace(angle=terms))
        else:
            retained.append(gate)
        if gate.angle:
            for generator in generators:
                tableau.add_word(generator)
        else:
            tableau.conjugate(gate)
    return retained[::-1]
