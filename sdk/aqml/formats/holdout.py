"""What a model file holds to recognise its search's test rows in a later table. No row can be read from it."""

from typing import Literal

import msgspec
import numpy as np
import pandas as pd

from aqml._utils.arrays import Mask
from aqml.errors import DataError
from aqml.formats.oblivious_set import ObliviousSet
from aqml.tables.dataset import Dataset
from aqml.tables.row_keys import Keys, hash_rows, mix_keys, number_duplicates

# Its size, time and memory are linear in the rows, and every search builds one.
MAX_INDEXED_ROWS = 2_000_000

# Rows are identified by their group; by their features; or, if equal features are on both sides of the split,
# by features, target and occurrence.
type KeyKind = Literal["group", "features", "occurrence"]


class HoldoutIndex(msgspec.Struct, frozen=True, eq=False):
    """Each checksum is 32 bits for a whole set of rows, in any order."""

    table_checksum: int
    training_checksum: int  # of the rows that are not test rows
    key_kind: KeyKind = "features"
    # Marks the test rows. It is None if they are all rows from `first_test_row` on, as for a table in time order.
    test_keys: ObliviousSet | None = None
    first_test_row: int = 0

    @classmethod
    def from_split(cls, dataset: Dataset, is_test: Mask, is_time_ordered: bool) -> HoldoutIndex:
        first_row, end = int(is_test.argmax()), dataset.trainable_row_count
        row_keys = _hash_content(dataset)
        table_checksum = _compute_checksum(row_keys)
        if is_time_ordered and not dataset.test_row_count and is_test[first_row:end].all():
            return cls(table_checksum, _compute_checksum(row_keys[:first_row]), first_test_row=first_row)
        kinds: list[KeyKind] = ["group", "features", "occurrence"]
        for kind in kinds[dataset.group_keys is None :]:
            key_indices, keys = pd.factorize(_compute_keys(dataset, kind))
            is_test_key = np.bincount(key_indices, is_test) > 0
            if np.array_equal(is_test_key[key_indices], is_test):
                break
        test_keys = ObliviousSet.from_keys(np.asarray(keys), is_test_key)
        return cls(table_checksum, _compute_checksum(row_keys[~is_test]), kind, test_keys)

    def has_same_rows(self, dataset: Dataset) -> bool:
        return _compute_checksum(_hash_content(dataset)) == self.table_checksum

    def find_test_rows(self, dataset: Dataset) -> Mask:
        """`dataset` is in the earlier schema. Its earlier rows keep their side, and new ones are divided alike."""
        row_keys, rows = _hash_content(dataset), np.arange(len(dataset.values))
        if self.test_keys is None:
            if _compute_checksum(row_keys[: self.first_test_row]) != self.training_checksum:
                raise DataError(
                    f"The earlier search was in time order, so X must start with its {self.first_test_row:,} "
                    "training rows, unchanged. New rows go at the end."
                )
            return (rows >= self.first_test_row) & (rows < dataset.trainable_row_count)
        is_test = self.test_keys.find_marked(_compute_keys(dataset, self.key_kind))
        has_same_rows = _compute_checksum(row_keys) == self.table_checksum
        if has_same_rows and _compute_checksum(row_keys[~is_test]) != self.training_checksum:
            subject = (
                "`groups` must have the labels"
                if self.key_kind == "group"
                else "X must have the exact values"
            )
            raise DataError(f"{subject} that it had in the earlier search, which identify its test rows.")
        return is_test


def _hash_content(dataset: Dataset) -> Keys:
    return hash_rows(dataset.values, dataset.target)


def _compute_keys(dataset: Dataset, kind: KeyKind) -> Keys:
    if kind == "features":
        return hash_rows(dataset.values)
    if kind == "occurrence":
        return number_duplicates(hash_rows(dataset.values, dataset.target, rounds=False))
    if dataset.group_keys is None:
        raise DataError("The earlier search had `groups`, which identify its test rows. Pass them again.")
    return dataset.group_keys[dataset.groups]


def _compute_checksum(keys: Keys) -> int:
    return int(mix_keys(keys).sum() >> np.uint64(32))
