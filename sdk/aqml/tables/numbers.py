"""Parses text cells as numbers, with a decimal point or comma and an optional unit suffix."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from aqml._utils.arrays import Floats
from aqml.errors import DataError
from aqml.tables import cells

type DecimalMark = Literal[".", ","]

BOOLEANS = {"true": "1", "false": "0"}
_ACCOUNTING_MINUS = re.compile(r"\((.*\d.*)\)|(.*\d)-")
_CURRENCY = re.compile(r"^([+-]?)[$€£¥]\s*|\s*[$€£¥]$")
_PATTERNS: dict[DecimalMark, re.Pattern[str]] = {
    ".": re.compile(r"[+-]?(\d*(\.\d*)?(e[+-]?\d+)?|[1-9]\d{0,2}([,'\s]\d{3})+(\.\d*)?|inf(inity)?)"),
    ",": re.compile(r"[+-]?(\d*(,\d*)?(e[+-]?\d+)?|[1-9]\d{0,2}([.'\s]\d{3})+(,\d*)?|inf(inity)?)"),
}
_UNIT_LETTER = r"(?:[^\W\d_]|[°‰℃℉\u3380-\u33df])"
_NUMBER_WITH_UNIT = re.compile(
    rf"([^a-z]*[\d)]) ?({_UNIT_LETTER}(?:{_UNIT_LETTER}|/\d*|[·.^ ]){{0,15}}[23]?)"
)
# Arrow parses the cells that match the first pattern. Those that also match the second have two values.
_PLAIN_PATTERN = r"^-?\d+([.,]\d+)?([eE][+-]?\d+)?$"
_AMBIGUOUS_PATTERN = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"


def parse_number(text: str, decimal_mark: DecimalMark = ".") -> float | None:
    """Return the value of normalised `text`, or None if it is not a number with this decimal mark."""
    if text.endswith((")", "-")) and (match := _ACCOUNTING_MINUS.fullmatch(text)):
        text = "-" + (match[1] or match[2])
    is_percentage = text.endswith("%")
    text = _CURRENCY.sub(r"\1", text.removesuffix("%").rstrip().replace("−", "-"))
    if not _PATTERNS[decimal_mark].fullmatch(text):
        return None
    try:
        value = float(re.sub(rf"[^\w{decimal_mark}+-]", "", text).replace(",", "."))
    except ValueError:
        return None
    return value / 100 if is_percentage else value


def is_number(text: str) -> bool:
    return any(parse_number(text, mark) is not None for mark in _PATTERNS)


def split_unit(text: str) -> tuple[str, str | None]:
    """Split "37.6 mm" into ("37.6", "mm"). Any other text has the unit None. Plurals become singular."""
    match = _NUMBER_WITH_UNIT.fullmatch(text)
    if not (match and is_number(match[1])):
        return text, None
    unit = match[2].removesuffix(".")
    return match[1], unit.removesuffix("s") if len(unit) > 2 and unit.isalpha() else unit


def detect_decimal_mark(texts: Iterable[str]) -> DecimalMark | None:
    """Return the mark of the majority of the `texts` that are numbers with only one of the two marks."""
    votes: Counter[DecimalMark] = Counter()
    for text in texts:
        if "." in text or "," in text:
            number_text = split_unit(text)[0]
            marks = [mark for mark in _PATTERNS if parse_number(number_text, mark) is not None]
            votes.update(marks if len(marks) == 1 else ())
    return None if votes["."] == votes[","] else votes.most_common(1)[0][0]


@dataclass(frozen=True)
class ParsedNumbers:
    """A column parsed with each decimal mark. A value is NaN where the cell is no number with that mark."""

    series: pd.Series
    with_point: Floats
    with_comma: Floats
    is_missing: NDArray[np.bool_]

    @classmethod
    def from_series(cls, series: pd.Series, unit: str | None = None) -> ParsedNumbers:
        is_text = isinstance(series.dtype, pd.StringDtype)
        values = _parse_plain_cells(pa.array(series.array)) if is_text else np.full((2, len(series)), np.nan)
        is_missing = np.zeros(len(series), dtype=bool)
        is_remaining = np.isnan(values).all(axis=0)
        if is_remaining.any():
            codes, distinct = cells.factorize_cells(series[is_remaining])
            texts = [cells.normalize_text(cells.format_cell(cell)) for cell in distinct]
            parsed = np.array([_parse_with_both_marks(text, unit) for text in texts], dtype=float)
            values[:, is_remaining] = parsed[codes].T
            is_missing[is_remaining] = np.array([text in cells.MISSING for text in texts])[codes]
        return cls(series, values[0], values[1], is_missing)

    @property
    def is_invalid(self) -> NDArray[np.bool_]:
        return np.isnan(self.with_point) & np.isnan(self.with_comma) & ~self.is_missing

    @property
    def is_ambiguous(self) -> NDArray[np.bool_]:
        """True for cells such as 1,234 and 85.000, whose value depends on the decimal mark."""
        return (self.with_point < self.with_comma) | (self.with_point > self.with_comma)

    def find_decimal_marks(self, file_mark: DecimalMark | None) -> set[DecimalMark]:
        """Return the marks of the cells that parse with only one. If there is no such cell, `file_mark`."""
        has_point, has_comma = ~np.isnan(self.with_point), ~np.isnan(self.with_comma)
        evidence: dict[DecimalMark, Any] = {".": has_point & ~has_comma, ",": has_comma & ~has_point}
        marks = {mark for mark, rows in evidence.items() if rows.any()}
        return marks or ({file_mark} if file_mark else set())

    def infer_decimal_mark(self, file_mark: DecimalMark | None) -> DecimalMark | None:
        """Return the mark to store for a training column, or None if nothing in the table determines one."""
        if marks := self.find_decimal_marks(file_mark):
            return max(marks)
        is_ambiguous = self.is_ambiguous
        return "." if is_ambiguous.any() and self._has_point[is_ambiguous].all() else None

    def to_values(
        self, name: str, stored_mark: DecimalMark | None, file_mark: DecimalMark | None, is_fixed: bool
    ) -> Floats:
        """Return the values. With `is_fixed`, other rows can make a cell an error, but not another value."""
        values = np.where(np.isnan(self.with_point), self.with_comma, self.with_point)
        if not (is_ambiguous := self.is_ambiguous).any():
            return values
        marks = self.find_decimal_marks(file_mark)
        has_point = is_ambiguous & self._has_point
        expected_mark = stored_mark or ("." if has_point.any() and (is_fixed or not marks) else None)
        example = cells.normalize_text(self.series.iloc[int(is_ambiguous.argmax())])
        if expected_mark and (conflicts := marks - {expected_mark}):
            raise DataError(
                f"In column {name!r}, {example!r} is ambiguous: the column is read with the decimal mark "
                f"{expected_mark!r}, but other cells of this table use {conflicts.pop()!r}. "
                f"Save the numbers with {expected_mark!r} and without thousands separators."
            )
        if not stored_mark and len(marks) != 1 and (has_comma := is_ambiguous & ~has_point).any():
            raise DataError(
                f"In column {name!r}, the comma in {self.series.iloc[int(has_comma.argmax())]!r} may be a "
                "decimal mark or a thousands separator. "
                "Save the numbers without separators and with a decimal point."
            )
        if (expected_mark or marks.pop()) == ",":
            values[is_ambiguous] = self.with_comma[is_ambiguous]
        return values

    @property
    def _has_point(self) -> NDArray[np.bool_]:
        """For an ambiguous cell, whether its separator is a point: as a decimal mark it gives the lower value."""
        return np.abs(self.with_point) < np.abs(self.with_comma)


def _parse_plain_cells(texts: Any) -> Floats:
    """Return the values of plain numbers, with one row per decimal mark. Other cells are NaN in both."""
    try:
        # A failing cast is slow, so the first cells are tried before the whole column.
        texts[:100].cast("float64")
        with_points, decimals = texts, texts.cast("float64")
    except pa.ArrowInvalid:
        texts = pc.if_else(pc.match_substring_regex(texts, _PLAIN_PATTERN), texts, None)
        with_points = pc.replace_substring(texts, ",", ".")
        decimals = with_points.cast("float64")
    decimals = np.asarray(decimals)
    mark_offsets = np.asarray(pc.find_substring(with_points, "."))
    has_comma = (
        np.asarray(pc.not_equal(texts, with_points).fill_null(False)) if with_points is not texts else False
    )
    grouped = np.full(len(decimals), np.nan)
    rows = np.flatnonzero((mark_offsets > 0) & (np.asarray(pc.binary_length(texts)) - mark_offsets == 4))
    if len(rows):
        rows = rows[np.asarray(pc.match_substring_regex(texts.take(rows), _AMBIGUOUS_PATTERN))]
        grouped[rows] = np.round(1000 * decimals[rows])
    has_point = (mark_offsets >= 0) & np.logical_not(has_comma)
    return np.array([np.where(has_comma, grouped, decimals), np.where(has_point, grouped, decimals)])


def _parse_with_both_marks(text: str, unit: str | None) -> tuple[float | None, float | None]:
    if unit and (parts := split_unit(text))[1] == unit:
        text = parts[0]
    text = BOOLEANS.get(text, text)
    return parse_number(text, "."), parse_number(text, ",")
