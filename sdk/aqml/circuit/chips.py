"""The qubits, couplings and error rates of a chip, as far as tiling needs them."""

import functools
import itertools
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from aqml._utils.arrays import Floats
from aqml.circuit.coupling import Edges

# A qubit or edge is unusable if its error exceeds both its limit and this multiple of the chip's median.
_MEDIAN_RATIO = 2
_MAX_READOUT_ERROR, _MAX_ONE_QUBIT_ERROR, _MAX_TWO_QUBIT_ERROR = 0.05, 0.005, 0.01
# IBM reports an error of 1 for a broken gate, and the median may be one of those.
_BROKEN_ERROR = 0.25

DEFAULT_REFERENCE_CHIP = "heron"


class Chip(NamedTuple):
    """Indices are physical. An error of infinity marks a qubit or an edge that no tile may use."""

    name: str
    readout_errors: tuple[float, ...]
    one_qubit_errors: tuple[float, ...]
    edges: Edges  # all of them, each with its lower qubit first
    edge_errors: tuple[float, ...]

    @classmethod
    def from_calibration(
        cls,
        name: str,
        readout_errors: Floats,
        one_qubit_errors: Floats,
        edge_errors: Mapping[tuple[int, int], float],
    ) -> Chip:
        edges = tuple(sorted(edge_errors))
        one_qubit = _mark_unusable(one_qubit_errors, _MAX_ONE_QUBIT_ERROR)
        two_qubit = _mark_unusable(np.array([edge_errors[edge] for edge in edges]), _MAX_TWO_QUBIT_ERROR)
        chip = cls(name, _mark_unusable(readout_errors, _MAX_READOUT_ERROR), one_qubit, edges, two_qubit)
        return chip.exclude_qubits(np.flatnonzero(np.isinf(one_qubit)).tolist())

    def exclude_qubits(self, qubits: Collection[int]) -> Chip:
        errors = (np.inf if qubit in qubits else error for qubit, error in enumerate(self.readout_errors))
        return self._replace(readout_errors=tuple(errors))


@functools.cache
def get_reference_chip(name: str = DEFAULT_REFERENCE_CHIP) -> Chip:
    """Return an idealised chip with typical error rates, on which every tenth qubit is unusable."""
    edges = tuple(sorted(_REFERENCE_LATTICES[name]()))
    qubit_count = 1 + max(map(max, edges))
    chip = Chip(name, (0.01,) * qubit_count, (3e-4,) * qubit_count, edges, (0.003,) * len(edges))
    return chip.exclude_qubits(range(0, qubit_count, 10))


def _list_heavy_hex_edges() -> list[tuple[int, int]]:
    """IBM Heron: 8 lines of 16 qubits, with 4 bridge qubits between neighbouring lines."""
    edges = [edge for line in range(8) for edge in itertools.pairwise(range(20 * line, 20 * line + 16))]
    for line, index in itertools.product(range(7), range(4)):
        bridge, upper = 20 * line + 16 + index, 20 * line + 4 * index + (1 if line % 2 else 3)
        edges += [(upper, bridge), (bridge, upper + 20)]
    return edges


def _list_square_edges() -> list[tuple[int, int]]:
    """IBM Nighthawk: 12 lines of 10 qubits."""
    return [*((q, q + 1) for q in range(120) if q % 10 < 9), *((q, q + 10) for q in range(110))]


_REFERENCE_LATTICES = {"heron": _list_heavy_hex_edges, "nighthawk": _list_square_edges}


def _mark_unusable(errors: Floats, max_error: float) -> tuple[float, ...]:
    limit = max(max_error, _MEDIAN_RATIO * float(np.median(errors))) if len(errors) else max_error
    return tuple(np.where(errors > min(limit, _BROKEN_ERROR), np.inf, errors).tolist())
