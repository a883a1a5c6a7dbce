"""The user's constraints on a candidate's circuit, and the check that every fitted candidate passes."""

import math
from dataclasses import dataclass

from aqml.circuit.coupling import CouplingMap, list_edges
from aqml.options import Options
from aqml.pipeline.stages import Measurement, Overlap


@dataclass(frozen=True)
class CircuitConstraints:
    """The limits apply to what `Cost` reports, so an overlap's two-qubit gates count twice."""

    min_qubits: int = 1
    max_weights: float = math.inf
    max_two_qubit_gates: float = math.inf
    coupling_map: CouplingMap = "all"
    require_entanglement: bool = False

    @classmethod
    def from_options(cls, options: Options) -> CircuitConstraints:
        return cls(
            options.min_qubits or 1,
            math.inf if options.max_weights is None else options.max_weights,
            math.inf if options.max_two_qubit_gates is None else options.max_two_qubit_gates,
            options.coupling_map or "all",
            options.require_entanglement,
        )

    def find_violation(self, stage: Measurement | Overlap) -> str | None:
        """Return the first constraint that `stage` violates, as a predicate of "The circuit", or None."""
        circuit = stage.circuit
        if circuit.n_qubits < self.min_qubits:
            return f"has {circuit.n_qubits} qubits, but min_qubits={self.min_qubits}"
        if circuit.n_weights > self.max_weights:
            return f"has {circuit.n_weights} weights, but max_weights={self.max_weights}"
        if stage.two_qubit_gates > self.max_two_qubit_gates:
            return f"has {stage.two_qubit_gates} two-qubit gates, but max_two_qubit_gates={self.max_two_qubit_gates}"
        if self.coupling_map != "all":
            edges = set(list_edges(self.coupling_map, circuit.n_qubits))
            for name, wires, _ in circuit.gates:
                if len(wires) == 2 and (min(wires), max(wires)) not in edges:
                    return f"has {name} on qubits {wires}, which is not an edge of coupling_map"
        if self.require_entanglement and not stage.two_qubit_gates:
            return "has no two-qubit gate that can change a measured value, but require_entanglement=True"
        return None
