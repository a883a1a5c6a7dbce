"""Reads Excel and OpenDocument workbooks."""

import datetime
import itertools
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import python_calamine as calamine

from aqml._utils.text import format_names, format_unknown_name
from aqml.errors import DataError
from aqml.tables import cells
from aqml.tables.readers.layout import SAMPLE_ROWS, Layout, Record, detect_file_mark, is_filled
from aqml.tables.readers.records import generate_sources
from aqml.tables.source import ExpectedTable, Source

MAX_UNPACKED_BYTES = 1 << 30
# A sheet is the table if no other comes within this factor of its size, as notes and summaries do not.
_MIN_SIZE_RATIO = 3


def read_sheet(path: Path, name: str | None, expected: ExpectedTable) -> Iterator[Source]:
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
                    raise DataError(
                        f"{path} unpacks to more than {MAX_UNPACKED_BYTES >> 30} GiB. Save it as CSV."
                    )
        with path.open("rb") as file, calamine.load_workbook(file) as book:
            sheet = _get_named_sheet(book, name) if name else _select_largest_sheet(book, path)
            notes = (f"Read the sheet {sheet.name!r}.",) * (len(book.sheet_names) > 1)
            rows = dict(enumerate(sheet.to_python(), start=sheet.start[0] + 1 if sheet.start else 1))
    except (calamine.CalamineError, zipfile.BadZipFile) as error:
        raise DataError(f"{path} cannot be read as a workbook: {error}") from error

    def generate_records() -> Iterator[Record]:
        return ((row_number, list(map(_format_sheet_cell, row))) for row_number, row in rows.items())

    def build_frame(records: Iterable[Record], _width: int) -> pd.DataFrame:
        row_numbers = [row_number for row_number, _ in records]
        columns = zip(*(rows[row_number] for row_number in row_numbers), strict=True)
        return pd.DataFrame(dict(enumerate(map(_build_column, columns)))).set_axis(row_numbers)

    sample = list(itertools.islice(filter(is_filled, generate_records()), SAMPLE_ROWS))
    layout = Layout.from_sample(str(path), sample, expected)
    # Only a cell that was typed as text shows the author's decimal mark.
    sample_cells = (
        cell for row_number, _ in sample if row_number >= layout.first_line for cell in rows[row_number]
    )
    decimal_mark = detect_file_mark(
        cells.normalize_text(cell) for cell in sample_cells if isinstance(cell, str)
    )
    layout = layout.__replace__(decimal_mark=decimal_mark, notes=notes + layout.notes)
    return generate_sources(layout, generate_records(), expected, build_frame=build_frame)


def _get_named_sheet(book: Any, name: str) -> Any:
    if name not in book.sheet_names:
        raise DataError(format_unknown_name("sheet", name, book.sheet_names))
    return book.get_sheet_by_name(name, load_merged_cells=False)


def _select_largest_sheet(book: Any, path: Path) -> Any:
    visible_worksheet = calamine.SheetTypeEnum.WorkSheet, calamine.SheetVisibleEnum.Visible
    sheets = [
        book.get_sheet_by_name(s.name, load_merged_cells=False)
        for s in book.sheets_metadata
        if (s.typ, s.visible) == visible_worksheet
    ]
    max_cell_count = max((sheet.height * sheet.width for sheet in sheets), default=0)
    if not max_cell_count:
        raise DataError(f"{path} is empty.")
    candidate_sheets = [
        sheet for sheet in sheets if _MIN_SIZE_RATIO * sheet.height * sheet.width > max_cell_count
    ]
    if len(candidate_sheets) > 1:
        names = [sheet.name for sheet in candidate_sheets]
        raise DataError(
            f"{path} has tables in {format_names(names)}. Name one, as in {path.name}#{names[0]}."
        )
    return candidate_sheets[0]


def _format_sheet_cell(cell: object) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _build_column(column: tuple[Any, ...]) -> pd.Series:
    """Return a typed column if all cells have one type, else text that is parsed as in a CSV file."""
    series = pd.Series([None if cell == "" else cell for cell in column], dtype=object)
    cell_types = set(map(type, column if "" not in column else series.dropna()))
    if cell_types <= {int, float} or cell_types in ({bool}, {datetime.timedelta}):
        return series.infer_objects().convert_dtypes()
    texts = series.map(
        lambda cell: cell if isinstance(cell, str) else cells.format_cell(cell).removesuffix(".0"),
        na_action="ignore",
    )
    return texts.astype("str")
