"""Divides the rows: a test set that the search never sees, and validation folds in the rest."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from aqml._utils.arrays import Floats, Integers, Mask
from aqml.errors import DataError

TEST_FOLD_COUNT = 5
MAX_TEST_ROWS = 5000
_ALWAYS_TRAINING = -1
_TIME_BLOCK_COUNT = 10


@dataclass(frozen=True)
class Fold:
    train: Integers
    valid: Integers


@dataclass(frozen=True)
class Splitter:
    """Rows of one group stay together, and each stratum is spread evenly."""

    group_ids: Integers
    strata: Integers
    time_ordered: bool
    seed: int

    def split_test_rows(self, rows: Integers, test_count: int | None = None) -> Fold:
        """Divide `rows`. By default a fifth of them, or about MAX_TEST_ROWS, are test rows."""
        group_count = len(pd.unique(self.group_ids[rows]))
        if group_count < 3:
            raise DataError(
                f"There are {group_count} groups, but training, validation and testing need one each."
            )
        fold_count = max(min(TEST_FOLD_COUNT, group_count), min(group_count, len(rows) // MAX_TEST_ROWS))
        if test_count is not None:
            is_test = self._select_test_groups(rows, test_count)
        elif self.time_ordered:
            is_test = self._assign_blocks(rows, fold_count) == fold_count - 1
        else:
            is_test = self._assign_folds(rows, fold_count, repeat=0) == 0
        return self._validate_folds([Fold(rows[~is_test], rows[is_test])])[0]

    def create_folds(self, rows: Integers, count: int, repeat: int) -> list[Fold]:
        if self.time_ordered:
            fold_indices = self._assign_blocks(rows, count + 1)
            # The latest first: a large table uses only the first few.
            return self._validate_folds(
                [
                    Fold(rows[fold_indices < fold_index], rows[fold_indices == fold_index])
                    for fold_index in range(count, 0, -1)
                ]
            )
        fold_indices = self._assign_folds(rows, count, repeat + 1)
        return self._validate_folds(
            [
                Fold(rows[fold_indices != fold_index], rows[fold_indices == fold_index])
                for fold_index in range(count)
            ]
        )

    def get_error_groups(self, rows: Integers) -> Integers:
        """Equal for rows whose errors may go together: those of one group, or of one time block."""
        if not self.time_ordered:
            return self.group_ids[rows]
        order = np.unique(self.group_ids[rows], return_inverse=True)[1]
        return order * _TIME_BLOCK_COUNT // (order.max() + 1)

    def _validate_folds(self, folds: list[Fold]) -> list[Fold]:
        usable = [fold for fold in folds if len(fold.train) >= 2 and len(fold.valid)]
        if not usable:
            raise DataError(
                "There are too few rows, or too few groups, for a fold with 2 training rows and 1 validation row."
            )
        return usable

    def _select_test_groups(self, rows: Integers, test_count: int) -> Mask:
        """Return the mask of the whole groups whose size is nearest to `test_count`: the latest, or a sample."""
        group_indices = pd.factorize(self.group_ids[rows])[0]
        sizes = np.bincount(group_indices)
        first = np.flatnonzero(
            np.diff(np.maximum.accumulate(group_indices), prepend=-1)
        )  # each group's first row
        order = np.arange(len(first))
        if not self.time_ordered:
            order = shuffle_stratified(order, self.strata[rows[first]], np.random.default_rng([self.seed, 0]))
        # From the end, as the order starts with one group of each stratum. Two groups remain for the folds.
        order = order[:1:-1]
        return np.isin(group_indices, order[: np.abs(sizes[order].cumsum() - test_count).argmin() + 1])

    def _assign_blocks(self, rows: Integers, count: int) -> Integers:
        order = pd.factorize(self.group_ids[rows])[0]
        return order * count // (order.max() + 1)

    def _assign_folds(self, rows: Integers, count: int, repeat: int) -> Integers:
        """Return each row's fold index. Groups are shuffled, sorted by stratum and assigned round-robin."""
        _, first, group_of_row = np.unique(self.group_ids[rows], return_index=True, return_inverse=True)
        strata = self.strata[rows][first]
        shuffled = np.random.default_rng([self.seed, repeat]).permutation(len(first))
        order = shuffled[np.argsort(strata[shuffled], kind="stable")]
        # A class with a single row can be learnt or tested, not both.
        order = order[np.bincount(self.strata[rows])[strata[order]] > 1]
        fold_indices = np.full(len(first), _ALWAYS_TRAINING)
        fold_indices[order] = np.arange(len(order)) % count
        return fold_indices[group_of_row]


def group_duplicate_rows(values: Floats) -> Integers:
    """Return a group id for each row. Duplicates share one, so that no test row is also a training row.

    Where there are only a few distinct rows, as with a handful of categories, new data will repeat
    them too. Each row is then a group of its own. So is each copy of a row that fills over 5% of a table.
    """
    hashes = pd.util.hash_pandas_object(pd.DataFrame(values, copy=False), index=False)
    group_ids, distinct = pd.factorize(hashes)
    is_frequent = np.bincount(group_ids)[group_ids] > max(20, len(values) / 20)
    group_ids[is_frequent] = len(distinct) + np.arange(is_frequent.sum())
    group_ids = pd.factorize(group_ids)[0]
    return (
        group_ids
        if len(distinct) >= max(30, len(values) / 20) or len(distinct) > len(values) / 3
        else np.arange(len(values))
    )


def shuffle_stratified(rows: Integers, strata: Integers, rng: np.random.Generator) -> Integers:
    """The rows in a random order that starts with one of each stratum and then keeps their proportions."""
    rows = rng.permutation(rows)
    row_strata = strata[rows]
    sizes = np.bincount(row_strata)
    ranks = np.empty(len(rows))
    ranks[np.argsort(row_strata, kind="stable")] = np.arange(len(rows))
    return rows[np.argsort((ranks - (sizes.cumsum() - sizes)[row_strata]) / sizes[row_strata], kind="stable")]
