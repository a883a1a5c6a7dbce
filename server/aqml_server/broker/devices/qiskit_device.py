"""What IBM's devices and their snapshots share: transpiling, and reading a calibration."""

import functools
import itertools
import threading
from typing import Any

import numpy as np
import qiskit
import rustworkx
from qiskit_ibm_runtime.utils.validations import validate_isa_circuits

from aqml._utils.arrays import Floats, Mask
from aqml.circuit import MAX_CONE_QUBITS
from aqml.circuit.chips import Chip
from aqml.errors import DeviceError
from aqml.pipeline.cost import SECONDS_PER_SHOT
from aqml_server.broker.devices.base import CompiledCircuit, Device, TilesByTemplate
from aqml_server.broker.qiskit_circuits import build_circuit, find_measured_qubits
from aqml_server.broker.templates import IndexedGate, Template
from aqml_server.broker.tiling.routing import route_template
from aqml_server.simulators.noise import DeviceNoiseProfile

_DEFAULT_REPETITION_DELAY = 250e-6
_BROKEN_EDGE_ERROR = 0.5
# A qubit or edge is an outlier if its error exceeds both this and a multiple of the device's median.
_MIN_OUTLIER_ERROR = 0.05
_OUTLIER_RATIO = 10


class QiskitDevice(Device):
    """One calibration of a backend."""

    def __init__(self, name: str, backend: Any) -> None:
        self.name, self.backend, self.target = name, backend, backend.target
        self.qubit_count = self.target.num_qubits
        self._properties = backend.properties()
        self.calibration = str(self._properties.last_update_date)
        self._repetition_delay = getattr(backend.configuration(), "default_rep_delay", None)
        gate_errors, readout_errors = self._list_qubit_errors()
        self.chip = Chip.from_calibration(name, readout_errors, gate_errors, self._list_all_edge_errors())
        self._create_compile_cache()

    def __getstate__(self) -> dict[str, Any]:
        """A copy can compile but not submit: `backend` holds the API key, which stays in this process."""
        excluded_names = ("backend", "_compile", "_compile_tiles", "_transpile_lock")
        return {name: value for name, value in vars(self).items() if name not in excluded_names}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._create_compile_cache()

    def _create_compile_cache(self) -> None:
        self._compile = functools.lru_cache(maxsize=256)(self._transpile_template)
        self._compile_tiles = functools.lru_cache(maxsize=16)(self._transpile_tiles)
        self._transpile_lock = threading.Lock()

    def compile(self, template: Template) -> CompiledCircuit:
        with self._transpile_lock:
            return self._compile(template)

    def compile_tiles(self, chip: Chip, tiles: TilesByTemplate) -> CompiledCircuit:
        with self._transpile_lock:
            return self._compile_tiles(chip, tiles)

    def _transpile_template(self, template: Template) -> CompiledCircuit:
        if template.n_qubits > self.target.num_qubits:
            raise DeviceError(
                f"The circuit has {template.n_qubits} qubits, but {self.name} has {self.target.num_qubits}."
            )
        circuit = build_circuit(template.list_indexed_gates(), range(template.n_qubits))
        # Without a layout, Qiskit moves the circuit to the qubits with the least error.
        return self._transpile(template, circuit, initial_layout=self._select_layout(template))

    def _transpile_tiles(self, chip: Chip, tiles: TilesByTemplate) -> CompiledCircuit:
        gates: list[IndexedGate] = []
        measured_wires: list[int] = []
        joint_qubits: list[tuple[int, ...]] = []
        layout: list[int] = []
        angle_count = 0
        for template, tile in ((template, tile) for template, group in tiles for tile in group):
            routed, offset = route_template(chip, template), len(layout)
            gates += [
                IndexedGate(name, tuple(offset + w for w in wires), None if i is None else angle_count + i)
                for name, wires, i in routed.gates
            ]
            measured_wires += [offset + wire for wire in routed.measured_wires]
            groups = template.split_qubits(list(range(template.n_qubits)))
            joint_qubits += [tuple(offset + qubit for qubit in group) for group in groups]
            layout += tile
            angle_count += sum(gate.angle_index is not None for gate in routed.gates)
        return self._transpile(
            Template(len(layout), (), tuple(joint_qubits)),
            build_circuit(gates, measured_wires),
            initial_layout=layout,
            routing_method="none",
        )

    def _transpile(self, template: Template, circuit: Any, **options: Any) -> CompiledCircuit:
        native = qiskit.transpile(
            circuit, target=self.target, optimization_level=2, seed_transpiler=0, **options
        )
        validate_isa_circuits([native], self.target)
        readout_error_rates = np.array(list(map(self._get_readout_error_rates, find_measured_qubits(native))))
        duration = native.estimate_duration(self.target)
        return CompiledCircuit(
            template, native, readout_error_rates, estimate_seconds_per_shot(self._repetition_delay, duration)
        )

    def _select_layout(self, template: Template) -> list[int] | None:
        """Return the profile's qubit order for a wide circuit that needs no routing in it.

        Qiskit's layout search is bounded, and can miss the one embedding of a graph as large as the device.
        """
        if template.n_qubits <= MAX_CONE_QUBITS:
            return None
        edges, layout = self._list_edge_errors(), list(self._qubit_order)[: template.n_qubits]
        pairs = (wires for _, wires in template.gates if len(wires) == 2)
        return layout if all((layout[first], layout[second]) in edges for first, second in pairs) else None

    def _get_readout_error_rates(self, qubit: int) -> tuple[float, float]:
        properties = self._properties.qubit_property(qubit)
        default = properties.get("readout_error", (0.0,))
        return properties.get("prob_meas1_prep0", default)[0], properties.get("prob_meas0_prep1", default)[0]

    def get_noise_profile(self) -> DeviceNoiseProfile:
        qubits, graph = list(self._qubit_order), rustworkx.PyGraph(multigraph=False)
        graph.add_nodes_from(range(self.target.num_qubits))
        graph.add_edges_from_no_data(list(self._list_edge_errors()))
        distances = rustworkx.graph_distance_matrix(graph, null_value=len(qubits))[np.ix_(qubits, qubits)]
        np.fill_diagonal(distances, 0)
        gate_errors, readout_errors = self._list_qubit_errors()
        return DeviceNoiseProfile(
            self.name,
            distances.astype(np.int64),
            gate_errors[qubits],
            np.array(list(self._qubit_order.values())),
            readout_errors[qubits],
            estimate_seconds_per_shot(self._repetition_delay),
            chip=self.chip,
        )

    @functools.cached_property
    def _qubit_order(self) -> dict[int, float]:
        """Every physical qubit, with the error of the edge that joins it to an earlier one.

        Connected groups come first, the largest first. Outliers come last, in order of their error.
        """
        edges, (gate_errors, readout_errors) = self._list_edge_errors(), self._list_qubit_errors()
        is_outlier = _find_outliers(gate_errors) | _find_outliers(readout_errors)
        neighbours: dict[int, dict[int, float]] = {q: {} for q in np.flatnonzero(~is_outlier).tolist()}
        for (first, second), error in edges.items():
            if first in neighbours and second in neighbours:
                neighbours[first][second] = error

        def compute_rank(traversal: dict[int, float]) -> tuple[int, float]:
            # The first qubits weigh most, as every circuit uses them.
            errors = (error + readout_errors[qubit] / 2 for qubit, error in traversal.items())
            return -len(traversal), sum(error / (index + 2) for index, error in enumerate(errors))

        default_error = float(np.median(list(edges.values()) or [0.0]))
        order: dict[int, float] = {}
        traversals = (_traverse_depth_first(start, neighbours, readout_errors) for start in neighbours)
        for traversal in sorted(traversals, key=compute_rank):
            if (start := next(iter(traversal))) not in order:
                order |= traversal | {start: default_error}
        for qubit in np.argsort(gate_errors + readout_errors).tolist():
            order.setdefault(qubit, default_error)
        return order

    def _list_qubit_errors(self) -> tuple[Floats, Floats]:
        """Return each physical qubit's one-qubit gate error and mean readout error."""
        qubits, sx_properties = range(self.target.num_qubits), self.target.get("sx", {})
        return (
            np.array([getattr(sx_properties.get((qubit,)), "error", None) or 0.0 for qubit in qubits]),
            np.array([self._get_readout_error_rates(qubit) for qubit in qubits]).mean(axis=1),
        )

    def _list_all_edge_errors(self) -> dict[tuple[int, int], float]:
        """Return the two-qubit gate error of each edge, with its lower qubit first."""
        return {
            (min(qubits), max(qubits)): getattr(properties, "error", None) or 0.0
            for name in sorted({"cx", "cz", "ecr"} & set(self.target.operation_names))
            for qubits, properties in self.target[name].items()
        }

    def _list_edge_errors(self) -> dict[tuple[int, int], float]:
        """Return the two-qubit gate error of each usable edge, in both directions."""
        errors: dict[tuple[int, int], float] = {}
        for (first, second), error in self._list_all_edge_errors().items():
            if error < _BROKEN_EDGE_ERROR:
                errors[first, second] = errors[second, first] = error
        is_outlier = _find_outliers(np.array(list(errors.values()))) if errors else ()
        return dict(itertools.compress(errors.items(), np.logical_not(is_outlier)))


def _find_outliers(errors: Floats) -> Mask:
    return errors > max(_MIN_OUTLIER_ERROR, _OUTLIER_RATIO * float(np.median(errors)))


def _traverse_depth_first(
    start: int, neighbours: dict[int, dict[int, float]], readout_errors: Floats
) -> dict[int, float]:
    """Return the qubits connected to `start`, each with the error of its edge. The best edge is taken first."""
    visited, stack = {start: 0.0}, [start]
    while stack:
        unvisited = {qubit: error for qubit, error in neighbours[stack[-1]].items() if qubit not in visited}
        if unvisited:
            stack.append(min(unvisited, key=lambda qubit: unvisited[qubit] + readout_errors[qubit] / 2))
            visited[stack[-1]] = unvisited[stack[-1]]
        else:
            stack.pop()
    return visited


def estimate_seconds_per_shot(repetition_delay: float | None, circuit_duration: float = 0.0) -> float:
    """Arguments are in seconds. A circuit counts for at least the duration in IBM's quick formula."""
    return (repetition_delay or _DEFAULT_REPETITION_DELAY) + max(
        circuit_duration, SECONDS_PER_SHOT - _DEFAULT_REPETITION_DELAY
    )


def select_parameter_values(native: Any, angles: Floats) -> Floats:
    """The angles in the order of the circuit's parameters. The transpiler may have dropped some."""
    return angles[:, [parameter.index for parameter in native.parameters]]
