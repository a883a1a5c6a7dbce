"""Circuits as data, and the NumPy simulator that runs them."""

from aqml.circuit.circuit import MAX_CONE_QUBITS, MAX_QUBITS, Circuit, Gate, Term
from aqml.circuit.executor import Executor, Simulator
from aqml.circuit.gates import GATES
from aqml.circuit.inputs import Expression
from aqml.circuit.observables import Observables, create_pauli_word, group_by_basis
from aqml.circuit.sampling import ShotExecutor
from aqml.circuit.simulator import NumpySimulator

__all__ = [
    "GATES",
    "MAX_CONE_QUBITS",
    "MAX_QUBITS",
    "Circuit",
    "Executor",
    "Expression",
    "Gate",
    "NumpySimulator",
    "Observables",
    "ShotExecutor",
    "Simulator",
    "Term",
    "create_pauli_word",
    "group_by_basis",
]
