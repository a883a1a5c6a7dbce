"""The training table in the form that is uploaded to the server."""

from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from aqml._utils.arrays import Floats, Integers
from aqml._utils.text import format_names
from aqml.errors import DataError, OptionError
from aqml.options import TaskType
from aqml.tables import target as targets
from aqml.tables.columns import (
    check_size,
    describe_columns,
    locate_excluded_columns,
    read_columns,
    read_raw_columns,
)
from aqml.tables.labels import Labels
from aqml.tables.leakage import find_leaking_columns
from aqml.tables.loading import open_table
from aqml.tables.notes import Note
from aqml.tables.row_keys import Keys, hash_labels
from aqml.tables.schema import Column, Schema
from aqml.tables.source import Source
from aqml.tables.vectors import match_column, read_vector
from aqml.tables.weights import MAX_WEIGHT, parse_sample_weight

MIN_ROWS = 10


class Dataset(msgspec.Struct, frozen=True, eq=False):
    schema: Schema
    task: TaskType
    values: Floats
    target: Floats | None = None  # for classification, indices into `labels`
    labels: Labels | None = None
    groups: Integers | None = None
    notes: tuple[Note, ...] = ()  # what was read, and what was left out
    sample_weight: Floats | None = None  # positive: a row of weight 0 is left out
    class_weight: Floats | None = None  # in the order of `labels`
    group_keys: NDArray[np.uint64] | None = None  # for each value of `groups`, the hash of its label
    # The rows of validation_data and then of test_data come last. No fit uses them.
    validation_row_count: int = 0
    test_row_count: int = 0

    def __post_init__(self) -> None:
        row_count = len(self.values)
        if self.values.shape[1:] != (len(self.schema.columns),) or not self.values.size:
            raise ValueError("the values do not match the columns")
        if any(vector is not None and vector.shape != (row_count,) for vector in (self.target, self.groups)):
            raise ValueError("the target and groups need one value per row")
        if self.task != "anomaly" and (self.target is None) != (self.task == "clustering"):
            raise ValueError("the target does not match the task")
        if (self.labels is None) == (self.task == "classification"):
            raise ValueError("the labels do not match the task")
        if np.isinf(self.values).any() or (self.target is not None and not np.isfinite(self.target).all()):
            raise ValueError("a value is infinite, or a target is missing")
        if self.labels is not None and self.target is not None:
            classes = np.arange(min(len(self.labels), targets.MAX_CLASSES))
            if len(self.labels) < 2 or not np.array_equal(np.unique(self.target), classes):
                raise ValueError("the target does not match the labels")
        self._validate_weights_and_splits()

    def _validate_weights_and_splits(self) -> None:
        for weights, size in (
            (self.sample_weight, len(self.values)),
            (self.class_weight, len(self.labels or ())),
        ):
            if weights is not None and not (
                weights.shape == (size,) and ((weights > 0) & (weights <= MAX_WEIGHT)).all()
            ):
                raise ValueError(f"expected {size} positive weights")
        if (keys := self.group_keys) is not None and (
            self.groups is None
            or keys.ndim != 1
            or not 0 <= self.groups.min() <= self.groups.max() < len(keys)
        ):
            raise ValueError("the group keys do not match the groups")
        if min(self.validation_row_count, self.test_row_count, self.trainable_row_count - 1) < 0:
            raise ValueError("the counts of validation and test rows do not match the values")

    @property
    def trainable_row_count(self) -> int:
        return len(self.values) - self.validation_row_count - self.test_row_count

    @property
    def title(self) -> str:
        subject = f" of {self.schema.target[:60]!r}" if self.schema.target else ""
        return f"{self.task}{subject}, {len(self.values):,} × {len(self.schema.columns):,}"[:200]


@dataclass(frozen=True)
class SourceRows:
    """The rows of a table that reading has kept."""

    source: Source
    indices: Integers

    def read_values(self, schema: Schema) -> Floats:
        is_complete = len(self.indices) == len(self.source.frame)
        return schema.read(self.source if is_complete else self.source.take(self.indices))

    def map_to_dataset(self) -> Integers:
        """Return the index of each row of `source` among the kept rows, or -1."""
        dataset_rows = np.full(len(self.source.frame), -1)
        dataset_rows[self.indices] = np.arange(len(self.indices))
        return dataset_rows


@dataclass(frozen=True)
class TrainingRows:
    """A dataset, with the tables that it was read from."""

    dataset: Dataset
    parts: tuple[SourceRows, ...]  # X, and then any validation_data and test_data
    # These two have a value for every row of X, kept or not.
    target: pd.Series | None
    group_labels: pd.Series | None


def prepare_dataset(
    table: Any, y: Any, task: TaskType | None, ignore: Any = (), groups: Any = None
) -> Dataset:
    return read_training_rows(table, y, task, ignore, groups).dataset


def read_training_rows(
    table: Any,
    y: Any,
    task: TaskType | None,
    ignore: Any = (),
    groups: Any = None,
    keeps_raw_values: bool = False,
    sample_weight: Any = None,
    fold_column: str | None = None,
) -> TrainingRows:
    """With `keeps_raw_values`, constant and complex columns are accepted, as a state needs them."""
    source = open_table(table)
    check_size(source)
    if y is None and task not in (None, "clustering"):
        raise DataError(f"A {task} needs a target: pass y, or the name of its column.")
    if y is not None and task == "clustering":
        raise DataError("Clustering takes no target. To leave a column out, use `ignore`.")
    targets.check_single_target(y, source)
    target = None if y is None else read_vector(source, y, "y")
    if y is None and sample_weight is not None:
        raise OptionError("sample_weight needs a target, and a clustering has none.")
    group_labels = _read_beside_target(source, groups, "groups", y)
    weight_vector = _read_beside_target(source, sample_weight, "sample_weight", y)
    target_match = match_column(source, y, target, "y")
    groups_match = match_column(source, groups, group_labels, "groups")

    inferred = "" if task else " (inferred; set `task` to change it)"
    target_column = None
    if target is None:
        task = "clustering"
    else:
        is_untyped = source.from_file and isinstance(y, str) and task != "regression"
        typed_target = targets.parse_file_labels(target, source) if is_untyped else target
        task = task or targets.infer_task(typed_target)
        if task == "regression":
            target_column = targets.infer_target_column(target, source)
            typed_target = pd.Series(targets.parse_quantities(target, source, target_column))
        target = typed_target

    is_usable = (
        np.ones(len(source.frame), dtype=bool) if target is None else target.notna().to_numpy(copy=True)
    )
    if not is_usable.any():
        raise DataError("The target is empty: no row has a value.")
    unlabelled_count, weights, weightless_count = int((~is_usable).sum()), None, 0
    if weight_vector is not None:
        weights = parse_sample_weight(weight_vector, source, is_usable)
        weightless_count = int((is_usable & (weights == 0)).sum())
        is_usable &= weights > 0
    # Weights may well be computed from a feature, so only a name excludes a column.
    weight_column = sample_weight if isinstance(sample_weight, str) else None
    excluded = locate_excluded_columns(
        source, ignore, target_match.excluded_name, groups_match.excluded_name, weight_column, fold_column
    )
    columns, values, notes = (
        read_raw_columns(source, excluded) if keeps_raw_values else read_columns(source, excluded, is_usable)
    )
    notes += [*target_match.notes, *groups_match.notes]
    if unlabelled_count:
        notes.append(f"Left out {unlabelled_count:,} rows with no target value.")
    if weightless_count:
        notes.append(f"Left out {weightless_count:,} rows whose sample_weight is 0.")
    if (is_empty := is_usable & _find_empty_rows(columns, values)).any():
        notes.append(f"Left out {is_empty.sum():,} rows with no features.")
        is_usable &= ~is_empty
    codes, labels = (None, None) if target is None else _encode_target(target[is_usable], task, y)
    if (row_count := is_usable.sum()) < MIN_ROWS:
        raise DataError(
            f"The data has {row_count} usable rows; training and testing need at least {MIN_ROWS}."
        )

    description = f"{task} into {len(labels)} classes" if labels else task
    notes.insert(
        0, f"Read {row_count:,} rows and {describe_columns(columns)}. Task: {description}{inferred}."
    )
    values = values if is_usable.all() else values[is_usable]
    warnings = []
    if codes is not None and (
        leaking := find_leaking_columns(values, codes, is_classification=labels is not None)
    ):
        warnings.append(
            Note(
                f"Check {format_names(columns[index].name for index in leaking)}: alone, that gives the target away. "
                "If it will not be known when you predict, leave it out with `ignore`.",
                "warning",
            )
        )
    group_codes, group_keys = (None, None) if group_labels is None else encode_groups(group_labels[is_usable])
    schema = Schema.from_source(source, columns, target_match.identical_name, target_column)
    dataset = Dataset(
        schema,
        task,
        values,
        codes,
        labels,
        group_codes,
        (*map(Note, notes), *warnings),
        None if weights is None else weights[is_usable],
        group_keys=group_keys,
    )
    return TrainingRows(dataset, (SourceRows(source, np.flatnonzero(is_usable)),), target, group_labels)


def _read_beside_target(source: Source, argument: Any, role: str, y: Any) -> pd.Series | None:
    """Once the index of y has been accepted, the same index on `argument` is not ambiguous."""
    shares_index = (
        isinstance(y, pd.Series) and isinstance(argument, pd.Series) and argument.index.equals(y.index)
    )
    return None if argument is None else read_vector(source, argument, role, shares_index)


def _find_empty_rows(columns: list[Column], values: Floats) -> Any:
    """Return the mask of rows such as a note under a table, which has a cell in the target's column alone."""
    is_empty = np.full(len(values), len(columns) > 1)
    for column, column_values in zip(columns, values.T, strict=True):
        is_empty &= column.is_missing(column_values)
    return is_empty


def _encode_target(target: pd.Series, task: TaskType, y: Any) -> tuple[Floats, Labels | None]:
    if task == "regression":
        if target.nunique() == 1:
            raise DataError(f"The target is {target.iloc[0]} in every row, so there is nothing to learn.")
        return target.to_numpy(dtype=float), None
    codes, labels = targets.encode_classes(target)
    if len(labels) == 1:
        raise DataError(
            f"The target has only one class, {format_names(labels.tolist())}; it needs at least two."
        )
    if len(labels) > targets.MAX_CLASSES or len(labels) == len(codes) >= MIN_ROWS:
        raise DataError(
            f"The target has {len(labels):,} classes in {len(codes):,} rows. Classes must repeat, and the "
            f"limit is {targets.MAX_CLASSES}. If the target is a quantity, set task='regression'."
        )
    if isinstance(y, np.ndarray) and y.dtype.kind in "US":
        labels = labels.astype(y.dtype)
    return codes.astype(float), Labels.from_array(labels)


def encode_groups(groups: pd.Series) -> tuple[Integers, Keys]:
    """Return each row's group index, and each group's key."""
    if groups.isna().any():
        raise DataError(f"`groups` has no value in {groups.isna().sum()} rows.")
    codes, labels = pd.factorize(groups)
    return codes.astype(np.int64), hash_labels(labels)
