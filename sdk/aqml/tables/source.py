"""A table as the user gave it, before its cells are parsed."""

import dataclasses
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from aqml._utils.text import format_names
from aqml.errors import DataError
from aqml.tables.categories import get_text_key
from aqml.tables.cells import normalize_text
from aqml.tables.numbers import DecimalMark

MAX_CELLS = 125_000_000


class SkippedLine(NamedTuple):
    number: int
    is_blank: bool  # it has no delimiter either, so CSV readers do not count it as a row


@dataclass(frozen=True)
class ExpectedTable:
    """What a trained model knows of a file's table. It takes precedence over inference from the file's rows."""

    names: tuple[str, ...] = ()
    categories: frozenset[str] = frozenset()
    column_counts: tuple[int, ...] = ()

    def is_category(self, cell: str) -> bool:
        return get_text_key(normalize_text(cell)) in self.categories


@dataclass(frozen=True)
class Source:
    frame: pd.DataFrame  # with `from_file`, its index is the line numbers
    named: bool
    from_file: bool = False  # a text file or a workbook
    decimal_mark: DecimalMark | None = None  # that of most numbers in the file's first rows
    image: bool = False
    notes: tuple[str, ...] = ()  # what the reader selected or skipped; saved, so they quote no cell
    from_frame: bool = False  # the user's DataFrame, with its own index and column labels
    is_subset: bool = False  # selected rows, which do not show whether a column is empty
    skipped_lines: tuple[SkippedLine, ...] = ()  # between the header and the last row
    skipped_lines_note: str | None = None  # names the lines below the header that have cells but are no rows

    def __post_init__(self) -> None:
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise DataError(
                f"More than one column is named {format_names(repeated)}. Give each its own name."
            )

    @cached_property
    def names(self) -> list[str]:
        return [str(name) for name in self.frame.columns]

    @cached_property
    def _indices(self) -> dict[str, int]:
        keys = list(map(normalize_name, self.names))
        key_counts = Counter(keys)
        unique = {key: index for index, key in enumerate(keys) if key_counts[key] == 1}
        return unique | {name: index for index, name in enumerate(self.names)}

    def find(self, name: str) -> int | None:
        """Return a column's index. Case, spaces and underscores count only where they distinguish columns."""
        return self._indices.get(name, self._indices.get(normalize_name(name)))

    def take(self, rows: Any) -> Source:
        return dataclasses.replace(self, frame=self.frame.iloc[rows], is_subset=True)

    def column(self, index: int) -> pd.Series:
        return self.frame.iloc[:, index]


def normalize_name(name: str) -> str:
    return normalize_text(name.replace("_", " "))
