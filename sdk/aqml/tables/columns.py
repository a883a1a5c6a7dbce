"""Chooses which of a training table's columns to learn from, and says why the others are left out."""

import re
from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from aqml._utils.arrays import Floats
from aqml._utils.text import format_names
from aqml.errors import DataError
from aqml.tables import cells
from aqml.tables.categories import MIN_CATEGORY_ROWS, MISSING_CATEGORY, OTHER_CATEGORY
from aqml.tables.complex_numbers import is_complex_column
from aqml.tables.inference import MAX_CATEGORIES, infer_column
from aqml.tables.schema import Column
from aqml.tables.source import MAX_CELLS, Source
from aqml.tables.vectors import locate_column

# A detector has one input per category.
MAX_DETECTION_CATEGORIES = 64
_MIN_FREE_TEXT_WORDS = 4
_MIN_FREE_TEXT_BYTES = 40  # for scripts that have no spaces
_MIN_SERIAL_DATE, _MAX_SERIAL_DATE = 36_526, 51_136  # the years 2000 to 2039
_IDENTIFIER_NAME = re.compile(r"(?i:(^|[\W_])(id|idx|index|key|no|nr|row|unnamed)($|[\W_]))|[a-z]I[dD]$")
_IDENTIFIER = "an identifier, as no value repeats"


def check_size(source: Source) -> None:
    if not source.frame.size:
        raise DataError(
            f"The data is empty: it has {len(source.frame)} rows and {len(source.names)} columns."
        )
    if source.frame.size > MAX_CELLS:
        raise DataError(f"The table has {source.frame.size:,} cells; the limit is {MAX_CELLS:,}.")


def locate_excluded_columns(source: Source, ignore: Any, *role_names: str | None) -> set[int]:
    """Return the indices of the columns in `ignore`, and of those that are the target, groups or time."""
    ignored = [] if ignore is None else [ignore] if isinstance(ignore, str | int) else list(ignore)
    return {locate_column(source, str(name)) for name in (*ignored, *role_names) if name is not None}


def read_columns(
    source: Source,
    excluded: set[int],
    is_usable: NDArray[np.bool_] | None = None,
    for_detection: bool = False,
) -> tuple[list[Column], Floats, list[str]]:
    """Return the feature columns, their values in all rows, and notes. Only the usable rows define a column."""
    rows: Any = slice(None) if is_usable is None or is_usable.all() else is_usable
    max_categories = MAX_DETECTION_CATEGORIES if for_detection else MAX_CATEGORIES
    columns: list[Column] = []
    values = np.empty(source.frame.shape, order="F")
    names_by_reason, partly_used = defaultdict(list), []
    for index, name in enumerate(source.names):
        if index in excluded:
            continue
        series = source.column(index)
        usable_series = series.iloc[rows]
        column = infer_column(name, usable_series, source.decimal_mark, max_categories)
        if for_detection and column.kind == "date":
            names_by_reason["every new date would be an anomaly; name it as the time column"].append(name)
            continue
        column_values = column.read(series, source.decimal_mark)
        usable_values = column_values[rows]
        if reason := _find_exclusion_reason(column, usable_series, column_values, rows, for_detection):
            names_by_reason[reason].append(name)
            continue
        if column.kind == "text" and _is_free_text(
            usable_series[usable_values == OTHER_CATEGORY], len(usable_series)
        ):
            partly_used.append(name)
        values[:, len(columns)] = column_values
        columns.append(
            column.__replace__(
                missing_fraction=round(float(column.is_missing(usable_values).mean()), 3),
                unknown_fraction=round(float(column.is_unknown(usable_values).mean()), 3),
            )
        )
    notes = [
        *source.notes,
        *(
            f"Left out {format_names(names)}: {reason_text}."
            for reason_text, names in names_by_reason.items()
        ),
    ]
    if partly_used:
        notes.append(
            f"Left out the words of the free text in {format_names(partly_used)}: only whole values that occur in "
            f"at least {MIN_CATEGORY_ROWS} rows are used, as categories."
        )
    if serial_names := [
        c.name for c, read in zip(columns, values.T, strict=False) if _may_be_serial_date(c, read)
    ]:
        notes.append(
            f"Read {format_names(serial_names)} as numbers, but they may be spreadsheet serial dates. "
            "If so, write them as 2024-12-31, so that the weekday and season can be used."
        )
    if not columns:
        raise DataError(" ".join(["No column remains to learn from.", *notes]))
    return columns, values[:, : len(columns)], notes


def read_raw_columns(source: Source, excluded: set[int]) -> tuple[list[Column], Floats, list[str]]:
    """As `read_columns`, but no column is left out. If one is complex, each is a real and an imaginary part."""
    named_series = [
        (name, source.column(index)) for index, name in enumerate(source.names) if index not in excluded
    ]
    if not named_series:
        raise DataError("No column remains to learn from.")
    is_complex = any(is_complex_column(series) for _, series in named_series)
    columns, values = [], []
    for name, series in named_series:
        parts = (
            [Column(name, "number", part="real"), Column(name, "number", part="imaginary")]
            if is_complex
            else [infer_column(name, series, source.decimal_mark)]
        )
        columns += [column.__replace__(missing_fraction=0.0, unknown_fraction=0.0) for column in parts]
        values += [column.read(series, source.decimal_mark) for column in parts]
    return columns, np.array(values, dtype=float).T, list(source.notes)


def _find_exclusion_reason(
    column: Column, usable_series: pd.Series, values: Floats, rows: Any, for_detection: bool
) -> str | None:
    usable_values = values[rows]
    if column.is_missing(usable_values).all():
        return "empty"
    if column.kind == "text" and set(column.categories) <= {MISSING_CATEGORY}:
        present = usable_series[usable_values == OTHER_CATEGORY]
        if _is_free_text(present, len(present)):
            return "free text, whose words are not used"
        return _IDENTIFIER if present.is_unique else f"no value occurs in at least {MIN_CATEGORY_ROWS} rows"
    # A detector must notice a constant that starts to change.
    if not for_detection and usable_values.min() == usable_values.max():
        return "constant"
    if column.kind == "number" and np.array_equal(values, values.round()):
        # A saved frame's index has no name, and counts the rows.
        is_row_number = np.array_equal(np.diff(values), np.ones(len(values) - 1))
        if is_row_number and (column.name == "column_1" or for_detection):
            return _IDENTIFIER
        if _IDENTIFIER_NAME.search(column.name) and len(np.unique(values)) == len(values):
            return _IDENTIFIER
    return None


def _may_be_serial_date(column: Column, values: Floats) -> bool:
    is_plain_number = column.kind == "number" and not (column.unit or column.duration_format)
    return bool(
        is_plain_number and _MIN_SERIAL_DATE <= np.nanmin(values) <= np.nanmax(values) < _MAX_SERIAL_DATE
    )


def _is_free_text(rare_cells: pd.Series, row_count: int) -> bool:
    """Return whether `rare_cells` are sentences, and at least a tenth of `row_count`."""
    if 10 * len(rare_cells) < row_count:
        return False
    texts = list(map(cells.normalize_text, rare_cells.iloc[:1000].tolist()))
    has_many_words = np.mean([len(text.split()) for text in texts]) >= _MIN_FREE_TEXT_WORDS
    return bool(
        has_many_words
        or np.mean([len(text.encode()) * (not text.isascii()) for text in texts]) >= _MIN_FREE_TEXT_BYTES
    )


def describe_columns(columns: list[Column]) -> str:
    """Such as: 3 columns (number: 'a', 'b'; text: 'c')"""
    kinds, columns = defaultdict(list), [column for column in columns if column.part != "imaginary"]
    for column in columns:
        kinds["complex" if column.part else column.kind].append(column.name)
    detail = "; ".join(f"{kind}: {format_names(names, 20)}" for kind, names in kinds.items())
    return f"{len(columns):,} column{'s' * (len(columns) > 1)} ({detail})"
