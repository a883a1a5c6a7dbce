"""Builds a parametrised Qiskit circuit from gates, and reads where one measures its qubits."""

from collections.abc import Sequence
from typing import Any

import qiskit

from aqml_server.broker.templates import IndexedGate


def build_circuit(gates: Sequence[IndexedGate], measured_wires: Sequence[int]) -> Any:
    """A parameter's `index` is its gate's `angle_index`. Classical bit i measures `measured_wires[i]`."""
    circuit = qiskit.QuantumCircuit(len(measured_wires), len(measured_wires))
    angle_count = 1 + max((gate.angle_index or 0 for gate in gates), default=0)
    angles = qiskit.circuit.ParameterVector("angle", angle_count)
    for name, wires, angle_index in gates:
        getattr(circuit, name)(*([] if angle_index is None else [angles[angle_index]]), *wires)
    circuit.measure(measured_wires, circuit.clbits)
    return circuit


def find_measured_qubits(circuit: Any) -> list[int]:
    """Return the qubit of each classical bit."""
    qubits = {
        circuit.find_bit(instruction.clbits[0]).index: circuit.find_bit(instruction.qubits[0]).index
        for instruction in circuit.data
        if instruction.name == "measure"
    }
    return [qubits[clbit] for clbit in range(circuit.num_clbits)]
