"""Exports to PennyLane, and through it or the Numba simulator to torch."""

import math
from itertools import accumulate, batched, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from aqml._utils.imports import import_optional
from aqml.circuit import GATES, MAX_CONE_QUBITS, Circuit
from aqml.circuit.light_cones import Cone, Subcircuit, find_factors, find_light_cones
from aqml.pipeline.stages import Measurement, Overlap

if TYPE_CHECKING:
    import torch

# Above this width, a simulator that is given by name runs one tape per light cone or factor.
_MAX_UNSPLIT_QUBITS = 10


def to_pennylane(stage: Measurement | Overlap, device: Any) -> Any:
    """Return a QNode from a row or a batch of inputs to an array whose last axis is the outputs."""
    qml = import_optional("pennylane", "to_pennylane()", "pennylane")
    circuit, whole = stage.circuit, Subcircuit(stage.circuit)
    is_split = circuit.n_qubits > (_MAX_UNSPLIT_QUBITS if isinstance(device, str) else MAX_CONE_QUBITS)
    if isinstance(stage, Overlap):
        factors = find_factors(circuit) if is_split else [whole]
        return _create_overlap_node(qml, stage, factors, _create_device(qml, device, factors))
    cones = (
        find_light_cones(circuit, stage.observables)
        if is_split
        else [Cone(whole, stage.observables, list(range(len(stage.observables))))]
    )
    device = _create_device(qml, device, [cone.subcircuit for cone in cones])
    return _create_measurement_node(qml, stage, cones, device)


def _create_device(qml: Any, device: Any, subcircuits: list[Subcircuit]) -> Any:
    wire_count = max(subcircuit.circuit.n_qubits for subcircuit in subcircuits)
    return qml.device(device, wires=wire_count) if isinstance(device, str) else device


def _create_measurement_node(qml: Any, stage: Measurement, cones: list[Cone], device: Any) -> Any:
    """The function queues the cones one after another, and the transform gives each a tape of its own."""
    gate_ranges = list(pairwise(accumulate((len(c.subcircuit.circuit.gates) for c in cones), initial=0)))
    word_ranges = list(pairwise(accumulate((len(cone.observables) for cone in cones), initial=0)))
    output_order = np.argsort([position for cone in cones for position in cone.positions])

    def measure_cones(inputs: Any, weights: Any = stage.weights) -> Any:
        for cone in cones:
            _queue_subcircuit(qml, cone.subcircuit, inputs, weights)
        words = (word for cone in cones for word in cone.observables)
        measurements = [qml.expval(qml.pauli.string_to_pauli_word(word)) for word in words]
        # PennyLane would put the result of a list of one back into a list.
        return measurements if len(measurements) > 1 else measurements[0]

    @qml.transform
    def split_cones(tape: Any) -> Any:
        tapes = [
            tape.copy(
                operations=tape.operations[slice(*gates)], measurements=tape.measurements[slice(*words)]
            )
            for gates, words in zip(gate_ranges, word_ranges, strict=True)
        ]

        def stack_results(results: Any) -> Any:
            pairs = zip(results, cones, strict=True)
            values = [v for result, cone in pairs for v in (result if len(cone.positions) > 1 else [result])]
            return _stack_outputs(qml, [values[index] for index in output_order])

        return tapes, stack_results

    return split_cones(qml.QNode(measure_cones, device))


def _create_overlap_node(qml: Any, stage: Overlap, factors: list[Subcircuit], device: Any) -> Any:
    """One tape per stored row and factor: U(inputs), then U(stored)†, and the probability of all zeros."""
    gate_ranges = list(pairwise(accumulate((len(factor.circuit.gates) for factor in factors), initial=0)))
    gate_count = len(stage.circuit.gates)

    def measure_overlaps(inputs: Any, weights: Any = stage.weights) -> Any:
        for factor in factors:
            _queue_subcircuit(qml, factor, inputs, weights)
        for stored in stage.stored:
            for factor in factors:
                qml.adjoint(_queue_subcircuit, lazy=False)(qml, factor, stored, weights)
        widths = (factor.circuit.n_qubits for factor in factors)
        measurements = [qml.expval(qml.Projector(np.zeros(n, dtype=int), range(n))) for n in widths]
        return measurements if len(measurements) > 1 else measurements[0]

    @qml.transform
    def split_stored_rows(tape: Any) -> Any:
        operations = tape.operations
        tapes = [
            tape.copy(
                operations=operations[start:stop] + operations[offset + start : offset + stop],
                measurements=[measurement],
            )
            for offset in gate_count * np.arange(1, len(stage.stored) + 1)
            for (start, stop), measurement in zip(gate_ranges, tape.measurements, strict=True)
        ]
        return tapes, lambda results: _stack_outputs(
            qml, [math.prod(row) for row in batched(results, len(factors), strict=True)]
        )

    return split_stored_rows(qml.QNode(measure_overlaps, device))


def _stack_outputs(qml: Any, values: list[Any]) -> Any:
    """The value of a cone that reads no input has no batch axis, so it is broadcast."""
    zeros = 0 * max(values, key=qml.math.ndim)
    return qml.math.stack([zeros + value for value in values], axis=-1)


def _queue_subcircuit(qml: Any, subcircuit: Subcircuit, inputs: Any, weights: Any) -> None:
    circuit, input_indices, weight_indices = subcircuit
    inputs = qml.math.T(np.asarray(inputs) if isinstance(inputs, list | tuple) else inputs)
    queue_gates(qml, circuit, _select_items(inputs, input_indices), _select_items(weights, weight_indices))


def _select_items(values: Any, indices: list[int] | slice) -> Any:
    """Index by integers alone, which every interface's arrays accept."""
    return values if isinstance(indices, slice) else [values[index] for index in indices]


def queue_gates(qml: Any, circuit: Circuit, inputs: Any, weights: Any) -> None:
    """The first axis of `inputs` is the circuit's inputs."""
    for gate, angle in circuit.bind(inputs, weights):
        getattr(qml, GATES[gate.name].pennylane)(*([] if angle is None else [angle]), wires=gate.wires)


def to_torch(stage: Measurement | Overlap, simulator: Any | None) -> torch.nn.Module:
    """`simulator` is the Numba simulator, or None to run on PennyLane's default.qubit."""
    import_optional("torch", "to_torch()", "torch")
    from aqml.export.torch_module import CircuitModule, create_adjoint_function

    run = create_adjoint_function(stage, simulator) if simulator else to_pennylane(stage, "default.qubit")
    return CircuitModule(run, stage.weights)
