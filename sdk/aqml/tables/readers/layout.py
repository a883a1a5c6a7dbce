"""Finds the table among a file's first records: below any title, and with or without a header."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from aqml.errors import DataError
from aqml.tables import cells, dates, durations, numbers
from aqml.tables.numbers import DecimalMark, is_number
from aqml.tables.source import ExpectedTable, normalize_name

SAMPLE_ROWS = 200
_MAX_DECIMAL_MARK_CELLS = 10_000

type Row = list[str]
type Record = tuple[int, Row]  # the number of the line on which it starts, and its cells


def is_filled(record: Record) -> bool:
    return any(map(str.strip, record[1]))


def find_modal_width(rows: Iterable[Row]) -> tuple[int, int]:
    """Return the most frequent cell count, and the number of rows that have it."""
    return max(Counter(map(len, rows)).items(), key=lambda item: item[::-1], default=(0, 0))


def is_typed_value(text: str) -> bool:
    """Return whether normalised `text` is a number with an optional unit, a date or a duration."""
    return is_number(numbers.split_unit(text)[0]) or dates.is_date(text) or durations.is_duration(text)


def find_expected_header(sample: Sequence[Row], expected: ExpectedTable) -> int | None:
    """Return the index of the first row that has all of the expected column names."""
    names = set(map(normalize_name, expected.names))
    if all(map(str.isdigit, names)):
        # The names 0, 1, 2 may equal a row of data, so only the first row is a candidate, and needs three.
        has_floats = any("." in cell for row in sample[1:] for cell in row)
        sample = sample[: bool(names) and (len(names) > 2 or has_floats)]
    rows = ((index, row) for index, row in enumerate(sample) if len(row) >= len(names))
    return next((index for index, row in rows if names <= set(map(normalize_name, row))), None)


@dataclass(frozen=True)
class Layout:
    label: str
    header: Row | None
    width: int
    decimal_mark: DecimalMark | None = None
    first_line: int = 1  # of the records below the header, or of the first row if there is no header
    unit_line: int | None = None
    # Columns with no name and no value in the sample, such as the margins of a spreadsheet.
    margins: Sequence[int] = ()
    notes: tuple[str, ...] = ()
    has_footer: bool = True  # whether the format allows notes or totals below the rows

    @classmethod
    def from_sample(cls, label: str, records: list[Record], expected: ExpectedTable) -> Layout:
        """`records` are the file's first SAMPLE_ROWS filled records."""
        if not records:
            raise DataError(f"{label} is empty.")
        sample = [row for _, row in records]
        width = find_modal_width(sample)[0]
        header_index = find_expected_header(sample, expected)
        title_count = _count_titles(sample, width, expected) if header_index is None else header_index
        first = [cell.strip() for cell in sample[title_count]]
        rows = [list(map(cells.normalize_text, row)) for row in sample[title_count:]]
        if len(first) == width - 1 and _has_row_numbers(rows):
            first, rows[0] = ["", *first], ["", *rows[0]]
        has_header = header_index is not None or _starts_with_header(rows, expected)
        if has_header and len(rows) == 1:
            raise DataError(f"{label} has a header but no rows.")
        if has_header and any(any(row[len(first) :]) for row in rows[1:]) and len(first) < width:
            raise DataError(f"{label} has {len(first)} column names, but rows of {width} cells.")
        width = max(width, len(first), *(len(row) for row in rows if not any(row[width:])))
        filled = {index for row in rows for index, cell in enumerate(row) if cell}
        margins = [index for index in range(width) if index not in filled]
        if not has_header:  # columns are matched by index, so an empty one between others is retained
            is_expected_width = width in expected.column_counts
            margins = [i for i in margins if not (is_expected_width or min(filled) < i < max(filled))]
        has_units = has_header and _is_unit_row(rows[1], rows[2:])
        data_cells = itertools.chain.from_iterable(rows[has_header + has_units :])
        line_count = records[title_count][0] - 1
        return cls(
            label,
            first if has_header else None,
            width,
            detect_file_mark(data_cells),
            records[title_count][0] + has_header,
            records[title_count + 1][0] if has_units else None,
            margins,
            (f"Skipped {line_count:,} line{'s' * (line_count > 1)} above the table.",) if title_count else (),
        )

    @cached_property
    def names(self) -> dict[int, str]:
        """The name of each column that is not a margin, by index."""
        header = dict(enumerate(self.header or ()))
        indices = sorted(set(range(self.width)) - set(self.margins))
        return {
            index: header.get(index) or f"column_{number}" for number, index in enumerate(indices, start=1)
        }


def detect_file_mark(texts: Iterable[str]) -> DecimalMark | None:
    candidates = (text for text in texts if "." in text or "," in text)
    return numbers.detect_decimal_mark(itertools.islice(candidates, _MAX_DECIMAL_MARK_CELLS))


def _has_row_numbers(rows: list[Row]) -> bool:
    """Return whether the first column numbers the rows, which R and pandas write without a header cell."""
    first_cells = [row[0] for row in rows[1:]]
    start = int(first_cells[:1] == ["1"])
    is_sequence = first_cells == list(map(str, range(start, start + len(first_cells))))
    return is_sequence and not any(map(is_number, rows[0])) and all(row[-1] for row in rows[1:2])


def _count_titles(sample: list[Row], width: int, expected: ExpectedTable) -> int:
    """Count the leading rows that have far fewer cells than the table, none of them a number."""
    median_count = sorted(sum(bool(cell.strip()) for cell in row) for row in sample)[len(sample) // 2]

    def is_title(row: Row) -> bool:
        filled = [cells.normalize_text(cell) for cell in row if cell.strip()]
        if not len(filled) <= max(1, median_count // 2) < median_count:
            return False
        is_key_value = len(filled) == 2 and filled[0].endswith(":")
        has_data = any(is_number(text) or expected.is_category(text) for text in filled)
        return len(row) < width or is_key_value or not has_data

    # A title with delimiters in it has any cell count, but is above a header that has the table's.
    start = next(index for index, row in enumerate(sample) if len(row) == width)
    has_values = [
        any(is_typed_value(cells.normalize_text(c)) for c in row) for row in sample[start : start + 2]
    ]
    if has_values != [False, True] or not all(map(str.strip, sample[start])):
        start = 0
    return start + len(list(itertools.takewhile(is_title, sample[start:])))


def _is_unit_row(row: Row, rows_below: list[Row]) -> bool:
    """Return whether `row` has no number, though most columns below it do, and repeats none of their text."""
    if any(map(is_typed_value, row)):
        return False
    columns = [
        [cell for cell in column if cell not in cells.MISSING]
        for column in itertools.zip_longest(*rows_below[:20], fillvalue="")
    ]
    pairs = [(cell, column) for cell, column in zip(row, columns, strict=False) if column]
    above_numbers = [cell for cell, column in pairs if all(map(is_number, column))]
    if len(above_numbers) < 2 or any(cell in column for cell, column in pairs):
        return False
    unit_count = sum(cell not in cells.MISSING for cell in above_numbers)
    return set(row) <= {"", "-"} or unit_count >= max(2, len(above_numbers) / 2)


def _starts_with_header(rows: list[Row], expected: ExpectedTable) -> bool:
    first, other_rows = rows[0], [row for row in rows if row != rows[0]]
    if len(first) > 2 and first == [str(index) for index in range(len(first))] and other_rows:
        return True  # the default column labels of pandas
    if any(map(expected.is_category, first)):
        return not set(map(normalize_name, expected.names)).isdisjoint(
            map(normalize_name, filter(None, first))
        )
    if not other_rows:
        return not any(map(is_typed_value, first))
    resembles_data = False
    for cell, column in zip(first, itertools.zip_longest(*other_rows, fillvalue=""), strict=False):
        present = [value for value in column if value not in cells.MISSING]
        if cell in cells.MISSING or not present:
            continue
        if all(map(is_number, present[:20])):
            if not is_number(cell):
                return True
            resembles_data = True
        elif cell in present or all(map(is_typed_value, [cell, *present[:20]])):
            resembles_data = True
        elif len(set(present)) * 10 < len(present):
            return True
    return not resembles_data
