"""Reads `validation_data` and `test_data`, and appends their rows to a dataset."""

import copy
from typing import Any, Literal

import numpy as np
import pandas as pd
from msgspec.structs import replace

from aqml._utils.arrays import Floats, Integers
from aqml._utils.text import format_names
from aqml.errors import DataError, OptionError
from aqml.tables import target as targets
from aqml.tables.columns import check_size
from aqml.tables.dataset import Dataset, SourceRows, TrainingRows, encode_groups
from aqml.tables.notes import Note
from aqml.tables.row_keys import Keys, hash_rows
from aqml.tables.source import Source
from aqml.tables.vectors import read_vector
from aqml.tables.weights import parse_sample_weight

type Role = Literal["validation_data", "test_data"]

_MIN_ROWS = 2
# Copies of rows of X get a warning if they are this much more frequent than duplicates within X.
_MAX_EXCESS_COPY_FRACTION = 0.2


def append_held_out_rows(
    rows: TrainingRows, role: Role, argument: Any, column_names: dict[str, str | None]
) -> TrainingRows:
    """`argument` is (X, y), (X, y, sample_weight), or a table with the columns that `column_names` names."""
    dataset = rows.dataset
    if dataset.target is None:
        raise OptionError(f"{role} needs a target, and a clustering has none. Use test_size or cv.")
    table, y, sample_weight = _unpack_argument(role, argument)
    y = dataset.schema.target if y is None else y
    if y is None:
        raise OptionError(f"{role} needs a target: give (X, y).")
    sample_weight = column_names.get("sample_weight") if sample_weight is None else sample_weight
    try:
        source = dataset.schema.open_table(table)
        check_size(source)
        target = _read_target(dataset, source, y)
        is_usable, weights = ~np.isnan(target), np.ones(len(target))
        if sample_weight is not None and is_usable.any():
            weights = parse_sample_weight(
                read_vector(source, sample_weight, "sample_weight"), source, is_usable
            )
        part = SourceRows(source, np.flatnonzero(is_usable & (weights > 0)))
        if (row_count := len(part.indices)) < _MIN_ROWS:
            raise DataError(f"It has {row_count} usable rows, but a score needs at least {_MIN_ROWS}.")
        values = part.read_values(dataset.schema)
        groups, group_keys = _extend_groups(dataset, part, values, column_names.get("groups"))
    except DataError as error:
        raise DataError(f"In {role}: {error}") from error
    all_weights = None
    if sample_weight is not None or dataset.sample_weight is not None:
        known_weights = (
            np.ones(len(dataset.values)) if dataset.sample_weight is None else dataset.sample_weight
        )
        all_weights = np.concatenate([known_weights, weights[part.indices]])
    dropped_count = len(target) - row_count
    text = (
        f"Read {row_count:,} rows of {role}"
        + f", and left out {dropped_count:,} with no target value or weight" * bool(dropped_count)
    )
    extended = replace(
        dataset,
        values=np.vstack([dataset.values, values]),
        target=np.concatenate([dataset.target, target[part.indices]]),
        groups=groups,
        group_keys=group_keys,
        sample_weight=all_weights,
        notes=(*dataset.notes, Note(f"{text}."), *_check_copies(role, dataset, values)),
        **{"validation_row_count" if role == "validation_data" else "test_row_count": row_count},
    )
    return copy.replace(rows, dataset=extended, parts=(*rows.parts, part))


def _unpack_argument(role: Role, argument: Any) -> tuple[Any, Any, Any]:
    # A list of two or three rows is a table, but a list that starts with a table is a tuple.
    if isinstance(argument, tuple) or (
        isinstance(argument, list)
        and argument
        and hasattr(argument[0], "shape")
        and len(argument[0].shape) > 1
    ):
        if len(argument) not in (2, 3):
            raise OptionError(
                f"{role} must be (X, y) or (X, y, sample_weight), but has {len(argument)} items."
            )
        return argument[0], argument[1], argument[2] if len(argument) == 3 else None
    return argument, None, None


def _read_target(dataset: Dataset, source: Source, y: Any) -> Floats:
    """Return the target as `dataset` encodes it, with NaN where it is missing."""
    vector = read_vector(source, y, "y")
    if dataset.labels is None:
        return targets.parse_quantities(vector, source, dataset.schema.target_column)
    classes, target = dataset.labels.to_array(), np.full(len(vector), np.nan)
    if (is_present := vector.notna().to_numpy()).any():
        target[is_present], labels = targets.encode_with_classes(vector[is_present], classes)
        if len(labels) > len(classes):
            raise DataError(
                f"y has the classes {format_names(labels[len(classes) :].tolist())}, which no training row has."
            )
    return target


def _extend_groups(
    dataset: Dataset, part: SourceRows, values: Floats, column_name: str | None
) -> tuple[Integers | None, Keys | None]:
    """Without a column of groups, each distinct row is a group."""
    if dataset.groups is None or dataset.group_keys is None:
        return None, None
    row_keys = hash_rows(values)
    if column_name and part.source.find(column_name) is not None:
        codes, keys = encode_groups(read_vector(part.source, column_name, "groups").iloc[part.indices])
        row_keys = keys[codes]
    new_codes, new_keys = pd.factorize(row_keys)
    return (
        np.concatenate([dataset.groups, len(dataset.group_keys) + new_codes]),
        np.concatenate([dataset.group_keys, new_keys]),
    )


def _check_copies(role: Role, dataset: Dataset, values: Floats) -> list[Note]:
    known_keys = pd.Series(hash_rows(dataset.values))
    copy_count = int(pd.Series(hash_rows(values)).isin(known_keys).sum())
    if copy_count / len(values) <= known_keys.duplicated(keep=False).mean() + _MAX_EXCESS_COPY_FRACTION:
        return []
    text = f"Check {role}: {copy_count:,} of its {len(values):,} rows are copies of other given rows."
    return [Note(text, "warning")]
