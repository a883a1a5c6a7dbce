"""From experiments to parametrised circuits with rows of angles, and from their bit strings back to values."""

import copy
import functools
import hashlib
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aqml._utils.arrays import Floats, Integers, split_rows
from aqml.circuit import GATES, Circuit, group_by_basis
from aqml.circuit.experiments import Experiment
from aqml.circuit.light_cones import find_components
from aqml.circuit.observables import create_basis_change
from aqml.circuit.placement import Footprint, find_footprint
from aqml.errors import LimitError
from aqml.formats.execution import ExecutionRequest
from aqml_server.store.measurements import ShotResult

# A shot is stored in words of this many qubits, and counts towards the shot limits once per word.
WORD_BITS = 16
_MAX_SHOTS_PER_REQUEST = 100_000_000
_MAX_CIRCUITS_PER_REQUEST = 1_000_000
_MAX_ANGLES_PER_REQUEST = 50_000_000
# Up to this width, a simulated device samples all qubits jointly.
_MAX_UNSPLIT_QUBITS = 6

# Rows × (shots × words). Qubit q is bit q % 16 of word q // 16 of a shot.
type Outcomes = NDArray[np.uint16]


class IndexedGate(NamedTuple):
    name: str  # of the gate table, or "swap"
    wires: tuple[int, ...]
    angle_index: int | None  # the column of a rotation's angle


class Template(NamedTuple):
    """Gates in which every rotation has a parameter of its own. Every qubit is measured at the end.

    With `joint_qubits`, no observable spans two of those groups, and no other qubit is read, so a
    simulated device may sample each group from its own light cone.
    """

    n_qubits: int
    gates: tuple[tuple[str, tuple[int, ...]], ...]
    joint_qubits: tuple[tuple[int, ...], ...] | None = None
    is_overlap: bool = False

    def list_indexed_gates(self) -> list[IndexedGate]:
        indices = itertools.count()
        return [
            IndexedGate(name, wires, next(indices) if GATES[name].rotation else None)
            for name, wires in self.gates
        ]

    def find_footprint(self) -> Footprint:
        return _find_cached_footprint(self.n_qubits, self.gates)

    def split_qubits(self, qubits: list[int]) -> list[list[int]]:
        """Return the smallest groups of `qubits` that must be sampled jointly."""
        if self.joint_qubits is None:
            return [qubits]
        members = set(qubits)
        groups = ([qubit for qubit in group if qubit in members] for group in self.joint_qubits)
        return [group for group in groups if group]


@dataclass(frozen=True)
class BoundCircuitBatch:
    """One template, with a row of angles and a cache key for each bound circuit."""

    template: Template
    angles: Floats
    keys: list[str]
    # The same circuits with a template that the experiment's other bases share, so that they can share tiles.
    shared: BoundCircuitBatch | None = None

    def select_rows(self, rows: Integers) -> BoundCircuitBatch:
        return BoundCircuitBatch(self.template, self.angles[rows], [self.keys[row] for row in rows])


_find_cached_footprint = functools.lru_cache(maxsize=1024)(find_footprint)


def count_words(qubit_count: int) -> int:
    return -(-qubit_count // WORD_BITS)


def check_request_size(request: ExecutionRequest) -> tuple[int, int]:
    """Return the request's circuit count and an upper bound on its angle count."""
    circuit_count = word_count = angle_count = 0
    for experiment in request.experiments:
        circuit, count = experiment.circuit, experiment.n_circuits
        circuit_count += count
        word_count += count * request.shots * count_words(circuit.n_qubits)
        angle_count += count * 2 * (len(circuit.gates) + len(experiment.observables))
    if (
        circuit_count > _MAX_CIRCUITS_PER_REQUEST
        or word_count > _MAX_SHOTS_PER_REQUEST
        or angle_count > _MAX_ANGLES_PER_REQUEST
    ):
        raise LimitError(
            f"{circuit_count:,} circuits at {request.shots:,} shots are too many for one call. The limits are "
            f"{_MAX_CIRCUITS_PER_REQUEST:,} circuits, {_MAX_SHOTS_PER_REQUEST:,} shots (counted once per "
            f"{WORD_BITS} qubits) and {_MAX_ANGLES_PER_REQUEST:,} angles."
        )
    return circuit_count, angle_count


def lower_experiment(experiment: Experiment, context: str, is_simulated: bool) -> list[BoundCircuitBatch]:
    """`context` is part of each cache key. It names the user, the device and the shot count."""
    circuit, weights = experiment.circuit, experiment.weights
    if experiment.stored is None:
        batches = []
        for basis, positions in group_by_basis(experiment.observables).items():
            measured = circuit.with_gates(*create_basis_change(basis))
            template = _create_template(measured)
            if is_simulated and circuit.n_qubits > _MAX_UNSPLIT_QUBITS:
                supports = _list_supports(experiment, positions)
                read_qubits = {qubit for support in supports for qubit in support}
                groups = find_components(circuit.n_qubits, filter(None, supports))
                template = template._replace(
                    joint_qubits=tuple(tuple(g) for g in groups if g[0] in read_qubits)
                )
            batches.append(
                _create_batch(template, measured.compute_angles(experiment.inputs, weights), context)
            )
        return _share_template(batches, circuit) if len(batches) > 1 else batches
    # U(input), then U(stored)†. Every fixed gate of the table is its own inverse.
    rows, columns = _list_pair_indices(experiment)
    forward = circuit.compute_angles(experiment.inputs, weights)
    backward = -circuit.compute_angles(experiment.stored, weights)[:, ::-1]
    gates = _create_template(circuit).gates
    template = Template(circuit.n_qubits, gates + gates[::-1], is_overlap=True)
    return [_create_batch(template, np.hstack([forward[rows], backward[columns]]), context)]


def compute_values(
    experiment: Experiment, batches: Sequence[BoundCircuitBatch], results: Mapping[str, ShotResult]
) -> Floats:
    values = np.ones(experiment.shape)
    if experiment.stored is not None:
        rows, columns = _list_pair_indices(experiment)
        values[rows, columns] = _compute_means(batches[0].keys, results, [None])[:, 0].clip(0, 1)
        return np.where(np.tri(len(values), dtype=bool), values.T, values) if experiment.symmetric else values
    for batch, positions in zip(batches, group_by_basis(experiment.observables).values(), strict=True):
        supports = _list_supports(experiment, positions)
        values[:, positions] = _compute_means(batch.keys, results, supports).clip(-1, 1)
    return values


def _share_template(batches: list[BoundCircuitBatch], circuit: Circuit) -> list[BoundCircuitBatch]:
    """The shared template ends in every basis's rotations. Each basis gives the others an angle of 0."""
    changes = [batch.template.gates[len(circuit.gates) :] for batch in batches]
    rotations = sorted(set(itertools.chain.from_iterable(changes)))
    template = Template(circuit.n_qubits, _create_template(circuit).gates + tuple(rotations))
    if groups := [group for batch in batches for group in batch.template.joint_qubits or ()]:
        read_qubits = set(itertools.chain.from_iterable(groups))
        merged = tuple(tuple(g) for g in find_components(circuit.n_qubits, groups) if g[0] in read_qubits)
        if max(map(len, merged)) > max(map(len, groups)):  # a simulated device might not sample those
            return batches
        template = template._replace(joint_qubits=merged)
    shared_batches = []
    for batch, change in zip(batches, changes, strict=True):
        count = batch.angles.shape[1] - len(change)
        angles = np.zeros((len(batch.keys), count + len(rotations)))
        angles[:, [*range(count), *(count + rotations.index(gate) for gate in change)]] = batch.angles
        shared_batches.append(copy.replace(batch, shared=BoundCircuitBatch(template, angles, batch.keys)))
    return shared_batches


def _list_supports(experiment: Experiment, positions: list[int]) -> list[list[int]]:
    words = (experiment.observables[position] for position in positions)
    return [[qubit for qubit, letter in enumerate(word) if letter != "I"] for word in words]


def _compute_means(
    keys: list[str], results: Mapping[str, ShotResult], supports: Sequence[list[int] | None]
) -> Floats:
    """Return the mean product of Z over each support or, for None, the probability that all qubits are 0.

    Each bit is replaced by the value whose mean is free of that qubit's readout error.
    """
    means = np.empty((len(keys), len(supports)))
    if not keys:
        return means
    outcomes, error_rates = results[keys[0]]
    qubit_count = len(error_rates)
    word_count = count_words(qubit_count)
    for rows in split_rows(len(keys), 8 * len(outcomes), 2 << 20):
        outcomes, error_rates = map(np.array, zip(*(results[key] for key in keys[rows]), strict=True))
        words = outcomes.reshape(len(outcomes), -1, word_count).transpose(2, 0, 1).copy()
        zero_errors, one_errors = error_rates.T[:, :, :, None]
        scales = 1 / (1 - zero_errors - one_errors).clip(0.1)
        offsets, slopes = (1 + zero_errors - one_errors) * scales, -2 * scales
        for index, support in enumerate(supports):
            qubits = range(qubit_count) if support is None else support
            product = np.ones((len(outcomes), 1))
            for qubit in qubits:
                bits = words[qubit // WORD_BITS] >> qubit % WORD_BITS & 1
                # The correction is affine, so for one qubit it can be applied to the mean.
                signs = offsets[qubit] + slopes[qubit] * (bits if len(qubits) > 1 else bits.mean(1)[:, None])
                product = product * ((1 + signs) / 2 if support is None else signs)
            means[rows, index] = product.mean(axis=1)
    return means


def _list_pair_indices(experiment: Experiment) -> tuple[np.ndarray, ...]:
    return (
        np.triu_indices(experiment.shape[0], 1)
        if experiment.symmetric
        else tuple(np.indices(experiment.shape).reshape(2, -1))
    )


def _create_template(circuit: Circuit) -> Template:
    return Template(circuit.n_qubits, tuple((gate.name, gate.wires) for gate in circuit.gates))


def _create_batch(template: Template, angles: Floats, context: str) -> BoundCircuitBatch:
    # Stored measurements are found by this text, so its format must not change.
    description = f"{context} Template(n_qubits={template.n_qubits}, gates={template.gates})"
    if template.joint_qubits is not None:
        description += f" {template.joint_qubits}"
    prefix = hashlib.sha256(description.encode()).digest()
    # Rounded, as the same row can differ in its last bits from one batch to another.
    keys = [hashlib.sha256(prefix + row.tobytes()).hexdigest()[:32] for row in angles.round(9) + 0.0]
    return BoundCircuitBatch(template, angles, keys)
