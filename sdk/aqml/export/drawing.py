"""Draws a circuit as text, with no library needed."""

import re

from aqml.circuit import GATES, Gate, group_by_basis
from aqml.export.angles import fold_weights, format_angle
from aqml.pipeline.stages import Measurement, Overlap

_LINE_WIDTH = 100


def draw(stage: Measurement | Overlap) -> str:
    n_qubits = stage.circuit.n_qubits
    columns: list[dict[int, str]] = []
    next_columns = [0] * n_qubits
    for gate in stage.circuit.gates:
        span = range(min(gate.wires), max(gate.wires) + 1)
        column_index = max(next_columns[qubit] for qubit in span)
        if column_index == len(columns):
            columns.append({})
        columns[column_index] |= dict.fromkeys(span, "┼") | _create_labels(gate, stage)
        for qubit in span:
            next_columns[qubit] = column_index + 1

    names = [f"q{qubit}:".ljust(len(str(n_qubits)) + 3) + "─" for qubit in range(n_qubits)]
    panels = [names]
    for column in columns:
        width = max(map(len, column.values()))
        if len(panels[-1][0]) + width > _LINE_WIDTH:
            panels.append(names)
        panels[-1] = [
            line + column.get(qubit, "").center(width, "─") + "─" for qubit, line in enumerate(panels[-1])
        ]
    if isinstance(stage, Overlap):
        footer = f"Compared with the states of {len(stage.stored)} stored rows."
    else:
        footer = f"Measured in {', '.join(map(_format_basis, group_by_basis(stage.observables)))}."
    return "\n\n".join([*("\n".join(panel) for panel in panels), footer])


def _format_basis(basis: str) -> str:
    """A run of more than 16 equal letters is written with its length, as in Z×140."""
    return re.sub(r"(.)\1{16,}", lambda run: f" {run[1]}×{len(run[0])} ", basis).replace("  ", " ").strip()


def _create_labels(gate: Gate, stage: Measurement | Overlap) -> dict[int, str]:
    gate_type = GATES[gate.name]
    label = gate_type.operator
    if gate_type.rotation:
        factors = fold_weights(gate, stage.weights)
        angle = re.sub(r"(?<![\d.])1\*", "", format_angle(factors, ".3g")) if len(factors) < 4 else "w·x"
        label = f"R{label}({angle})"
    return dict.fromkeys(gate.wires, label) | ({gate.wires[0]: "●"} if gate_type.controlled else {})
