"""Marks some keys of a set, without revealing which keys are in the set.

It is an oblivious key-value store (Garimella et al. 2021) with the layout of an XOR filter (Graf and Lemire 2020).
A key's value is the XOR of three cells. A marked key has a random value below `threshold`, and an unmarked one a
random value from `threshold` on. As `threshold` is the marked fraction of 256, the values are uniform, and so are
the cells. Any other key therefore reads as marked with the same probability as a key of the set.
"""

import hashlib
import itertools
from typing import Annotated

import msgspec
import numpy as np
from numpy.typing import NDArray

from aqml._utils.arrays import Integers, Mask
from aqml.tables.row_keys import Keys, mix_keys

_CELLS_PER_KEY = 1.3  # peeling succeeds above 1.23
_MIN_SEGMENT_CELLS = 16


class ObliviousSet(msgspec.Struct, frozen=True, eq=False):
    cells: NDArray[np.uint8]  # 3 segments × cells
    salt: Annotated[int, msgspec.Meta(ge=0, le=2**32)]
    threshold: Annotated[int, msgspec.Meta(ge=1, le=255)]

    def __post_init__(self) -> None:
        if self.cells.ndim != 2 or len(self.cells) != 3 or not self.cells.size:
            raise ValueError(f"expected cells of shape (3, n), got {self.cells.shape}")

    @classmethod
    def from_keys(cls, keys: Keys, is_marked: Mask) -> ObliviousSet:
        """`keys` are distinct."""
        # The seed must be unknown to a reader of the file, and the same for the same input.
        rng = np.random.default_rng(int.from_bytes(hashlib.blake2b(keys.tobytes()).digest()))
        threshold = int(np.clip(round(256 * is_marked.mean()), 1, 255))
        values = rng.integers(np.where(is_marked, 0, threshold), np.where(is_marked, threshold, 256))
        segment_size = _MIN_SEGMENT_CELLS + int(_CELLS_PER_KEY * len(keys) / 3)
        for salt in itertools.count():
            cell_indices = _locate_cells(keys, salt, segment_size)
            if rounds := _peel_keys(cell_indices, 3 * segment_size):
                break
        cells = rng.integers(256, size=3 * segment_size, dtype=np.uint8)
        for key_indices, own_cells in reversed(rounds):
            current_values = np.bitwise_xor.reduce(cells[cell_indices[key_indices]], axis=1)
            cells[own_cells] ^= current_values ^ values[key_indices].astype(np.uint8)
        return cls(cells.reshape(3, -1), salt, threshold)

    def find_marked(self, keys: Keys) -> Mask:
        cell_indices = _locate_cells(keys, self.salt, self.cells.shape[1])
        return np.asarray(np.bitwise_xor.reduce(self.cells.ravel()[cell_indices], axis=1) < self.threshold)


def _locate_cells(keys: Keys, salt: int, segment_size: int) -> Integers:
    """Return keys × 3 indices into the flattened cells."""
    offsets = [mix_keys(keys, 3 * salt + segment) % np.uint64(segment_size) for segment in range(3)]
    return np.column_stack(offsets).astype(np.int64) + segment_size * np.arange(3)


def _peel_keys(cell_indices: Integers, cell_count: int) -> list[tuple[Integers, Integers]]:
    """Return rounds of keys, each with a cell that no other key of that or a later round reads. Empty on failure."""
    key_counts = np.bincount(cell_indices.ravel(), minlength=cell_count)
    index_sums = np.zeros(cell_count, dtype=np.int64)  # where one key remains, its index
    np.add.at(index_sums, cell_indices.ravel(), np.arange(len(cell_indices)).repeat(3))
    rounds, own_cells = [], np.flatnonzero(key_counts == 1)
    while len(own_cells):
        key_indices, first = np.unique(index_sums[own_cells], return_index=True)
        rounds.append((key_indices, own_cells[first]))
        changed_cells = cell_indices[key_indices].ravel()
        np.subtract.at(key_counts, changed_cells, 1)
        np.subtract.at(index_sums, changed_cells, key_indices.repeat(3))
        own_cells = changed_cells[key_counts[changed_cells] == 1]
    return [] if key_counts.any() else rounds
