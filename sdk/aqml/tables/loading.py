"""Accepts a table in any of the forms that the SDK takes."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from aqml.errors import DataError
from aqml.tables.readers.files import read_file
from aqml.tables.source import ExpectedTable, Source

MAX_COLUMNS = 20_000


def open_table(table: Any, expected: ExpectedTable | None = None) -> Source:
    source = _create_source(table, expected)
    if len(source.names) > MAX_COLUMNS:
        raise DataError(f"The table has {len(source.names):,} columns; the limit is {MAX_COLUMNS:,}.")
    return source


def _create_source(table: Any, expected: ExpectedTable | None) -> Source:
    if isinstance(table, Source):
        return table
    if isinstance(table, str | os.PathLike):
        [source] = read_file(Path(table).expanduser(), expected=expected)
        return source
    if isinstance(table, pd.DataFrame):
        return Source(table, named=not table.columns.equals(pd.RangeIndex(table.shape[1])), from_frame=True)
    if expected is not None and (row := _read_single_row(table, expected)):
        return row
    if hasattr(table, "tocsr"):
        raise DataError("Sparse input is not supported. Pass X.toarray().")
    if hasattr(table, "collect_schema"):  # Polars, lazy or not
        table = table.lazy().collect()
    if hasattr(table, "__arrow_c_stream__") and hasattr(table, "columns"):
        return Source(pd.DataFrame.from_arrow(table), named=True)  # type: ignore[attr-defined]
    try:
        if isinstance(table, Mapping) or (
            isinstance(table, list) and table and isinstance(table[0], Mapping)
        ):
            return Source(pd.DataFrame(table), named=True)
        array = np.asarray(table)
    except ValueError as error:
        raise DataError(f"X is not a table with rows of one length: {error}") from error
    if array.dtype.names:
        return Source(pd.DataFrame(array), named=True)
    if array.ndim == 0:
        raise DataError(f"X must be a file, a frame, an array or a list of rows, not {type(table).__name__}.")
    if array.ndim == 1 and len(array):
        raise DataError(
            "X has one dimension, but needs rows and columns. Reshape your data: "
            "X.reshape(-1, 1) is one column, and X.reshape(1, -1) is one row."
        )
    rows = array.reshape(len(array), math.prod(array.shape[1:]))
    return Source(pd.DataFrame(rows, copy=False), named=False, image=array.ndim > 2)


def _read_single_row(table: Any, expected: ExpectedTable) -> Source | None:
    """Return a dict of scalars, or a Series whose index is the columns, as a table of one row."""
    if isinstance(table, pd.Series):
        is_column = table.name in expected.names or len(table) not in expected.column_counts
        if is_column and not types.is_string_dtype(table.index):
            return None  # a column, whose index is the rows
        return _create_source(pd.DataFrame([table.tolist()], columns=table.index), expected)
    if isinstance(table, Mapping) and table and all(map(types.is_scalar, table.values())):
        return Source(pd.DataFrame([dict(table)]), named=True)
    return None
