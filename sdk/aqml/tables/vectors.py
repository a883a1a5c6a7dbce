"""Reads an argument with one value per row: `y`, `labels` or `groups`."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from aqml._utils.text import format_unknown_name
from aqml.errors import DataError
from aqml.tables.alignment import align_series
from aqml.tables.derivation import is_derived, is_shifted
from aqml.tables.inference import infer_column
from aqml.tables.source import Source

# "None" and "-" are often real classes, so fewer texts mean a missing label than a missing feature.
_MISSING_LABELS = ["", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "?"]


def locate_column(source: Source, name: str) -> int:
    index = source.find(name)
    if index is None:
        raise DataError(format_unknown_name("column", name, source.names))
    return index


def read_vector(source: Source, argument: Any, role: str, trust_index: bool = False) -> pd.Series:
    """Return the values of `argument`, a column name or a sequence, in the order of the rows of `source`."""
    if isinstance(argument, str):
        series = source.column(locate_column(source, argument)).reset_index(drop=True)
        if not source.from_file or types.is_numeric_dtype(series) or series.dtype.kind == "m":
            return series
        texts = series.astype("str").str.strip()
        return texts.mask(texts.isin(_MISSING_LABELS))
    if isinstance(argument, pd.DataFrame) and argument.shape[1] == 1:
        # The default label 0 is not a name.
        is_unnamed = isinstance(argument.columns, pd.RangeIndex) and argument.columns[0] == 0
        argument = argument.iloc[:, 0].rename(None if is_unnamed else argument.columns[0])
    if not isinstance(argument, list | tuple | pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        argument = np.asarray(argument)
        if argument.ndim == 2 and argument.shape[1] == 1:
            argument = argument[:, 0]
        if argument.ndim != 1:
            raise DataError(
                f"{role} must be a column's name or one value per row, but has shape {argument.shape}."
            )
    if len(argument) != len(source.frame):
        raise DataError(
            f"X has {len(source.frame)} rows but {role} has {len(argument)}: their lengths must be equal."
        )
    if isinstance(argument, pd.Series) and source.from_frame:
        argument = align_series(argument, source.frame, role, trust_index)
    series = pd.Series(argument).reset_index(drop=True)
    if series.dtype == object and isinstance(next(iter(series), None), list | np.ndarray):
        return read_vector(source, np.array(series.tolist(), dtype=object), role).infer_objects()
    return series


class ColumnMatch(NamedTuple):
    """The relation of `y`, `labels` or `groups` to the column that has its name."""

    excluded_name: str | None = None  # set if the argument is that column, or is computed from it row by row
    identical_name: str | None = None  # set if the column can replace the argument, as in `score`
    notes: tuple[str, ...] = ()


def match_column(source: Source, argument: Any, vector: pd.Series | None, role: str) -> ColumnMatch:
    """`vector` is the result of `read_vector` for `argument`."""
    if isinstance(argument, str):
        name = source.names[locate_column(source, argument)]
        return ColumnMatch(name, name)
    if vector is None or not isinstance(argument, pd.Series | pd.DataFrame):
        return ColumnMatch()
    label = argument.name if isinstance(argument, pd.Series) else argument.columns[0]
    if label is None or (name := str(label)) not in source.names:
        return ColumnMatch()
    series = source.column(source.names.index(name)).reset_index(drop=True)
    if types.is_numeric_dtype(vector) and not types.is_numeric_dtype(series):
        column = infer_column(name, series, source.decimal_mark)
        series = pd.Series(column.read(series, source.decimal_mark)) if column.kind == "number" else series
    is_present = series.notna() & vector.notna()
    inputs, outputs = series[is_present], vector[is_present]
    if np.array_equal(inputs.to_numpy(dtype=object), outputs.to_numpy(dtype=object)):
        return ColumnMatch(name, name, (f"Left out {name!r}: it is {role}.",))
    # Groups that only coarsen a column, such as a date's year, leak nothing and do not replace it.
    is_coarser_grouping = role == "groups" and outputs.nunique() < inputs.nunique()
    if not is_coarser_grouping and not is_shifted(series, vector) and is_derived(inputs, outputs):
        return ColumnMatch(name, None, (f"Left out {name!r}: {role} is computed from it.",))
    return ColumnMatch(
        notes=(
            f"{role} has the name of the column {name!r} but other values, so it does not exclude that column.",
        )
    )
