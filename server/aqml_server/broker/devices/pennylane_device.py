"""PennyLane's devices that simulate on this machine."""

import importlib.metadata
from collections.abc import Iterator
from typing import Any

import numpy as np

from aqml._utils.arrays import Floats, split_rows
from aqml.circuit import MAX_CONE_QUBITS
from aqml.circuit.library.assembly import parametrise_gates
from aqml.circuit.light_cones import Cone, extract_cone, find_components
from aqml.circuit.observables import list_z_words
from aqml.errors import DeviceError
from aqml.export.pennylane_node import queue_gates
from aqml_server.broker.devices.base import CompiledCircuit, FreeDevice, QubitSamples
from aqml_server.broker.templates import Template

# Each with the keyword of its seed. This is an allowlist, so that no plugin can reach a paid service.
_LOCAL_PLUGINS = {
    **dict.fromkeys(
        ("default.qubit", "default.mixed", "lightning.qubit", "lightning.kokkos", "lightning.gpu"), "seed"
    ),
    **dict.fromkeys(("qiskit.aer", "qiskit.basicsim"), "seed_simulator"),
}
# Its density matrix has 4ⁿ entries, and PennyLane holds several copies.
_MAX_MIXED_QUBITS = 11
# Up to this width, PennyLane's overhead per call dominates, so rows are broadcast.
_MAX_BROADCAST_QUBITS = 6
_MAX_BROADCAST_SHOTS = 250_000


def list_installed_plugins() -> list[str]:
    return sorted(_LOCAL_PLUGINS.keys() & importlib.metadata.entry_points(group="pennylane.plugins").names)


class PennyLaneDevice(FreeDevice):
    def __init__(self, plugin: str) -> None:
        self.name, self._plugin = f"pennylane:{plugin}", plugin

    def compile(self, template: Template) -> CompiledCircuit:
        """`native` lists the light cones to sample, each with the qubits whose bits it gives."""
        max_qubits = _MAX_MIXED_QUBITS if self._plugin == "default.mixed" else MAX_CONE_QUBITS
        groups = [
            group
            for component in find_components(template.n_qubits, (wires for _, wires in template.gates))
            for group in ([component] if len(component) <= max_qubits else template.split_qubits(component))
        ]
        circuit = parametrise_gates(template.n_qubits, template.gates)
        observables = list_z_words(circuit.n_qubits)
        cones = [extract_cone(circuit, observables, group) for group in groups]
        if (qubit_count := max((cone.subcircuit.circuit.n_qubits for cone in cones), default=0)) > max_qubits:
            raise DeviceError(
                f"{qubit_count} qubits need too much memory on {self.name}; it takes {max_qubits} "
                "for jointly measured qubits and their light cone."
            )
        return CompiledCircuit(template, cones, np.zeros((template.n_qubits, 2)))

    def sample_qubits(
        self, compiled: CompiledCircuit, angles: Floats, shots: int, rng: np.random.Generator
    ) -> Iterator[QubitSamples]:
        for cone in compiled.native:
            node, cone_angles = self._create_node(cone, shots, rng), angles[:, cone.subcircuit.input_indices]
            is_broadcast = cone.subcircuit.circuit.n_qubits <= _MAX_BROADCAST_QUBITS and cone_angles.size
            for rows in split_rows(len(angles), shots, _MAX_BROADCAST_SHOTS if is_broadcast else 0):
                chunk = cone_angles[rows]
                bits = np.reshape(node(chunk.T if len(chunk) > 1 else chunk[0]), (len(chunk), shots, -1))
                for index, qubit in enumerate(cone.positions):
                    yield rows, qubit, bits[..., index]

    def _create_node(self, cone: Cone, shots: int, rng: np.random.Generator) -> Any:
        import pennylane as qml

        circuit, seed = cone.subcircuit.circuit, {_LOCAL_PLUGINS[self._plugin]: int(rng.integers(2**31))}

        @qml.set_shots(shots=shots)
        @qml.qnode(qml.device(self._plugin, wires=circuit.n_qubits, **seed), diff_method=None)
        def sample_cone(angles: Floats) -> object:
            queue_gates(qml, circuit, angles, ())
            return qml.sample(wires=[word.index("Z") for word in cone.observables])

        return sample_cone
