"""What each column holds, and how a table becomes a matrix in training and at prediction alike."""

import os
import warnings
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

from aqml._utils.arrays import Floats
from aqml._utils.text import format_names
from aqml.errors import DataError, DataWarning
from aqml.tables import cells, dates
from aqml.tables.categories import MISSING_CATEGORY, encode_categories, get_text_key
from aqml.tables.categories import OTHER_CATEGORY as OTHER_CATEGORY
from aqml.tables.complex_numbers import parse_complex_numbers
from aqml.tables.durations import DurationFormat, parse_duration
from aqml.tables.loading import open_table
from aqml.tables.numbers import DecimalMark, ParsedNumbers
from aqml.tables.source import ExpectedTable, Source

# Squares and sums of values up to this size stay finite.
_MAX_VALUE = 1e100
# A column with no usable value gets a warning if that has less than this probability at the training rate.
_WARNING_PROBABILITY = 1e-3
_PACKAGE_DIRECTORY = f"{Path(__file__).parents[1]}{os.sep}"


class Column(msgspec.Struct, frozen=True):
    """How one column is parsed. The defaults are those of model format 1."""

    name: str
    kind: Literal["number", "date", "text"]
    categories: tuple[str, ...] = ()
    day_first: bool | None = None
    # False lets each table's own cells determine the decimal mark and override `day_first`.
    has_fixed_format: bool = False
    decimal_mark: DecimalMark | None = None
    unit: str | None = None
    duration_format: DurationFormat | None = None  # set for durations, whose values are seconds
    time_zone: dates.TimeZone | None = None  # timestamps with an offset become its local time; None is UTC
    match_text: bool = False  # True keeps categories that are equal as numbers distinct
    # Fractions of the training rows: with a missing value, and with a missing value or OTHER_CATEGORY.
    missing_fraction: float = 1.0
    unknown_fraction: float = 1.0
    part: Literal["real", "imaginary"] | None = None  # a complex column is two columns with one name

    def read(self, series: pd.Series, file_mark: DecimalMark | None = None) -> Floats:
        """Return numbers, days since 1970 or indices into `categories`. A missing number or date is NaN."""
        if self.part:
            numbers = parse_complex_numbers(self.name, series)
            series = pd.Series(numbers.real if self.part == "real" else numbers.imag)
        if types.is_complex_dtype(series):
            raise DataError(
                f"Complex data not supported, and column {self.name!r} has complex numbers. "
                "A search takes complex states with preprocessing='none'."
            )
        if self.kind == "text":
            codes, texts = cells.factorize_texts(series)
            return encode_categories(texts, self.categories, self.match_text)[codes]
        values = self._read_dates(series) if self.kind == "date" else self._read_numbers(series, file_mark)
        if (is_too_large := np.abs(values) > _MAX_VALUE).any():
            row = int(is_too_large.argmax())
            raise DataError(
                f"Column {self.name!r} has an infinite or too large value ({values[row]}) in row {row + 1}. "
                "Replace it with a number, or leave the cell empty."
            )
        return values

    def is_missing(self, values: Floats) -> NDArray[np.bool_]:
        """Return the mask of missing values in the result of `read` on training rows."""
        if MISSING_CATEGORY in self.categories:
            return values == self.categories.index(MISSING_CATEGORY)
        return np.isnan(values)

    def is_unknown(self, values: Floats) -> NDArray[np.bool_]:
        """Return the mask of missing values and OTHER_CATEGORY in the result of `read`."""
        return self.is_missing(values) | ((values == OTHER_CATEGORY) & (self.kind == "text"))

    def _read_dates(self, series: pd.Series) -> Floats:
        if isinstance(series.dtype, pd.PeriodDtype):
            series = series.dt.start_time
        if types.is_datetime64_any_dtype(series):
            return dates.convert_to_days(series, self.time_zone)
        codes, texts = cells.factorize_texts(series)
        return dates.parse_dates(self.name, texts, self.day_first, self.time_zone, self.has_fixed_format)[
            codes
        ]

    def _read_numbers(self, series: pd.Series, file_mark: DecimalMark | None) -> Floats:
        if types.is_numeric_dtype(series):
            return series.to_numpy(dtype=float, na_value=np.nan)
        if series.dtype.kind == "m":
            return series.dt.total_seconds().to_numpy(dtype=float, na_value=np.nan)
        parsed = ParsedNumbers.from_series(series, self.unit)
        values = parsed.to_values(self.name, self.decimal_mark, file_mark, self.has_fixed_format)
        if not (is_invalid := parsed.is_invalid).any():
            return values
        codes, texts = cells.factorize_texts(series[is_invalid])
        seconds = [self.duration_format and parse_duration(text, self.duration_format) for text in texts[:-1]]
        if None in seconds:
            expected = (
                "durations" if self.duration_format else "numbers" + f" in {self.unit!r}" * bool(self.unit)
            )
            raise DataError(
                f"Column {self.name!r} holds {expected}, but {texts[seconds.index(None)]!r} is not one. "
                "Correct that cell or leave it empty."
            )
        values[is_invalid] = np.array(seconds)[codes]
        return values


class Schema(msgspec.Struct, frozen=True):
    columns: tuple[Column, ...]  # those that the model reads
    # Every column of the training table, in order.
    source_names: tuple[str, ...] = msgspec.field(name="given")
    named: bool
    target: str | None = None
    image: bool = False
    from_frame: bool = False  # True makes the labels 0, 1, 2 of a DataFrame count as names
    target_column: Column | None = None  # how a regression target was parsed

    @classmethod
    def from_source(
        cls, source: Source, columns: list[Column], target: str | None, target_column: Column | None = None
    ) -> Schema:
        names = tuple(source.names)
        return cls(
            tuple(columns), names, source.named, target, source.image, source.from_frame, target_column
        )

    @property
    def expected_table(self) -> ExpectedTable:
        has_names = self.named or self.from_frame
        return ExpectedTable(
            tuple(column.name for column in self.columns if has_names),
            frozenset(category for column in self.columns for category in column.categories if category),
            (len(self.feature_names), len(self.source_names)),
        )

    def open_table(self, table: Any) -> Source:
        """Open a table for prediction, with a warning if a file has rows that get no prediction."""
        source = open_table(table, self.expected_table)
        if source is not table and source.skipped_lines_note:
            _warn(source.skipped_lines_note)
        return source

    def read(self, table: Any) -> Floats:
        source = self.open_table(table)
        # If the training columns differed in their marks, one column says nothing about another.
        has_both_marks = {".", ","} <= {column.decimal_mark for column in self.columns}
        file_mark = None if has_both_marks else source.decimal_mark
        values = np.empty((len(source.frame), len(self.columns)), order="F")
        for index, (column, source_index) in enumerate(
            zip(self.columns, self.locate_columns(source), strict=True)
        ):
            series = source.column(source_index)
            values[:, index] = column.read(series, file_mark)
            if not source.is_subset:
                _warn_if_unusable(column, series, values[:, index])
        return values

    def locate_columns(self, source: Source) -> list[int]:
        """Return the index in `source` of each of `columns`."""
        expected = [column.name for column in self.columns]
        if self._matches_by_name(source):
            indices = [source.find(name) for name in expected]
            if missing := [name for name, index in zip(expected, indices, strict=True) if index is None]:
                raise DataError(
                    f"The model needs {format_names(missing)}, but the table has only {format_names(source.names)}."
                )
            return [index for index in indices if index is not None]
        for names in (self.feature_names, self.source_names):
            if len(names) == len(source.names):
                index_by_name = {name: index for index, name in enumerate(names)}
                return [index_by_name[name] for name in expected]
        raise DataError(
            f"X has {len(source.names)} columns, but the model was trained on {len(self.feature_names)}."
        )

    @property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(name for name in self.source_names if name != self.target)

    def _matches_by_name(self, source: Source) -> bool:
        if self.named and source.named:
            return True
        if not (source.named or source.from_frame):
            return False
        # One side has only the default labels 0, 1, 2. They are names if the other side has them too.
        names, feature_names = set(source.names), set(self.feature_names)
        if self.from_frame:
            return feature_names <= names or (source.named and not feature_names.isdisjoint(names))
        return not self.named and names in (feature_names, set(self.source_names))


def _warn_if_unusable(column: Column, series: pd.Series, values: Floats) -> None:
    if not (len(values) and column.is_unknown(values).all()):
        return
    is_empty = column.kind != "text" or not any(map(get_text_key, cells.factorize_texts(series)[1]))
    training_fraction = column.missing_fraction if is_empty else column.unknown_fraction
    if training_fraction ** len(values) < _WARNING_PROBABILITY:
        problem = "is empty in every row" if is_empty else "has only categories that were unseen in training"
        _warn(f"Column {column.name!r} {problem}, so the predictions are unreliable.")


def _warn(message: str) -> None:
    warnings.warn(message, DataWarning, skip_file_prefixes=(_PACKAGE_DIRECTORY,))
