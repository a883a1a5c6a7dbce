"""Writes tables as JSON, or as CSV that is safe to open in a spreadsheet."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec
import pandas as pd
from pandas.api import types

from aqml._utils.terminal import escape_control_characters
from aqml.tables.source import Source

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_PLAIN_NUMBER = re.compile(r"[+-][\d.,]+([eE][+-]?\d+)?%?")


class OutputChunk(NamedTuple):
    frame: pd.DataFrame
    blank_rows: Sequence[int] = ()  # the indices of the rows that CSV has as blank lines


class RowLayout(msgspec.Struct, frozen=True):
    """The output rows that stand for a file's skipped lines, so that the output stays aligned with the input."""

    empty_rows: tuple[int, ...] = ()
    blank_rows: tuple[int, ...] = ()  # those of `empty_rows` that CSV has as blank lines

    @classmethod
    def from_source(cls, source: Source) -> RowLayout:
        if not source.skipped_lines:
            return cls()
        skipped_numbers = pd.Index([line.number for line in source.skipped_lines])
        rows = source.frame.index.union(skipped_numbers, sort=True).get_indexer(skipped_numbers).tolist()
        blank_rows = (row for row, line in zip(rows, source.skipped_lines, strict=True) if line.is_blank)
        return cls(tuple(rows), tuple(blank_rows))

    def insert_empty_rows(self, output: pd.DataFrame) -> OutputChunk:
        if not self.empty_rows:
            return OutputChunk(output)
        rows = pd.RangeIndex(len(output) + len(self.empty_rows))
        # With the object dtype, integers and booleans do not become floats beside the missing values.
        output = output.astype(object).set_axis(rows.difference(list(self.empty_rows))).reindex(rows)
        return OutputChunk(output, self.blank_rows)


def escape_cell(value: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula. Numbers are unchanged."""
    if not isinstance(value, str):
        return value
    is_formula = value.lstrip().startswith(_FORMULA_PREFIXES) and not _PLAIN_NUMBER.fullmatch(value.strip())
    return "'" * is_formula + escape_control_characters(value)


def format_csv(frame: pd.DataFrame, header: bool = True, line_terminator: str = "\n") -> str:
    escaped = frame.set_axis(range(frame.shape[1]), axis=1)
    for index, dtype in enumerate(frame.dtypes):
        if not (types.is_numeric_dtype(dtype) or types.is_datetime64_any_dtype(dtype)):
            codes, distinct = pd.factorize(escaped[index], use_na_sentinel=False)
            escaped[index] = pd.Series(list(map(escape_cell, distinct)), dtype=object).to_numpy()[codes]
    names = [str(escape_cell(str(name))) for name in frame.columns]
    return escaped.to_csv(index=False, header=names if header else False, lineterminator=line_terminator)


def generate_csv(chunks: Iterable[OutputChunk]) -> Iterator[str]:
    for chunk_index, (frame, blank_rows) in enumerate(chunks):
        has_header = chunk_index == 0
        # A quoted cell can hold a newline, but `escape_cell` escapes every NUL.
        lines = format_csv(frame, has_header, line_terminator="\0").split("\0")
        for row_index in blank_rows:
            lines[row_index + has_header] = ""
        yield "\n".join(lines)


def generate_json(chunks: Iterable[OutputChunk]) -> Iterator[str]:
    prefix = "["
    for frame in (chunk.frame for chunk in chunks if len(chunk.frame)):
        array = frame.to_json(orient="records", date_format="iso", double_precision=15, default_handler=str)
        yield prefix + array[1:-1]
        prefix = ","
    yield "]\n" if prefix == "," else "[]\n"
