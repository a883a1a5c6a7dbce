"""Maps a template onto the wires of a tile, once for all tiles, and estimates each tile's gate errors."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aqml._utils.arrays import Floats, Mask
from aqml.circuit import GATES
from aqml.circuit.chips import Chip
from aqml.circuit.library.assembly import parametrise_gates
from aqml.circuit.light_cones import trace_dependencies, unpack_masks
from aqml.circuit.observables import list_z_words
from aqml.circuit.placement import create_edge_error_matrix, find_sites
from aqml.circuit.tiling import Tile
from aqml_server.broker.templates import IndexedGate, Template

_NATIVE_GATES_PER_SWAP = 3
# Fixed, as Qiskit's default depends on the machine's core count.
_SABRE_TRIALS = 8
# The attenuation of a Pauli observable per unit of average gate error, under depolarising noise.
_ATTENUATION_PER_ERROR = 4 / 3


class RoutedTemplate(NamedTuple):
    """A wire is an index into a tile."""

    gates: list[IndexedGate]
    measured_wires: list[int]  # by the template's qubit
    is_in_cone: Mask  # gates × qubits: whether an error in the gate changes the qubit's outcome


@functools.lru_cache(maxsize=64)
def route_template(chip: Chip, template: Template) -> RoutedTemplate:
    gates: list[IndexedGate] = []
    measured_wires: dict[int, int] = {}
    all_gates = template.list_indexed_gates()
    for component in template.find_footprint():
        indices = {qubit: index for index, qubit in enumerate(component.qubits)}
        component_gates = [_rewire_gate(gate, indices) for gate in all_gates if gate.wires[0] in indices]
        wires = list(indices.values())
        if find_sites(chip, component).edges != component.edges:
            component_gates, wires = _route_on_line(component_gates, len(indices))
        offsets = {index: len(measured_wires) + index for index in indices.values()}
        gates += [_rewire_gate(gate, offsets) for gate in component_gates]
        measured_wires |= {qubit: offsets[wire] for qubit, wire in zip(indices, wires, strict=True)}
    wires = [measured_wires[qubit] for qubit in range(template.n_qubits)]
    return RoutedTemplate(gates, wires, _trace_error_cones(gates, wires))


def estimate_decay_rates(chip: Chip, routed: RoutedTemplate, tiles: Sequence[Tile]) -> tuple[Floats, Floats]:
    """Return the negative logarithm of the attenuation that the calibration predicts on each tile.

    The first array is tiles × qubits, for each qubit's Z. The second is for the all-zero probability.
    """
    edge_errors, one_qubit_errors = create_edge_error_matrix(chip), np.array(chip.one_qubit_errors)
    qubits = np.array(tiles)
    errors = np.zeros((len(tiles), len(routed.gates)))
    for index, (name, wires, _) in enumerate(routed.gates):
        if len(wires) == 2:
            gate_count = _NATIVE_GATES_PER_SWAP if name == "swap" else 1 + GATES[name].rotation
            errors[:, index] = gate_count * edge_errors[qubits[:, wires[0]], qubits[:, wires[1]]]
        elif name != "rz":  # RZ is virtual, and any other rotation takes two SX gates
            errors[:, index] = (1 + GATES[name].rotation) * one_qubit_errors[qubits[:, wires[0]]]
    return _ATTENUATION_PER_ERROR * errors @ routed.is_in_cone, errors.sum(axis=1)


def _rewire_gate(gate: IndexedGate, wires: dict[int, int]) -> IndexedGate:
    return gate._replace(wires=tuple(wires[wire] for wire in gate.wires))


def _route_on_line(gates: list[IndexedGate], qubit_count: int) -> tuple[list[IndexedGate], list[int]]:
    """Return the gates with swaps, and the wire on which each qubit ends."""
    from qiskit.transpiler import CouplingMap
    from qiskit.transpiler.passes import BarrierBeforeFinalMeasurements, SabreLayout

    from aqml_server.broker.qiskit_circuits import build_circuit, find_measured_qubits

    line = CouplingMap.from_line(qubit_count)
    route = SabreLayout(line, seed=0, swap_trials=_SABRE_TRIALS, layout_trials=_SABRE_TRIALS)
    # Without the barrier, a qubit can be swapped after its measurement.
    circuit = route(BarrierBeforeFinalMeasurements()(build_circuit(gates, range(qubit_count))))
    routed_gates = [
        IndexedGate(
            instruction.name,
            tuple(circuit.find_bit(qubit).index for qubit in instruction.qubits),
            instruction.params[0].index if instruction.params else None,
        )
        for instruction in circuit.data
        if instruction.name not in ("measure", "barrier")
    ]
    return routed_gates, find_measured_qubits(circuit)


def _trace_error_cones(gates: list[IndexedGate], measured_wires: list[int]) -> Mask:
    """Follow the qubits through the swaps. A swap is traced as a CZ, which touches both but moves neither."""
    qubits = {wire: qubit for qubit, wire in enumerate(measured_wires)}
    logical_gates = []
    for name, wires, _ in reversed(gates):
        logical_gates.append(("cz" if name == "swap" else name, tuple(qubits[wire] for wire in wires)))
        if name == "swap":
            qubits[wires[0]], qubits[wires[1]] = qubits[wires[1]], qubits[wires[0]]
    circuit = parametrise_gates(len(qubits), reversed(logical_gates))
    return unpack_masks(trace_dependencies(circuit, list_z_words(len(qubits))).error_dependents, len(qubits))
