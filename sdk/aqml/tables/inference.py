"""Infers the kind and the format of a training column from its cells."""

from collections import Counter

import numpy as np
import pandas as pd
from pandas.api import types

from aqml._utils.arrays import Integers
from aqml.tables import categories, cells, dates, durations, numbers
from aqml.tables.categories import MIN_CATEGORY_ROWS
from aqml.tables.numbers import DecimalMark, ParsedNumbers
from aqml.tables.schema import Column

MAX_CATEGORIES = 4096
_MAX_SAMPLE_ROWS = 20_000
# If this fraction of the cells are numbers or dates, the other cells are errors and the column is not text.
_MIN_TYPED_FRACTION = 0.9
# Up to this many distinct values, "3 rooms" beside "studio" is a set of categories, not a unit and an error.
_MAX_LEVEL_COUNT = 20
_MAX_PADDED_NUMBER_DIGITS = 3


def infer_column(
    name: str, series: pd.Series, file_mark: DecimalMark | None = None, max_categories: int = MAX_CATEGORIES
) -> Column:
    if isinstance(series.dtype, pd.PeriodDtype):
        return Column(name, "date", has_fixed_format=True)
    if types.is_datetime64_any_dtype(series):
        return Column(name, "date", has_fixed_format=True, time_zone=dates.get_time_zone(series))
    if types.is_numeric_dtype(series) or series.dtype.kind == "m":
        return infer_number_column(name, series, file_mark)
    is_categorical = isinstance(series.dtype, pd.CategoricalDtype)
    if not is_categorical and (column := _infer_typed_column(name, series, file_mark)):
        return column
    texts, row_counts = _count_texts(series)
    selected = categories.select_categories(texts, row_counts, max_categories)
    return Column(name, "text", selected, match_text=categories.has_equal_numbers(texts))


def infer_number_column(name: str, series: pd.Series, file_mark: DecimalMark | None) -> Column:
    """Return the format of a column that must hold numbers, such as a regression target."""
    column = Column(name, "number", has_fixed_format=True)
    if series.dtype.kind == "m":
        return column.__replace__(duration_format="h:mm")
    if types.is_numeric_dtype(series):
        return column.__replace__(decimal_mark=file_mark)
    return _infer_number_format(column, ParsedNumbers.from_series(_sample_cells(series)), file_mark)[0]


def _infer_typed_column(name: str, series: pd.Series, file_mark: DecimalMark | None) -> Column | None:
    """Return a number or date column, or None for text."""
    sample = _sample_cells(series)
    parsed = ParsedNumbers.from_series(sample)
    present_count = int((~parsed.is_missing).sum())
    max_invalid_count = (1 - _MIN_TYPED_FRACTION) * present_count + 1e-9
    column = Column(name, "number", has_fixed_format=True)
    if parsed.is_invalid.sum() <= max_invalid_count:
        return (
            None if _has_padded_codes(parsed, series) else _infer_number_format(column, parsed, file_mark)[0]
        )

    texts, row_counts = _count_texts(sample[~parsed.is_missing])
    is_date = np.array(list(map(dates.is_date, texts)))
    if row_counts[~is_date].sum() > max_invalid_count:
        max_invalid_count *= np.count_nonzero(row_counts) > _MAX_LEVEL_COUNT
        is_date |= [dates.expand_period(text) is not None for text in texts]
    if row_counts[~is_date].sum() <= max_invalid_count:
        texts = cells.factorize_texts(series)[1]
        day_first, time_zone = dates.infer_day_first(texts), dates.infer_time_zone(texts)
        return Column(name, "date", day_first=day_first, has_fixed_format=True, time_zone=time_zone)
    column, invalid_count = _infer_number_format(column, parsed, file_mark)
    return column if invalid_count <= max_invalid_count else None


def _infer_number_format(
    column: Column, parsed: ParsedNumbers, file_mark: DecimalMark | None
) -> tuple[Column, int]:
    """Return `column` with the unit or duration format that parses most cells, and the count of other cells."""
    invalid_count = int(parsed.is_invalid.sum())
    if invalid_count:
        texts, row_counts = _count_texts(parsed.series[parsed.is_invalid])
        unit_counts: Counter[str | None] = Counter()
        for text, row_count in sorted(zip(texts, row_counts.tolist(), strict=True)):
            unit_counts[numbers.split_unit(text)[1]] += row_count
        del unit_counts[None]
        unit, unit_count = max(unit_counts.items(), key=lambda item: item[1], default=(None, 0))
        duration_count = int(row_counts[list(map(durations.is_duration, texts))].sum())
        if duration_count > unit_count:
            # A bare number among durations has no known unit, so it counts as invalid.
            column = column.__replace__(duration_format=durations.infer_duration_format(texts))
            invalid_count = int((~parsed.is_missing).sum()) - duration_count
        elif unit_count >= MIN_CATEGORY_ROWS:
            column, parsed = column.__replace__(unit=unit), ParsedNumbers.from_series(parsed.series, unit)
            invalid_count -= unit_count
    return column.__replace__(decimal_mark=parsed.infer_decimal_mark(file_mark)), invalid_count


def _has_padded_codes(parsed: ParsedNumbers, series: pd.Series) -> bool:
    """Return whether the cells are whole numbers with leading zeros, as postal and product codes are."""
    values = parsed.with_point[~np.isnan(parsed.with_point)]
    if not (len(values) and np.array_equal(values, np.abs(values.round()))):
        return False
    texts = parsed.series[~(parsed.is_missing | parsed.is_invalid)].astype("str").str.strip()
    if not (is_padded := texts.str.fullmatch(r"0\d+")).any() or not texts.str.isdigit().all():
        return False
    lengths = texts.str.len()
    # A stray "05" among numbers of varying length is a typing habit.
    if lengths.min() != lengths.max() and is_padded.mean() < 0.05:
        return False
    # Short padded values that rarely repeat, such as the bearing 045, are measurements.
    row_counts = series.value_counts()
    is_sparse = row_counts[row_counts < MIN_CATEGORY_ROWS].sum() > row_counts.sum() / 2
    return not (is_sparse and row_counts.max() > 1 and lengths.max() <= _MAX_PADDED_NUMBER_DIGITS)


def _sample_cells(series: pd.Series) -> pd.Series:
    if len(series) <= _MAX_SAMPLE_ROWS:
        return series
    present = series.dropna()
    return present.iloc[np.random.default_rng(0).permutation(len(present))[:_MAX_SAMPLE_ROWS]]


def _count_texts(series: pd.Series) -> tuple[list[str], Integers]:
    codes, texts = cells.factorize_texts(series)
    return texts, np.bincount(codes, minlength=len(texts))
