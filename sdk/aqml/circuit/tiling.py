"""Tiling: how many copies of a circuit run side by side on a chip, and how many circuits that executes.

The broker lays out its jobs with these functions, and the cost model prices candidates with them.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from aqml.circuit.chips import Chip
from aqml.circuit.circuit import Circuit
from aqml.circuit.placement import Footprint, Sites, create_edge_error_matrix, find_footprint, find_sites

# The physical qubits of one copy, in the order of its footprint's components and of their qubits.
type Tile = tuple[int, ...]

# Check circuits per data circuit in a large job, whose checks can thus detect smaller deviations.
CHECK_FRACTION = 0.02
_MIN_CHECK_SHOTS = 256
_MIN_CHECK_CIRCUITS = 2
# These bound the time to route and to transpile.
_MAX_COPY_GATES, _MAX_TILED_GATES = 2000, 20_000
# Of 16-bit outcomes: an eighth of a job's result, so that the check circuits never fill one.
_MAX_TILED_WORDS = 1_250_000


@functools.lru_cache(maxsize=256)
def count_copies(chip: Chip, circuit: Circuit, is_overlap: bool = False, shots: int = 1) -> int:
    """Return how many rows or bases of `circuit` one executed circuit holds, which is at least 1.

    `shots` lowers the count only above about 9,000.
    """
    gates = [(gate.name, gate.wires) for gate in circuit.gates] * (1 + is_overlap)
    max_count = int(1 / compute_copy_load(circuit.n_qubits, len(gates), shots))
    return max(1, min(max_count, len(place_copies(chip, find_footprint(circuit.n_qubits, gates)))))


def compute_copy_load(qubit_count: int, gate_count: int, shots: int) -> float:
    """Return the fraction of an executed circuit's size limits that one copy takes. Above 1, it is not tiled."""
    word_count = shots * math.ceil(qubit_count / 16)
    return max(
        gate_count / _MAX_TILED_GATES, word_count / _MAX_TILED_WORDS, 2.0 * (gate_count > _MAX_COPY_GATES)
    )


def count_executed_circuits(circuit_count: int, copy_count: int, shots: int) -> int:
    """Return the circuits, with the checks, that one job executes for `circuit_count` rows × bases.

    A job that tiling would not shorten runs untiled.
    """
    data_count = math.ceil(circuit_count / copy_count)
    return min(circuit_count, data_count + count_check_circuits(data_count, shots))


def count_check_circuits(data_circuit_count: int, shots: int) -> int:
    return max(
        _MIN_CHECK_CIRCUITS,
        math.ceil(_MIN_CHECK_SHOTS / shots),
        math.ceil(CHECK_FRACTION * data_circuit_count),
    )


@functools.lru_cache(maxsize=256)
def place_copies(chip: Chip, footprint: Footprint) -> tuple[Tile, ...]:
    """Return as many disjoint tiles as a greedy packing finds, in order of increasing error."""
    allocator, sites = _Allocator(chip), _list_sites(chip, footprint)
    tiles = []
    while tile := allocator.allocate_tile(sites):
        tiles.append(tile)
    return _sort_tiles(chip, sites, tiles)


@functools.lru_cache(maxsize=256)
def place_best_copy(chip: Chip, footprint: Footprint) -> Tile | None:
    return _Allocator(chip).allocate_tile(_list_sites(chip, footprint), minimise_error=True)


def place_mixed_copies(
    chip: Chip, footprints: Sequence[Footprint], circuit_counts: Sequence[int], loads: Sequence[float]
) -> list[tuple[Tile, ...]]:
    """Return tiles for each footprint, in proportion to `circuit_counts`. If they do not fit, some get none."""
    allocator, all_sites = _Allocator(chip), [_list_sites(chip, footprint) for footprint in footprints]
    tiles: list[list[Tile]] = [[] for _ in footprints]

    def get_priority(index: int) -> tuple[float, int]:
        rows_per_tile = circuit_counts[index] / len(tiles[index]) if tiles[index] else math.inf
        return rows_per_tile, len(footprints[index][0].qubits)

    total_load = 0.0
    while get_priority(index := max(range(len(tiles)), key=get_priority))[0] > 1:
        total_load += loads[index]
        if total_load > 1 or not (tile := allocator.allocate_tile(all_sites[index])):
            break
        tiles[index].append(tile)
    return [_sort_tiles(chip, sites, group) for sites, group in zip(all_sites, tiles, strict=True)]


class _Allocator:
    """Keeps an idle buffer qubit between an entangled component and every other component."""

    def __init__(self, chip: Chip) -> None:
        self._occupied, self._reserved = np.zeros((2, len(chip.readout_errors)), dtype=np.float32)

    def allocate_tile(self, components: Sequence[Sites], minimise_error: bool = False) -> Tile | None:
        """After a result of None, the allocator is in an undefined state."""
        qubits: list[int] = []
        for sites in components:
            is_free = sites.occupied @ self._reserved + sites.reserved @ self._occupied == 0
            if not len(free := np.flatnonzero(is_free)):
                return None
            index = free[0]
            if sites.edges and not minimise_error:  # take the site that excludes the fewest others
                index = free[np.argmin(sites.reserved[free] @ sites.occupied[free].sum(axis=0))]
            self._occupied += sites.occupied[index]
            self._reserved += sites.reserved[index]
            qubits += sites.qubits[index].tolist()
        return tuple(qubits)


def _list_sites(chip: Chip, footprint: Footprint) -> list[Sites]:
    return [find_sites(chip, component) for component in footprint]


def _sort_tiles(chip: Chip, components: Sequence[Sites], tiles: Sequence[Tile]) -> tuple[Tile, ...]:
    edge_errors, readout_errors = create_edge_error_matrix(chip), np.array(chip.readout_errors)
    is_entangled = any(sites.edges for sites in components)

    def compute_error(tile: Tile) -> float:
        pairs = edge_errors[np.ix_(tile, tile)]
        return float(readout_errors[list(tile)].sum() + is_entangled * pairs[np.isfinite(pairs)].sum())

    return tuple(sorted(tiles, key=compute_error))
