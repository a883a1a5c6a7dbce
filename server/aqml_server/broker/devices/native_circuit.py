"""Finds the connected components and light cones of a transpiled circuit."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import qiskit

from aqml.circuit.light_cones import find_components


class NativeGate(NamedTuple):
    operation: Any
    qubits: tuple[int, ...]  # physical
    predecessors: list[int]  # the index of the previous gate on each of those that has one


class NativeCircuit:
    """The dependency graph of a transpiled circuit whose measurements are all final."""

    def __init__(self, circuit: Any) -> None:
        self.gates: list[NativeGate] = []
        self.measured_qubits: dict[int, int] = {}  # by classical bit
        self._qubit_count = circuit.num_qubits
        self._last_gates: dict[int, int] = {}
        for instruction in circuit.data:
            qubits = tuple(circuit.find_bit(qubit).index for qubit in instruction.qubits)
            if instruction.name == "measure":
                self.measured_qubits[circuit.find_bit(instruction.clbits[0]).index] = qubits[0]
            elif instruction.name != "barrier":
                predecessors = self._list_last_gates(qubits)
                self._last_gates |= dict.fromkeys(qubits, len(self.gates))
                self.gates.append(NativeGate(instruction.operation, qubits, predecessors))

    def list_components(self) -> list[list[int]]:
        """Return the classical bits of each connected component that has any."""
        clbits = {qubit: clbit for clbit, qubit in self.measured_qubits.items()}
        components = find_components(self._qubit_count, (gate.qubits for gate in self.gates))
        groups = ([clbits[qubit] for qubit in component if qubit in clbits] for component in components)
        return [group for group in groups if group]

    def find_light_cone(self, clbits: Sequence[int]) -> list[int]:
        """Return the indices of the gates that `clbits` depend on.

        The order is depth-first, so that a qubit's gates are close together and few qubits are live at once.
        """
        ordered: dict[int, None] = {}
        stack = self._list_last_gates(self.measured_qubits[clbit] for clbit in clbits)
        while stack:
            if pending := [index for index in self.gates[stack[-1]].predecessors if index not in ordered]:
                stack += sorted(pending)
            else:
                ordered[stack.pop()] = None
        return list(ordered)

    def list_cone_qubits(self, clbits: Sequence[int]) -> list[int]:
        qubits = {qubit for index in self.find_light_cone(clbits) for qubit in self.gates[index].qubits}
        return sorted(qubits.union(self.measured_qubits[clbit] for clbit in clbits))

    def extract_circuit(self, clbits: Sequence[int]) -> tuple[list[int], Any]:
        """Return the physical qubits of the light cone of `clbits`, and a circuit on those alone."""
        qubits = self.list_cone_qubits(clbits)
        circuit = qiskit.QuantumCircuit(len(qubits), len(clbits))
        for index in sorted(self.find_light_cone(clbits)):
            gate = self.gates[index]
            circuit.append(gate.operation, list(map(qubits.index, gate.qubits)))
        circuit.measure([qubits.index(self.measured_qubits[clbit]) for clbit in clbits], range(len(clbits)))
        return qubits, circuit

    def _list_last_gates(self, qubits: Iterable[int]) -> list[int]:
        return [self._last_gates[qubit] for qubit in qubits if qubit in self._last_gates]
