"""Exports to Qiskit. Qubit i of the model is Qiskit's qubit i, the ith from the right in a label."""

from typing import Any

from aqml._utils.imports import import_optional
from aqml.export.angles import fold_weights
from aqml.pipeline.stages import Measurement, Overlap


def to_qiskit(stage: Measurement | Overlap) -> Any:
    qiskit = import_optional("qiskit", "to_qiskit()", "qiskit")
    inputs = qiskit.circuit.ParameterVector("x", stage.circuit.n_inputs)
    exported = qiskit.QuantumCircuit(stage.circuit.n_qubits)
    # An input that no gate reads is still a parameter, so that a row of `model.encode(X)` can be assigned.
    read_inputs = {term.input for gate in stage.circuit.gates for term in gate.angle}
    exported.global_phase = sum(0 * value for index, value in enumerate(inputs) if index not in read_inputs)
    for gate in stage.circuit.gates:
        terms = [
            factor if source is None else factor * inputs[source]
            for source, factor in fold_weights(gate, stage.weights).items()
        ]
        getattr(exported, gate.name)(*([sum(terms[1:], terms[0])] if terms else []), *gate.wires)
    if isinstance(stage, Measurement):
        exported.metadata["observables"] = [word[::-1] for word in stage.observables]
    return exported
