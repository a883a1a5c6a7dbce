"""Reads text whose cells are separated by commas, semicolons, tabs, bars or whitespace."""

import contextlib
import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import TextIO

from aqml.errors import DataError
from aqml.tables import cells, dates, numbers
from aqml.tables.readers.layout import (
    SAMPLE_ROWS,
    Layout,
    Record,
    Row,
    find_expected_header,
    find_modal_width,
    is_filled,
    is_typed_value,
)
from aqml.tables.readers.records import generate_sources
from aqml.tables.source import ExpectedTable, Source

_SAMPLE_CHARACTERS = 2 << 20
_MAX_CELL_CHARACTERS = 16 << 20
_DELIMITERS, _WHITESPACE = "\t;|,", " "
_OTHER_DELIMITER = re.compile(r"[;|]|,(?!\d)|(?<!\d),")
_NUMBER = re.compile(r"(?![+-]\d{4}$)[+-]?[\d.,]+")  # but not a UTC offset
_ALIGNMENT_SPACES = re.compile(r"\S {2,}\S")


def read_delimited(
    file: TextIO, label: str, expected: ExpectedTable, cells_per_chunk: int | None
) -> Iterator[Source]:
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_CHARACTERS))
    head = file.readlines(_SAMPLE_CHARACTERS)
    samples = {delimiter: _read_sample(head, delimiter) for delimiter in _DELIMITERS + _WHITESPACE}
    delimiter = _select_delimiter(samples, head, expected)
    layout = Layout.from_sample(label, samples[delimiter], expected)
    records = _read_records(itertools.chain(head, file), delimiter)
    if delimiter == _WHITESPACE:
        records = _reject_short_rows(records, layout)
    try:
        yield from generate_sources(layout, records, expected, cells_per_chunk)
    except csv.Error as error:
        raise DataError(f"{label} is not a regular table: {error}.") from error


def _read_records(lines: Iterable[str], delimiter: str) -> Iterator[Record]:
    if delimiter == _WHITESPACE:
        lines = map(_prepare_whitespace_line, lines)
    elif delimiter != "\t":
        lines = ("" if line.isspace() else line for line in lines)
    # The appended empty line is the last record, unless an unclosed quote absorbs it.
    reader = csv.reader(itertools.chain(lines, [""]), delimiter=delimiter, skipinitialspace=True)
    line_number, record = 1, None
    try:
        for row in reader:
            if record:
                yield record
            record, line_number = (line_number, row), reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"{error} in the row that starts on line {line_number}") from error
    if record and record[1]:
        raise csv.Error(f"a quote on line {record[0]} is never closed")


def _prepare_whitespace_line(line: str) -> str:
    """Return `line` with spaces for tabs. A comment becomes one quoted cell."""
    line = line.strip().replace("\t", " ")
    return '"#{}"'.format(line[1:].replace('"', "")) if line.startswith(("# ", "% ")) else line


def _read_sample(head: list[str], delimiter: str) -> list[Record]:
    sample: list[Record] = []
    with contextlib.suppress(csv.Error):  # a wrong delimiter, or the end of `head` inside a quoted cell
        sample.extend(itertools.islice(filter(is_filled, _read_records(head, delimiter)), SAMPLE_ROWS))
    return _uncomment_header(sample) if delimiter == _WHITESPACE else sample


def _uncomment_header(sample: list[Record]) -> list[Record]:
    """Use the last leading comment as the header if it has one name per column, as numpy.savetxt writes."""
    comments = list(itertools.takewhile(lambda record: record[1][0].startswith("# "), sample))
    rows = sample[len(comments) :]
    if comments and rows:
        line_number, names = comments[-1][0], comments[-1][1][0].split()[1:]
        if len(names) == len(rows[0][1]) and all(is_typed_value(cell) for cell in rows[0][1]):
            return [*comments[:-1], (line_number, names), *rows]
    return sample


def _select_delimiter(samples: dict[str, list[Record]], head: list[str], expected: ExpectedTable) -> str:
    rows = {delimiter: [row for _, row in sample] for delimiter, sample in samples.items()}
    scores = {delimiter: _score_regularity(sample) for delimiter, sample in rows.items()}
    candidates = [
        delimiter for delimiter in rows if find_expected_header(rows[delimiter], expected) is not None
    ]
    if candidates == [_WHITESPACE] and find_modal_width(rows[_WHITESPACE])[0] > 1:
        return _WHITESPACE
    if candidates := [delimiter for delimiter in candidates if delimiter != _WHITESPACE]:
        # Every delimiter finds the header of a single column. The first, a tab, splits none of its values.
        return candidates[0]
    if _is_single_number_column(rows["\t"]):
        return "\t"
    delimiter = max(_DELIMITERS, key=scores.__getitem__)
    if not (scores[_WHITESPACE][0] and scores[_WHITESPACE] >= scores[delimiter]):
        return delimiter
    if delimiter == "\t" and scores[_WHITESPACE] == scores[delimiter]:
        # Tabs win a tie, as a cell may hold a space, unless runs of spaces align the columns.
        lines = head[:SAMPLE_ROWS]
        if 2 * sum(bool(_ALIGNMENT_SPACES.search(line)) for line in lines) < len(lines):
            return delimiter
    return _WHITESPACE if _is_whitespace_table(rows[_WHITESPACE]) else delimiter


def _is_single_number_column(sample: list[Row]) -> bool:
    """Return whether one name is followed by numbers, so that the comma in 1,5 is not a delimiter."""
    texts = [cells.normalize_text(row[0]) for row in sample if len(row) == 1]
    if not 1 < len(texts) == len(sample) or re.search("[,;|]", texts[0]) or numbers.is_number(texts[0]):
        return False
    return all(text in cells.MISSING or (" " not in text and numbers.is_number(text)) for text in texts[1:])


def _score_regularity(sample: list[Row]) -> tuple[bool, int]:
    """Count the rows of the modal width. csv.Sniffer fails at a title, or at rows that omit their last cells."""
    width, row_count = find_modal_width(sample)
    return width > 1 and 3 * row_count > len(sample), row_count if width > 1 else 0


def _is_whitespace_table(sample: list[Row]) -> bool:
    """Return False if the spaces are inside the cells of another delimiter, or of a single column."""
    width = find_modal_width(sample)[0]
    rows = [list(map(cells.normalize_text, row)) for row in sample if len(row) == width][-20:]
    has_other_delimiter = [
        any(_OTHER_DELIMITER.search(cell) or ("," in cell and not numbers.is_number(cell)) for cell in row)
        for row in rows
    ]
    if 2 * sum(has_other_delimiter) > len(rows):
        return False
    lines = [" ".join(row) for row in rows]
    units = {numbers.split_unit(line)[1] for line in lines}
    has_date_and_number = any(dates.is_date(row[0]) and any(map(_NUMBER.fullmatch, row[1:])) for row in rows)
    is_one_value = all(map(is_typed_value, lines)) and len(units) == 1 and not has_date_and_number
    has_typed_cells = any(is_typed_value(cell) for row in rows for cell in row)
    has_single_name = len(sample[0]) == 1 and not sample[0][0].startswith("#")
    return not is_one_value and (has_typed_cells or not has_single_name)


def _reject_short_rows(records: Iterable[Record], layout: Layout) -> Iterator[Record]:
    """Whitespace cannot delimit an empty cell, so the cells of a short row may belong to any columns."""
    for line_number, row in records:
        if 0 < len(row) < layout.width and line_number >= layout.first_line and not row[0].startswith("#"):
            raise csv.Error(
                f"line {line_number} has {len(row)} cells, not {layout.width}. "
                "In a space-separated file, write a missing value as NA"
            )
        yield line_number, row
