"""Reads Weka's ARFF format, dense or sparse."""

import dataclasses
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TextIO

from aqml.errors import DataError
from aqml.tables.readers.layout import Layout, Record, Row
from aqml.tables.readers.records import generate_sources
from aqml.tables.source import ExpectedTable, Source

_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.+)", re.IGNORECASE)
_COMMA_SEPARATED_VALUE = re.compile(rf"(?:^|,)\s*((?:\d+\s+)?(?:{_QUOTED})|[^,]*)")
_SPACE_SEPARATED_VALUE = re.compile(rf"{_QUOTED}|\S+")
_TRAILING_COMMENT = re.compile(rf"({_QUOTED})|(?:^|\s)%.*")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_PLAIN_TYPES = ("numeric", "real", "integer", "string", "date")


class _Attribute(NamedTuple):
    name: str
    is_nominal: bool
    sparse_default: str  # the value that a sparse row omits


def is_arff(file: TextIO) -> bool:
    """Return whether the first line that is not a comment declares a relation, and rewind `file`."""
    lines = (text for line in file if (text := line.strip()) and not text.startswith("%"))
    first_line = next(lines, "")
    file.seek(0)
    return first_line.lower().startswith("@relation")


def read_arff(
    file: TextIO, label: str, expected: ExpectedTable, cells_per_chunk: int | None
) -> Iterator[Source]:
    lines = enumerate(map(_remove_comment, file), start=1)
    attributes = _read_attributes(lines, label)
    layout = Layout(
        label, [attribute.name for attribute in attributes], len(attributes), ".", has_footer=False
    )
    dtypes = {attribute.name: "category" for attribute in attributes if attribute.is_nominal}
    for source in generate_sources(
        layout, _read_records(lines, attributes, label), expected, cells_per_chunk
    ):
        yield dataclasses.replace(source, frame=source.frame.astype(dtypes))


def _remove_comment(line: str) -> str:
    return (_TRAILING_COMMENT.sub(r"\1", line) if "%" in line else line).strip()


def _read_attributes(lines: Iterable[tuple[int, str]], label: str) -> list[_Attribute]:
    """Consume `lines` up to and including @data."""
    attributes: list[_Attribute] = []
    for line_number, line in lines:
        if line.lower() == "@data" and attributes:
            return attributes
        if not line.lower().startswith("@attribute"):
            continue
        match = _ATTRIBUTE.fullmatch(line)
        if match and match[2].startswith("{"):
            attributes.append(
                _Attribute(_unquote(match[1]), True, _unquote(_split_values(match[2][1:-1])[0]))
            )
        elif match and match[2].lower().startswith(_PLAIN_TYPES):
            attributes.append(_Attribute(_unquote(match[1]), False, "0"))
        else:
            raise DataError(
                f"{label}, line {line_number}: an ARFF attribute needs a name and one of the types "
                "numeric, nominal, string or date."
            )
    raise DataError(f"{label} is not valid ARFF: it needs @attribute lines followed by @data.")


def _read_records(
    lines: Iterable[tuple[int, str]], attributes: list[_Attribute], label: str
) -> Iterator[Record]:
    defaults = [attribute.sparse_default for attribute in attributes]
    for line_number, line in lines:
        try:
            yield line_number, _parse_row(line, defaults) if line else []
        except (ValueError, IndexError) as error:
            raise DataError(
                f"{label}, line {line_number}: expected one value for each of the {len(attributes)} attributes."
            ) from error


def _parse_row(line: str, defaults: Row) -> Row:
    if line.startswith("{") and line.endswith("}"):
        row = defaults.copy()
        for entry in filter(str.strip, _split_values(line[1:-1])):
            index, value = entry.split(maxsplit=1)
            row[int(index)] = _unquote(value)
        return row
    values = _split_values(line.removesuffix(","))
    if len(values) == 1 < len(defaults):
        values = _SPACE_SEPARATED_VALUE.findall(line)
    if len(values) != len(defaults):
        raise ValueError(f"The row has {len(values)} values.")
    return list(map(_unquote, values))


def _split_values(text: str) -> Row:
    return _COMMA_SEPARATED_VALUE.findall(text) if "'" in text or '"' in text else text.split(",")


def _unquote(value: str) -> str:
    value = value.strip()
    if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
        return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), value[1:-1])
    return value
