"""Decides which templates share an executed circuit, on which tiles, and which tile runs each row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from aqml._utils.arrays import Floats
from aqml.circuit.chips import Chip
from aqml.circuit.tiling import (
    Tile,
    compute_copy_load,
    count_check_circuits,
    place_best_copy,
    place_copies,
    place_mixed_copies,
)
from aqml.errors import DeviceError
from aqml_server.broker.templates import BoundCircuitBatch, Template
from aqml_server.broker.tiling.check_rows import create_check_rows
from aqml_server.broker.tiling.manifests import TileGroupManifest, TilingManifest
from aqml_server.broker.tiling.routing import estimate_decay_rates, route_template


class TileGroup(NamedTuple):
    """Row i of `batch` runs on tile i % len(tiles), in data circuit i // len(tiles)."""

    batch: BoundCircuitBatch
    tiles: tuple[Tile, ...]

    @property
    def data_circuit_count(self) -> int:
        return math.ceil(len(self.batch.keys) / len(self.tiles))


@dataclass(frozen=True)
class Layout:
    """The tiles of one executed circuit, and the rows that they have to run."""

    chip: Chip
    groups: Sequence[TileGroup]
    shots: int

    @property
    def data_circuit_count(self) -> int:
        return max(group.data_circuit_count for group in self.groups)

    def count_checks(self, data_circuit_count: int) -> int:
        is_tiled = sum(len(group.tiles) for group in self.groups) > 1
        return count_check_circuits(data_circuit_count, self.shots) if is_tiled else 0

    def bind_circuits(self, start: int, stop: int) -> tuple[Floats, list[str], TilingManifest]:
        """Return the angles of the check circuits and of data circuits `start` to `stop`, with their keys."""
        check_count = self.count_checks(stop - start)
        tables, keys, manifests = [], [], []
        for batch, tiles in self.groups:
            rows, angle_count = slice(start * len(tiles), stop * len(tiles)), batch.angles.shape[1]
            check_angles, check_values = (table[:check_count] for table in create_check_rows(batch.template))
            # Neighbouring tiles run different check rows, as they do with data.
            indices = (np.arange(check_count)[:, None] + np.arange(len(tiles))).ravel()
            table = np.zeros(((check_count + stop - start) * len(tiles), angle_count))
            filled = np.vstack([check_angles.take(indices, axis=0, mode="wrap"), batch.angles[rows]])
            table[: len(filled)] = filled
            tables.append(table.reshape(check_count + stop - start, len(tiles) * angle_count))
            keys += batch.keys[rows]
            manifests.append(self._describe_group(batch.template, tiles, len(batch.keys[rows]), check_values))
        return np.hstack(tables), keys, TilingManifest(stop - start, check_count, manifests)

    def _describe_group(
        self, template: Template, tiles: Sequence[Tile], row_count: int, check_values: Floats
    ) -> TileGroupManifest:
        routed, footprint = route_template(self.chip, template), template.find_footprint()
        best_tile = place_best_copy(self.chip, footprint) or tiles[0]
        rates, overlap_rates = estimate_decay_rates(self.chip, routed, [best_tile, *tiles])
        corrected_rates = rates
        if template.is_overlap:  # a rate of r on one qubit's Z lowers the all-zero probability by r / 2
            corrected_rates = np.outer(overlap_rates, np.full(template.n_qubits, 2 / template.n_qubits))
        return TileGroupManifest(
            row_count,
            [list(component.qubits) for component in footprint],
            np.array(tiles)[:, routed.measured_wires].tolist(),
            check_values.tolist(),
            rates[1:].tolist(),
            (corrected_rates[1:] - corrected_rates[0]).tolist(),
        )


def plan_layouts(
    chip: Chip, calibrated_chip: Chip, batches: Sequence[BoundCircuitBatch], shots: int
) -> list[Layout]:
    """Return layouts for those of `batches` that tiling shortens. Each batch has a different template.

    `chip` is `calibrated_chip` less the faulty qubits. If there are any, the other batches get a layout of
    one tile, as the transpiler might place them on those qubits.
    """

    def count_circuits(cluster: Sequence[BoundCircuitBatch]) -> float:
        layout = _place_batches(chip, cluster, shots)
        if layout is None:
            return len(cluster[0].keys) if len(cluster) == 1 else math.inf
        return min(_count_rows(cluster), _count_executed_circuits(layout))

    clusters: list[list[BoundCircuitBatch]] = []
    cluster_count = 0.0
    for batch in batches:
        count = count_circuits([batch])
        if clusters and (merged_count := count_circuits([*clusters[-1], batch])) <= cluster_count + count:
            clusters[-1].append(batch)
            cluster_count = merged_count
        else:
            clusters.append([batch])
            cluster_count = count
    layouts = []
    for cluster in clusters:
        layout = _place_batches(chip, cluster, shots)
        if layout and _count_executed_circuits(layout) < _count_rows(cluster):
            layouts.append(layout)
        elif chip != calibrated_chip:
            layouts += [
                Layout(chip, [TileGroup(batch, (_place_single_copy(chip, batch.template),))], shots)
                for batch in cluster
                if _compute_load(batch.template, shots) <= 1
                and place_best_copy(calibrated_chip, batch.template.find_footprint())
            ]
    return layouts


def _place_single_copy(chip: Chip, template: Template) -> Tile:
    if tile := place_best_copy(chip, template.find_footprint()):
        return tile
    raise DeviceError(
        f"So many tiles of {chip.name} failed their check that the remaining qubits do not hold a circuit of "
        f"{template.n_qubits} qubits. tiling=False turns tiling off, and ignores the checks."
    )


def _place_batches(chip: Chip, batches: Sequence[BoundCircuitBatch], shots: int) -> Layout | None:
    footprints = [batch.template.find_footprint() for batch in batches]
    loads = [_compute_load(batch.template, shots) for batch in batches]
    all_tiles = (
        [place_copies(chip, footprints[0])[: int(1 / loads[0])]]
        if len(batches) == 1
        else place_mixed_copies(chip, footprints, [len(batch.keys) for batch in batches], loads)
    )
    if not all(all_tiles):
        return None
    groups = list(map(TileGroup, batches, all_tiles, strict=True))
    circuit_count = max(group.data_circuit_count for group in groups)
    # The worst tiles are dropped as far as that adds no circuit.
    groups = [
        TileGroup(batch, tiles[: math.ceil(len(batch.keys) / circuit_count)]) for batch, tiles in groups
    ]
    return Layout(chip, groups, shots)


def _compute_load(template: Template, shots: int) -> float:
    return compute_copy_load(template.n_qubits, len(template.gates), shots)


def _count_rows(batches: Sequence[BoundCircuitBatch]) -> int:
    return sum(len(batch.keys) for batch in batches)


def _count_executed_circuits(layout: Layout) -> int:
    return layout.data_circuit_count + layout.count_checks(layout.data_circuit_count)
