"""Normalises the text of cells."""

import re
import unicodedata

import numpy as np
import pandas as pd

from aqml._utils.arrays import Integers
from aqml.errors import DataError

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "nat", "null", "none", "missing", "?", "-", "--", "–", "—", "."}
    | {"#n/a", "#na", "<na>", "\\n", "#div/0!", "#value!", "#num!"}
)
# Full-width characters map to ASCII. NUL is the padding of fixed-width exports.
_CHARACTER_MAP = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)} | {0: None, 0xFEFF: None}
_THREE_DECIMALS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


def normalize_text(cell: object, keep_case: bool = False) -> str:
    """Return one spelling for every letter case, spacing, character width and Unicode composition."""
    text = str(cell)
    if not text.isascii() or "\0" in text:
        text = unicodedata.normalize("NFC", text).translate(_CHARACTER_MAP)
    text = " ".join(text.split())
    return text if keep_case else text.casefold()


def format_cell(cell: object) -> str:
    """Return a typed cell as text. The float 1.234 gets a fourth decimal, so that it never parses as 1234."""
    text = str(cell)
    return text + "0" if isinstance(cell, float) and _THREE_DECIMALS.fullmatch(text) else text


def factorize_cells(series: pd.Series) -> tuple[Integers, list[object]]:
    """Return each row's index into the distinct cells, and those cells. The last is "", for missing values."""
    try:
        codes, distinct = pd.factorize(series)
    except TypeError as error:
        raise DataError(
            f"Column {series.name!r} holds lists or other containers, not single values."
        ) from error
    return (codes % (len(distinct) + 1)).astype(np.int64), [*distinct.tolist(), ""]


def factorize_texts(series: pd.Series) -> tuple[Integers, list[str]]:
    """Like `factorize_cells`, with each cell as normalised text."""
    codes, distinct = factorize_cells(series)
    return codes, list(map(normalize_text, distinct))
