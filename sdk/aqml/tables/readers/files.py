"""Opens a table file. Its first bytes determine the format, as exports often have the wrong extension."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import chardet
import pandas as pd

from aqml.errors import DataError
from aqml.tables.readers.arff import is_arff, read_arff
from aqml.tables.readers.delimited import read_delimited
from aqml.tables.source import MAX_CELLS, ExpectedTable, Source

MAX_FILE_BYTES = 2 << 30
_PARQUET, _GZIP, _WORKBOOKS = b"PAR1", b"\x1f\x8b", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_SAMPLE_BYTES = 1 << 20
_FIELD = re.compile(rb"[^,;\t\r\n]*[,;\t\r\n]?")
_LATIN_LETTER = re.compile(rb"[A-Za-z]")
# chardet has no prior, and one accented word fits many Latin code pages. These words favour Windows-1252.
_WESTERN_CONTEXT = b"the value of the row "
# Obsolete code pages that chardet otherwise prefers for short Western text.
_OBSOLETE_ENCODINGS = (
    *("iso8859-3", "iso8859-4", "iso8859-10", "iso8859-14", "hp-roman8", "ptcp154"),
    *("mac-iceland", "mac-latin2", "mac-turkish", "cp720", "cp1006"),
)


def read_file(
    path: Path, cells_per_chunk: int | None = None, expected: ExpectedTable | None = None
) -> Iterator[Source]:
    """Yield the table whole or, with `cells_per_chunk`, in chunks. The path BOOK#SHEET selects a sheet."""
    sheet_name, expected = None, expected or ExpectedTable()
    if "#" in path.name and not path.exists():
        book_name, _, sheet_name = path.name.partition("#")
        path = path.with_name(book_name or path.name)
    try:
        with path.open("rb") as file:
            if not file.seekable():
                raise DataError(f"{path} is a pipe, but a table is read more than once. Save it to a file.")
            signature = file.read(4)
        with gzip.open(path) if signature.startswith(_GZIP) else path.open("rb") as content:
            if not cells_per_chunk:
                _check_size(content, path)
            if signature in _WORKBOOKS or sheet_name:
                from aqml.tables.readers.sheets import read_sheet

                yield from read_sheet(path, sheet_name, expected)
            elif signature == _PARQUET:
                yield from _read_parquet(path, cells_per_chunk)
            else:
                text = io.TextIOWrapper(content, _detect_encoding(content, path), newline="")
                read_text = read_arff if is_arff(text) else read_delimited
                yield from read_text(text, str(path), expected, cells_per_chunk)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from error
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not a table in one text encoding: {error}.") from error
    except (EOFError, zlib.error) as error:
        raise DataError(f"Cannot read {path}: {error}.") from error


def _check_size(content: Any, path: Path) -> None:
    content.seek(MAX_FILE_BYTES)
    if content.read(1):
        raise DataError(f"{path} is larger, uncompressed, than the limit of {MAX_FILE_BYTES >> 30} GiB.")
    content.seek(0)


def _detect_encoding(content: Any, path: Path) -> str:
    # Numbers and repeated categories distort chardet's letter statistics, so its sample is the first field,
    # which has any signature, and each distinct non-ASCII field of the first block that has one.
    blocks = iter(lambda: content.read(_SAMPLE_BYTES) + content.readline(_SAMPLE_BYTES), b"")
    block = next((block for block in blocks if not block.isascii() or b"\0" in block), b"")
    first_field, *fields = dict.fromkeys(_FIELD.findall(block))
    words = b"".join(field for field in fields if not field.isascii() or b"\0" in field)
    is_latin = b"\0" not in block and _LATIN_LETTER.search(words or first_field)
    sample = first_field + words + (_WESTERN_CONTEXT if is_latin else b"")
    content.seek(0)
    result = chardet.detect(sample, prefer_superset=True, exclude_encodings=_OBSOLETE_ENCODINGS)
    if not (encoding := result["encoding"]):
        raise DataError(f"{path} is not a table that aqml reads. Save it as CSV, Excel or Parquet.")
    return encoding


def _read_parquet(path: Path, cells_per_chunk: int | None) -> Iterator[Source]:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            row_count, column_count = file.metadata.num_rows, max(1, file.metadata.num_columns)
            if not cells_per_chunk and row_count * column_count > MAX_CELLS:
                raise DataError(f"{path} has {row_count * column_count:,} cells; the limit is {MAX_CELLS:,}.")
            is_whole = not (cells_per_chunk and row_count)
            for chunk in (
                [file.read()]
                if is_whole
                else file.iter_batches(max(1, (cells_per_chunk or 0) // column_count))
            ):
                frame: pd.DataFrame = chunk.to_pandas(types_mapper={pyarrow.int64(): pd.Int64Dtype()}.get)
                # An index with a name, such as a time or a key, is one of the table's columns.
                yield Source(frame.reset_index(drop=not all(frame.index.names)), named=True)
    except pyarrow.ArrowException as error:
        raise DataError(f"{path} cannot be read as Parquet: {error}") from error
