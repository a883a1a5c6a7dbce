"""Converts `cv`, `validation_data`, `test_data` and an earlier search's test rows to row indices."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from aqml._utils.arrays import Integers, Mask
from aqml.errors import AqmlError, DataError, OptionError
from aqml.formats.splits import MAX_FOLD_INDICES, MAX_FOLDS, MIN_TEST_ROWS, IndexPair, Splits, count_test_rows
from aqml.tables import target as targets
from aqml.tables.dataset import Dataset, TrainingRows
from aqml.tables.vectors import read_vector

# The last of the user's folds are the test set only if that leaves this many folds, and half of the rows.
_MIN_SELECTION_FOLDS = 2
_TARGET_BINS = 4  # a stratified splitter sees a regression's target as this many quantiles


def convert_cv_to_options(cv: Any) -> dict[str, Any] | None:
    """Return the options that stand for `cv`, or None if it gives folds of its own."""
    if isinstance(cv, str):
        return {"cv": None, "time_ordered": True} if cv == "time" else None
    if is_time_series_split(cv) and not (cv.gap or cv.max_train_size or cv.test_size):
        return {"cv": cv.n_splits, "time_ordered": True}
    return None if hasattr(cv, "split") or isinstance(cv, Iterable) else {}


def is_time_series_split(cv: Any) -> bool:
    return type(cv).__name__ == "TimeSeriesSplit"


def build_splits(rows: TrainingRows, cv: Any, test_size: float | None) -> Splits:
    """`cv` is None unless it gives folds of its own."""
    dataset = rows.dataset
    row_count = dataset.trainable_row_count
    all_rows, validation_end = np.arange(row_count), row_count + dataset.validation_row_count
    test_count = count_test_rows(test_size, row_count)
    holdout, folds = None, []
    if dataset.test_row_count:
        holdout = IndexPair(all_rows, np.arange(validation_end, len(dataset.values)))
    if dataset.validation_row_count:
        folds = [IndexPair(all_rows, np.arange(row_count, validation_end))]
    elif is_time_series_split(cv):
        # It depends only on the row count, so it can divide the rows before the test rows.
        first_test_row = row_count if holdout else row_count - test_count
        holdout = holdout or IndexPair(all_rows[: max(0, first_test_row - cv.gap)], all_rows[first_test_row:])
        folds = _read_pairs(_call_splitter(cv, all_rows[:first_test_row]), all_rows)
    elif cv is not None:
        folds = _read_pairs(_generate_pairs(rows, cv), rows.parts[0].map_to_dataset())
        # scikit-learn's own splitters know of no structure but `groups`, which the search's test split respects.
        is_generic = type(cv).__module__.startswith("sklearn.") and not hasattr(cv, "test_fold")
        holdout = holdout or (None if is_generic else _take_last_folds(folds, test_count, row_count))
    return Splits(holdout, tuple(folds))


def reserve_test_rows(splits: Splits, dataset: Dataset, is_test: Mask) -> Splits:
    """Keep the rows in `is_test`, an earlier search's test rows, out of every fold and of the tested fit."""
    reserved_rows, holdout = np.flatnonzero(is_test), splits.holdout
    if holdout and (
        dataset.test_row_count or (is_test.any() and np.isin(reserved_rows, holdout.valid).all())
    ):
        holdout = IndexPair(holdout.train[~is_test[holdout.train]], holdout.valid)
    else:
        holdout = IndexPair(np.flatnonzero(~is_test[: dataset.trainable_row_count]), reserved_rows)
    if len(holdout.valid) < MIN_TEST_ROWS or len(holdout.train) < 2 * MIN_TEST_ROWS:
        raise DataError(
            f"The earlier search's split gives {len(holdout.train):,} training rows and {len(holdout.valid):,} test "
            "rows of this table, which is too few. Pass all of its rows, and its test_data if it had any."
        )
    return Splits(holdout, splits.folds, reserved_rows)


def _generate_pairs(rows: TrainingRows, cv: Any) -> Iterable[Any]:
    """Return pairs of indices into the table as it was given, with the rows that reading leaves out."""
    source = rows.parts[0].source
    if isinstance(cv, str):
        fold_numbers = targets.parse_quantities(read_vector(source, cv, "cv"), source)
        numbers = np.unique(fold_numbers[fold_numbers >= 0])
        return ((fold_numbers != number, fold_numbers == number) for number in numbers)
    if not hasattr(cv, "split"):
        return cv
    if "Group" in type(cv).__name__ and rows.group_labels is None:
        raise OptionError(f"{type(cv).__name__} needs `groups`.")
    y, groups = (_fill_missing_labels(vector) for vector in (rows.target, rows.group_labels))
    if "Stratified" in type(cv).__name__ and rows.dataset.labels is None:
        y = (
            np.zeros(len(source.frame))
            if y is None
            else y.argsort(kind="stable").argsort() * _TARGET_BINS // len(y)
        )
    return _call_splitter(cv, source.frame, y, groups)


def _fill_missing_labels(vector: pd.Series | None) -> Any:
    """Splitters reject missing values. The rows that have one are left out of the folds afterwards."""
    return None if vector is None else np.array(vector.ffill().bfill().tolist())


def _call_splitter(cv: Any, table: Any, y: Any = None, groups: Any = None) -> Iterator[Any]:
    # A scikit-learn splitter warns about groups that it does not use. The test split still uses them.
    is_ungrouped = type(cv).__module__.startswith("sklearn.") and "Group" not in type(cv).__name__
    if len(getattr(cv, "test_fold", table)) != len(table):
        raise OptionError(f"X has {len(table):,} rows, but cv.test_fold has {len(cv.test_fold):,}.")
    try:
        yield from cv.split(table, y, None if is_ungrouped else groups)
    except AqmlError:
        raise
    except ValueError as error:
        raise OptionError(f"cv, a {type(cv).__name__}, cannot split this table: {error}") from error


def _read_pairs(pairs: Iterable[Any], dataset_rows: Integers) -> list[IndexPair]:
    """`dataset_rows` has each given row's index in the dataset, or -1 if it was left out."""
    folds, index_count = [], 0
    for number, pair in enumerate(pairs):
        if not (isinstance(pair, tuple | list | np.ndarray) and np.iterable(pair) and len(pair) == 2):
            raise OptionError(
                f"cv must give pairs of (training indices, validation indices), but item {number} is not one."
            )
        train, valid = (_read_indices(indices, len(dataset_rows), number) for indices in pair)
        index_count += len(train) + len(valid)
        if number == MAX_FOLDS or index_count > MAX_FOLD_INDICES:
            raise OptionError(
                f"cv gives more than {MAX_FOLDS:,} folds or {MAX_FOLD_INDICES:,} indices, which is the limit."
            )
        if len(shared := valid[np.isin(valid, train)]):
            raise OptionError(f"Fold {number} of cv has row {shared[0]} for both training and validation.")
        train, valid = dataset_rows[train], dataset_rows[valid]
        folds.append(IndexPair(train[train >= 0], valid[valid >= 0]))
    if not folds:
        raise OptionError("cv gives no fold. A generator can be used only once, so pass a list.")
    return folds


def _read_indices(argument: Any, row_count: int, fold_number: int) -> Integers:
    indices = np.asarray(argument)
    if indices.dtype == bool and indices.shape == (row_count,):
        indices = np.flatnonzero(indices)
    if indices.ndim != 1 or indices.dtype.kind not in "iu" or not len(indices):
        raise OptionError(
            f"Each side of fold {fold_number} of cv must be a non-empty list of row positions, or a mask of "
            f"{row_count:,} booleans. One has the shape {indices.shape} and the type {indices.dtype}."
        )
    if len(outside := indices[(indices < 0) | (indices >= row_count)]):
        raise OptionError(
            f"Fold {fold_number} of cv has the index {outside[0]}, but the positions of X are 0 to {row_count - 1}."
        )
    return indices.astype(np.int64)


def _take_last_folds(folds: list[IndexPair], test_count: int, row_count: int) -> IndexPair | None:
    """Return the last folds as the test set, which then has whatever structure the user's folds have.

    Rows drawn at random could share a subject or a period with training rows, and would score too high.
    """
    holdout, is_test = None, np.zeros(row_count, dtype=bool)
    for fold in reversed(folds[_MIN_SELECTION_FOLDS:]):
        is_test[fold.valid] = True
        count = int(is_test.sum())
        if holdout and abs(count - test_count) > abs(len(holdout.valid) - test_count):
            break
        if MIN_TEST_ROWS <= count <= row_count / 2:
            holdout = IndexPair(np.unique(fold.train[~is_test[fold.train]]), np.flatnonzero(is_test))
    return holdout
