"""A model's circuit in other libraries' terms. Each library is imported only when its export is used."""

from aqml.export.bqm import to_bqm
from aqml.export.drawing import draw
from aqml.export.pennylane_node import to_pennylane, to_torch
from aqml.export.qasm import to_qasm
from aqml.export.qiskit_circuit import to_qiskit

__all__ = ["draw", "to_bqm", "to_pennylane", "to_qasm", "to_qiskit", "to_torch"]
