"""Applies the user's own folds to a search."""

from collections.abc import Sequence

import numpy as np

from aqml._utils.arrays import Integers, Mask
from aqml.errors import DataError
from aqml.formats.splits import IndexPair
from aqml_server.validation.splits import Fold


def remove_test_rows(pairs: Sequence[IndexPair], is_test: Mask) -> list[Fold]:
    """A fold that is left without training or validation rows is dropped. The largest is first, and sizes the rungs."""
    folds = [Fold(pair.train[~is_test[pair.train]], pair.valid[~is_test[pair.valid]]) for pair in pairs]
    usable = [fold for fold in folds if len(fold.train) >= 2 and len(fold.valid)]
    if not usable:
        raise DataError(
            "Without the test rows, no fold of cv has 2 training rows and 1 validation row. "
            "Give larger folds, a smaller test_size, or test_data."
        )
    return sorted(usable, key=lambda fold: -len(fold.train))


def list_test_candidates(pairs: Sequence[IndexPair], row_count: int, test_count: int | None) -> Integers:
    """Return the rows to draw the test set from: those that no fold validates on, if there are enough."""
    is_candidate = np.ones(row_count, dtype=bool)
    for pair in pairs:
        is_candidate[pair.valid[pair.valid < row_count]] = False
    is_enough = is_candidate.sum() >= max(row_count / 2, 2 * (test_count or 0))
    return np.flatnonzero(is_candidate) if is_enough else np.arange(row_count)
