"""Packs the circuits that have still to be run into as few device jobs as IBM's limits allow."""

import math
from collections.abc import Container, Iterable
from dataclasses import dataclass, field

import numpy as np

from aqml._utils.arrays import Floats
from aqml.circuit.chips import Chip
from aqml.formats.execution import Usage
from aqml.pipeline.cost import MAX_SHOTS_PER_JOB, SECONDS_PER_JOB
from aqml_server.broker.devices.base import CompiledCircuit, Device
from aqml_server.broker.templates import BoundCircuitBatch, Template, count_words
from aqml_server.broker.tiling.layout import Layout, plan_layouts
from aqml_server.broker.tiling.manifests import PubManifest

# Work is admitted only if this multiple of its estimate fits.
RESERVATION_MARGIN = 1.2
# IBM's upper limit on `max_execution_time`.
MAX_JOB_SECONDS = 3 * 3600
# Allows for a cap of three times the estimate.
_MAX_ESTIMATED_SECONDS_PER_JOB = MAX_JOB_SECONDS / 3
# At 8 bytes each, and encoded, well inside IBM's 300 MB.
_MAX_ANGLES_PER_JOB = 15_000_000


@dataclass(frozen=True)
class Pub:
    compiled: CompiledCircuit
    angles: Floats  # one row for each executed circuit
    manifest: PubManifest
    load: float  # the fraction of a job that it fills


@dataclass
class JobPayload:
    """The payload of one device job."""

    shots: int
    pubs: list[Pub] = field(default_factory=list)

    @property
    def load(self) -> float:
        return sum(pub.load for pub in self.pubs)

    @property
    def usage(self) -> Usage:
        seconds = sum(len(pub.angles) * self.shots * pub.compiled.seconds_per_shot for pub in self.pubs)
        return Usage(1, sum(len(pub.angles) for pub in self.pubs), SECONDS_PER_JOB + seconds)


def sum_usage(payloads: Iterable[JobPayload]) -> Usage:
    return sum((payload.usage for payload in payloads), Usage())


def compute_reservation_seconds(estimate: float) -> int:
    """In whole seconds, as IBM caps a job's time in those."""
    return math.ceil(RESERVATION_MARGIN * estimate)


def pack_jobs(
    batches: Iterable[BoundCircuitBatch],
    excluded_keys: Container[str],
    device: Device,
    shots: int,
    chip: Chip | None = None,
) -> list[JobPayload]:
    """With `chip`, which is the device's less any excluded qubits, tile where that saves circuits."""
    payloads: list[JobPayload] = []
    batches = list(batches)
    tiled_keys: set[str] = set()
    if chip and device.chip:
        shared_batches = _merge_batches((batch.shared or batch for batch in batches), excluded_keys)
        # Keys are hashes, so their order is independent of the rows' order and labels.
        shuffled = [batch.select_rows(np.argsort(batch.keys)) for batch in shared_batches]
        for layout in plan_layouts(chip, device.chip, shuffled, shots):
            _pack_layout(payloads, layout, device)
            tiled_keys.update(key for group in layout.groups for key in group.batch.keys)
    for batch in _merge_batches(batches, excluded_keys, tiled_keys):
        _pack_batch(payloads, batch, device, shots)
    return payloads


def _merge_batches(
    batches: Iterable[BoundCircuitBatch], excluded_keys: Container[str], tiled_keys: Container[str] = ()
) -> list[BoundCircuitBatch]:
    """Return one batch for each template. Each key occurs once."""
    rows_by_template: dict[Template, dict[str, Floats]] = {}
    seen_keys: set[str] = set()
    for batch in batches:
        rows = rows_by_template.setdefault(batch.template, {})
        for key, angles in zip(batch.keys, batch.angles, strict=True):
            if not (key in excluded_keys or key in tiled_keys or key in seen_keys):
                rows[key] = angles
                seen_keys.add(key)
    return [
        BoundCircuitBatch(template, np.array(list(rows.values())), list(rows))
        for template, rows in rows_by_template.items()
        if rows
    ]


def _pack_batch(payloads: list[JobPayload], batch: BoundCircuitBatch, device: Device, shots: int) -> None:
    compiled = device.compile(batch.template)
    load = _compute_circuit_load(compiled, count_words(batch.template.n_qubits), batch.angles.shape[1], shots)
    start = 0
    while start < len(batch.keys):
        rows = slice(start, start + _open_payload(payloads, load, 1, shots))
        manifest = PubManifest(batch.keys[rows], compiled.readout_error_rates.tolist())
        payloads[-1].pubs.append(Pub(compiled, batch.angles[rows], manifest, load * len(manifest.keys)))
        start = rows.stop


def _pack_layout(payloads: list[JobPayload], layout: Layout, device: Device) -> None:
    """Each job has its own check circuits."""
    groups, shots, total_count = layout.groups, layout.shots, layout.data_circuit_count
    compiled = device.compile_tiles(layout.chip, tuple((batch.template, tiles) for batch, tiles in groups))
    word_count = sum(len(tiles) * count_words(batch.template.n_qubits) for batch, tiles in groups)
    angle_count = sum(len(tiles) * batch.angles.shape[1] for batch, tiles in groups)
    load = _compute_circuit_load(compiled, word_count, angle_count, shots)
    start = 0
    while start < total_count:
        capacity = _open_payload(payloads, load, 1 + layout.count_checks(1), shots)
        stop = min(total_count, start + max(1, capacity - layout.count_checks(capacity)))
        angles, keys, tiling = layout.bind_circuits(start, stop)
        manifest = PubManifest(keys, compiled.readout_error_rates.tolist(), tiling)
        payloads[-1].pubs.append(Pub(compiled, angles, manifest, load * len(angles)))
        start = stop


def _open_payload(payloads: list[JobPayload], circuit_load: float, min_count: int, shots: int) -> int:
    """Return how many circuits fit in the last payload. A new one is appended if `min_count` do not."""

    def count_free_circuits() -> int:
        return int((1 - payloads[-1].load) / circuit_load + 1e-6)

    if not payloads or count_free_circuits() < min_count:
        payloads.append(JobPayload(shots))
    return max(min_count, count_free_circuits())


def _compute_circuit_load(compiled: CompiledCircuit, word_count: int, angle_count: int, shots: int) -> float:
    # A circuit cannot be split, so one that exceeds the time target gets a job to itself.
    time_load = min(1.0, shots * compiled.seconds_per_shot / _MAX_ESTIMATED_SECONDS_PER_JOB)
    # Counting words keeps the size of a result, which the server decodes, the same at any width.
    word_load = min(1.0, shots * word_count / MAX_SHOTS_PER_JOB)
    return max(word_load, angle_count / _MAX_ANGLES_PER_JOB, time_load)
