"""A circuit under construction, with its weights and its linear head, and the edits that growth makes to it."""

import copy
import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from aqml._utils.arrays import Floats, Integers
from aqml.circuit import Circuit, Gate, Term
from aqml.circuit.inputs import create_plain_inputs

type Layout = tuple[tuple[str, tuple[int, ...]], ...]  # each gate's name and wires


class TermTable(NamedTuple):
    """One entry for each term of each angle. The column -1 stands for the constant 1."""

    gate_indices: Integers
    columns: Integers
    weight_indices: Integers  # -1 for a term without a weight
    factors: Floats


@dataclass(frozen=True, eq=False)
class Ansatz:
    """Every gate is a rotation, and a term's `input` is a column of the features."""

    qubit_count: int
    gates: tuple[Gate, ...]
    weights: Floats
    head: Floats  # (observables + 1) × outputs, with the intercept last

    @functools.cached_property
    def layout(self) -> Layout:
        return tuple((gate.name, gate.wires) for gate in self.gates)

    @functools.cached_property
    def terms(self) -> TermTable:
        entries = [
            (index, -1 if column is None else column, -1 if weight is None else weight, factor)
            for index, gate in enumerate(self.gates)
            for factor, column, weight in gate.angle
        ]
        gate_indices, columns, weight_indices, factors = map(np.array, zip(*entries, strict=True))
        return TermTable(gate_indices, columns, weight_indices, factors)

    @property
    def two_qubit_gate_count(self) -> int:
        return sum(len(gate.wires) == 2 for gate in self.gates)

    @property
    def parameters(self) -> Floats:
        return np.concatenate([self.weights, self.head.ravel()])

    def with_parameters(self, parameters: Floats) -> Ansatz:
        changed = copy.copy(self)  # keeps the cached properties
        weight_count = len(self.weights)
        vars(changed).update(
            weights=parameters[:weight_count], head=parameters[weight_count:].reshape(self.head.shape)
        )
        return changed

    def insert_gates(self, position: int, gates: Sequence[Gate], weights: Sequence[float]) -> Ansatz:
        """Insert `gates` before `self.gates[position]`. Their terms number the new `weights` from 0."""
        offset = len(self.weights)
        shifted = tuple(
            gate._replace(
                angle=tuple(
                    term if term.weight is None else term._replace(weight=term.weight + offset)
                    for term in gate.angle
                )
            )
            for gate in gates
        )
        all_gates = self.gates[:position] + shifted + self.gates[position:]
        return Ansatz(self.qubit_count, all_gates, np.append(self.weights, weights), self.head)

    def remove_weights(self, removed: Collection[int]) -> Ansatz:
        """Return the circuit in which these weights are 0, without their terms and the gates left empty."""
        retained = [index for index in range(len(self.weights)) if index not in removed]
        new_indices = {None: None} | {old: new for new, old in enumerate(retained)}
        gates = (
            gate._replace(
                angle=tuple(
                    term._replace(weight=new_indices[term.weight])
                    for term in gate.angle
                    if term.weight in new_indices
                )
            )
            for gate in self.gates
        )
        return Ansatz(
            self.qubit_count, tuple(gate for gate in gates if gate.angle), self.weights[retained], self.head
        )

    def merge_rotations(self) -> Ansatz:
        """Merge equal rotations that follow each other on their wires into one, whose angle is the sum.

        A two-qubit gate reads at most one column, so that `split_by_column` keeps their number.
        """
        gates: list[Gate] = []
        last_indices = [-1] * self.qubit_count
        for gate in self.gates:
            index = max(last_indices[wire] for wire in gate.wires)
            if index >= 0 and gates[index][:2] == gate[:2]:
                merged = gate._replace(angle=gates[index].angle + gate.angle)
                if len(gate.wires) == 1 or len(split_by_column(merged)) == 1:
                    gates[index] = merged
                    continue
            for wire in gate.wires:
                last_indices[wire] = len(gates)
            gates.append(gate)
        return Ansatz(self.qubit_count, tuple(gates), self.weights, self.head)


def split_by_column(gate: Gate) -> list[Gate]:
    """Return equivalent rotations that each read at most one column. The first has the constant terms."""
    first, *others = dict.fromkeys(term.input for term in gate.angle if term.input is not None) or [None]
    groups = [(first, None), *((column,) for column in others)]
    return [
        gate._replace(angle=tuple(term for term in gate.angle if term.input in group)) for group in groups
    ]


@functools.lru_cache(maxsize=16)  # the simulator caches its programs by the circuit's identity
def build_angle_circuit(qubit_count: int, layout: Layout) -> Circuit:
    """Return the circuit whose input i is the angle of gate i, so that its input gradients are per row and gate."""
    gates = tuple(Gate(name, wires, (Term(input=index),)) for index, (name, wires) in enumerate(layout))
    return Circuit(qubit_count, gates, create_plain_inputs(len(layout)))
