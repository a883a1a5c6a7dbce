"""The user's own splits, as row indices into an upload's dataset."""

import math

import msgspec
import numpy as np

from aqml._utils.arrays import Integers
from aqml.errors import OptionError
from aqml.tables.dataset import Dataset

MIN_TEST_ROWS = 2
_DEFAULT_TEST_FRACTION = 0.2
MAX_FOLDS = 1000
MAX_FOLD_INDICES = 50_000_000


class IndexPair(msgspec.Struct, frozen=True, eq=False):
    train: Integers
    valid: Integers


class Splits(msgspec.Struct, frozen=True, eq=False):
    """A member that is not set is chosen by the search."""

    holdout: IndexPair | None = None  # the tested fit's rows, and the test rows
    folds: tuple[IndexPair, ...] = ()  # the search removes the test rows from them
    reserved_rows: Integers | None = None  # an earlier search's test rows, which no fold may use

    def validate(self, dataset: Dataset) -> None:
        pairs = [*self.folds, *filter(None, [self.holdout])]
        if (
            len(self.folds) > MAX_FOLDS
            or sum(pair.train.size + pair.valid.size for pair in self.folds) > MAX_FOLD_INDICES
        ):
            raise ValueError("the splits have too many folds or indices")
        if self.reserved_rows is not None:
            _validate_indices(self.reserved_rows, len(dataset.values))
        for pair in pairs:
            _validate_indices(pair.train, dataset.trainable_row_count)
            _validate_indices(pair.valid, len(dataset.values))
            if np.isin(pair.valid, pair.train).any():
                raise ValueError("a split has a row on both sides")
        if self.holdout and not (len(self.holdout.train) and len(self.holdout.valid)):
            raise ValueError("a side of the test split is empty")
        if pairs and dataset.task == "anomaly":
            raise ValueError("a detector takes no splits")


def count_test_rows(test_size: float | None, row_count: int) -> int:
    size = test_size or _DEFAULT_TEST_FRACTION
    test_count = size if isinstance(size, int) else math.ceil(size * row_count)
    if not MIN_TEST_ROWS <= test_count <= row_count - 2 * MIN_TEST_ROWS:
        raise OptionError(
            f"test_size={test_size} takes {test_count:,} of the {row_count:,} rows. Testing needs at least "
            f"{MIN_TEST_ROWS}, and the search {2 * MIN_TEST_ROWS}."
        )
    return test_count


def _validate_indices(indices: Integers, row_count: int) -> None:
    if indices.ndim != 1 or ((indices < 0) | (indices >= row_count)).any():
        raise ValueError(f"a split has a row index outside 0 to {row_count - 1}")
