"""Turns the records below a file's header into Sources, and accounts for each line that it skips."""

import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from aqml._utils.text import format_names
from aqml.errors import DataError
from aqml.tables.readers.footers import count_footer_rows
from aqml.tables.readers.layout import SAMPLE_ROWS, Layout, Record, Row
from aqml.tables.source import MAX_CELLS, ExpectedTable, SkippedLine, Source

_BLOCK_CELLS, _MIN_BLOCK_ROWS = 50_000, 50
_PADDING = "\ufeff \t\xa0"

# Takes records of one width, and that width. The frame's index is their line numbers.
type FrameBuilder = Callable[[Iterable[Record], int], pd.DataFrame]


def build_text_frame(records: Iterable[Record], width: int) -> pd.DataFrame:
    """Return columns of Arrow strings, so that only one block of cells exists as Python objects."""
    line_numbers, chunks = [np.empty(0, dtype=np.int64)], []
    for block in itertools.batched(records, max(_MIN_BLOCK_ROWS, _BLOCK_CELLS // width), strict=False):
        line_numbers.append(np.array([line_number for line_number, _ in block]))
        texts = pa.array(list(itertools.chain.from_iterable(row for _, row in block)), pa.large_string())
        texts = texts.take(np.arange(len(texts)).reshape(-1, width).T.ravel())
        texts = pc.if_else(pc.equal(texts, ""), None, texts)
        chunks.append([texts.slice(index * len(block), len(block)) for index in range(width)])
    columns = [
        pa.chunked_array([chunk[index] for chunk in chunks], pa.large_string()) for index in range(width)
    ]
    frame: pd.DataFrame = pa.table(columns, names=list(map(str, range(width)))).to_pandas()
    return frame.set_axis(np.concatenate(line_numbers))


def generate_sources(
    layout: Layout,
    records: Iterable[Record],
    expected: ExpectedTable,
    cells_per_chunk: int | None = None,
    build_frame: FrameBuilder = build_text_frame,
) -> Iterator[Source]:
    """Yield the table whole or, with `cells_per_chunk`, in chunks. `records` are all of the file's."""
    pending_lines: list[SkippedLine] = []
    rows = _select_rows(layout, records, pending_lines)
    notes = layout.notes
    for chunk, is_last in _split_rows(layout, rows, cells_per_chunk):
        frame = build_frame(chunk, layout.width)
        if frame.empty:
            raise DataError(f"{layout.label} has a header but no rows.")
        frame = _remove_margins(layout, frame)
        row_count = len(frame) - (count_footer_rows(frame, expected) if is_last and layout.has_footer else 0)
        last_line = frame.index[row_count - 1]
        skipped = tuple(line for line in pending_lines if line.number < last_line)
        del pending_lines[: len(skipped)]
        line_numbers = [line.number for line in skipped if not line.is_blank] + frame.index[
            row_count:
        ].tolist()
        note = (
            f"Skipped line{'s' * (len(line_numbers) > 1)} {format_names(line_numbers)}: "
            "no data, but empty cells, units, a repeated header, a note or a total."
        )
        yield Source(
            frame.iloc[:row_count],
            named=layout.header is not None,
            from_file=True,
            decimal_mark=layout.decimal_mark,
            notes=(*notes, note) if line_numbers else notes,
            skipped_lines=skipped,
            skipped_lines_note=note if line_numbers else None,
        )
        notes = ()


def _select_rows(layout: Layout, records: Iterable[Record], skipped: list[SkippedLine]) -> Iterator[Record]:
    """Yield the rows of data with exactly `layout.width` cells, and append the other lines to `skipped`."""
    width, header = layout.width, _strip_cells(layout.header or [])
    first_name = layout.header[0] if layout.header else None
    for record in records:
        line_number, row = record
        if line_number < layout.first_line:
            continue
        first_cell = row[0].strip(_PADDING) if row else ""
        if width == 1 and row == [""]:  # a missing value, which CSV writers quote in a single column
            yield record
        elif not first_cell and not any(map(str.strip, row)):
            skipped.append(SkippedLine(line_number, is_blank=len(row) < 2))
        elif (
            line_number == layout.unit_line
            or (first_cell == first_name and _strip_cells(row) == header)
            or (len(row) == 1 < width and first_cell.startswith("#"))
        ):
            skipped.append(SkippedLine(line_number, is_blank=False))
        elif len(row) == width:
            yield record
        elif any(map(str.strip, row[width:])):
            raise DataError(
                f"{layout.label} is not a regular table: line {line_number} has {len(row)} cells, not {width}."
            )
        else:
            yield line_number, row[:width] + [""] * (width - len(row))


def _strip_cells(row: Row) -> Row:
    return [text for cell in row if (text := cell.strip(_PADDING))]


def _split_rows(
    layout: Layout, rows: Iterator[Record], cells_per_chunk: int | None
) -> Iterator[tuple[Iterable[Record], bool]]:
    """Yield each chunk and whether it is the last, which has enough rows above any footer to identify it."""
    if not cells_per_chunk:
        yield _limit_rows(layout, rows), True
        return
    chunk_rows = max(1, cells_per_chunk // layout.width)
    buffer = list(itertools.islice(rows, chunk_rows + SAMPLE_ROWS))
    while len(buffer) == chunk_rows + SAMPLE_ROWS:
        yield buffer[:chunk_rows], False
        buffer = [*buffer[chunk_rows:], *itertools.islice(rows, chunk_rows)]
    yield buffer, True


def _limit_rows(layout: Layout, rows: Iterator[Record]) -> Iterator[Record]:
    yield from itertools.islice(rows, MAX_CELLS // layout.width)
    if next(rows, None):
        raise DataError(f"{layout.label} has more cells than the limit of {MAX_CELLS:,}.")


def _remove_margins(layout: Layout, frame: pd.DataFrame) -> pd.DataFrame:
    for index in layout.margins:
        if (texts := frame.iloc[:, index].dropna().astype(str).str.strip()).any():
            raise DataError(f"{layout.label} has {texts.max()!r} in a column with no name, beside its table.")
    frame = frame.iloc[:, list(layout.names)] if layout.margins else frame
    return frame.set_axis(list(layout.names.values()), axis=1)
