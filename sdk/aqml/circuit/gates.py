"""The gate table. Simulators, the cost model and exporters all read it.

A gate's key is its name in OpenQASM and Qiskit.
"""

from dataclasses import dataclass

import numpy as np

from aqml._utils.arrays import Amplitudes

_MATRICES = {
    "X": np.array([[0, 1], [1, 0]], dtype=complex),
    "Y": np.array([[0, -1j], [1j, 0]], dtype=complex),
    "Z": np.array([[1, 0], [0, -1]], dtype=complex),
    "H": np.array([[1, 1], [1, -1]], dtype=complex) / np.sqrt(2),
}


@dataclass(frozen=True)
class GateType:
    """The operator P on each target wire, or the rotation exp(-iθP/2). A control is the first wire."""

    pennylane: str
    operator: str
    rotation: bool = False
    controlled: bool = False

    @property
    def n_wires(self) -> int:
        return len(self.operator) + self.controlled

    @property
    def is_diagonal(self) -> bool:
        """Whether the gate is diagonal on its last wire. On any other wire, every gate is."""
        return self.operator[-1] == "Z"

    @property
    def matrix(self) -> Amplitudes:
        """P on the last wire."""
        return _MATRICES[self.operator[-1]]

    @property
    def shifts(self) -> int:
        """The number of circuits that the parameter-shift rule runs for this gate's derivative."""
        return 2 * self.rotation * (1 + self.controlled)


GATES = {
    "h": GateType("Hadamard", "H"),
    "rx": GateType("RX", "X", rotation=True),
    "ry": GateType("RY", "Y", rotation=True),
    "rz": GateType("RZ", "Z", rotation=True),
    "cx": GateType("CNOT", "X", controlled=True),
    "cz": GateType("CZ", "Z", controlled=True),
    "crx": GateType("CRX", "X", rotation=True, controlled=True),
    "cry": GateType("CRY", "Y", rotation=True, controlled=True),
    "crz": GateType("CRZ", "Z", rotation=True, controlled=True),
    "rzz": GateType("IsingZZ", "ZZ", rotation=True),
}
