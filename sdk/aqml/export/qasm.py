"""Exports to OpenQASM 3. Qubit i of the model is q[i]."""

from typing import Any

import numpy as np

from aqml.errors import DataError
from aqml.export.angles import fold_weights, format_angle
from aqml.pipeline.stages import Measurement, Overlap

# The standard library has every gate of the table but this one.
_RZZ = "gate rzz(theta) a, b { cx a, b; rz(theta) b; cx a, b; }"


def to_qasm(stage: Measurement | Overlap, row: Any) -> str:
    circuit = stage.circuit
    lines = ["OPENQASM 3.0;", 'include "stdgates.inc";']
    if any(gate.name == "rzz" for gate in circuit.gates):
        lines.append(_RZZ)
    if row is None:
        lines += [f"input float[64] x{position};" for position in range(circuit.n_inputs)]
        angles = [format_angle(fold_weights(gate, stage.weights)) for gate in circuit.gates]
    else:
        bound = circuit.bind(_validate_row(row, circuit.n_inputs), stage.weights)
        angles = ["" if angle is None else repr(float(angle)) for _, angle in bound]
    lines.append(f"qubit[{circuit.n_qubits}] q;")
    for gate, angle in zip(circuit.gates, angles, strict=True):
        wires = ", ".join(f"q[{wire}]" for wire in gate.wires)
        lines.append(f"{gate.name}({angle}) {wires};" if angle else f"{gate.name} {wires};")
    if isinstance(stage, Measurement):
        lines.append(f"// Observables, with q[0] first: {' '.join(stage.observables)}")
    return "\n".join(lines) + "\n"


def _validate_row(row: Any, n_inputs: int) -> Any:
    invalid_row_error = DataError(
        f"to_qasm takes one row of model.encode(X), which is {n_inputs} finite numbers."
    )
    try:
        values = np.asarray(row, dtype=float).reshape(n_inputs)
    except (TypeError, ValueError) as error:
        raise invalid_row_error from error
    if not np.isfinite(values).all():
        raise invalid_row_error
    return values
