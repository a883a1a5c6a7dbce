"""Maps text cells to category indices."""

import re
from collections import Counter

import numpy as np

from aqml._utils.arrays import Floats, Integers
from aqml.tables import cells
from aqml.tables.numbers import parse_number

OTHER_CATEGORY = -1
MISSING_CATEGORY = ""
# A model file holds no text that occurs in fewer training rows.
MIN_CATEGORY_ROWS = 5
_WHOLE_FLOAT = re.compile(r"(-?\d+)\.0+")


def get_text_key(text: str) -> str:
    """Return the category of normalised `text`. 1.0 is "1", as a column of integers may have become floats."""
    if text in cells.MISSING and text != "none":
        return MISSING_CATEGORY
    match = _WHOLE_FLOAT.fullmatch(text)
    return match[1] if match else text.removesuffix(".")


def get_value_key(text: str) -> str:
    """Like `get_text_key`, but equal numbers are one category, so that the integer 7 matches "007"."""
    value = parse_number(text)
    return get_text_key(text) if value is None or abs(value) > 2**53 else repr(value).removesuffix(".0")


def has_equal_numbers(texts: list[str]) -> bool:
    """Return whether two categories are equal as numbers, as "1.1" and "1.10", or "007" and "7", are."""
    return len(set(map(get_text_key, texts))) > len(set(map(get_value_key, texts)))


def select_categories(texts: list[str], row_counts: Integers, max_count: int) -> tuple[str, ...]:
    """Return the `max_count` most frequent categories with at least MIN_CATEGORY_ROWS rows, sorted.

    The missing category holds no text, so it is included whenever it occurs.
    """
    frequencies: Counter[str] = Counter()
    for text, row_count in sorted(zip(texts, row_counts.tolist(), strict=True)):
        frequencies[get_text_key(text)] += row_count
    missing = [MISSING_CATEGORY] if frequencies.pop(MISSING_CATEGORY, 0) else []
    most_frequent = frequencies.most_common(max_count - len(missing))
    return tuple(
        sorted(missing + [key for key, row_count in most_frequent if row_count >= MIN_CATEGORY_ROWS])
    )


def encode_categories(texts: list[str], categories: tuple[str, ...], match_text: bool) -> Floats:
    """Return each text's index in `categories`, or OTHER_CATEGORY."""
    get_key = get_text_key if match_text else get_value_key
    indices = {get_key(category): index for index, category in enumerate(categories)}
    indices |= {category: index for index, category in enumerate(categories)}
    return np.array([indices.get(get_key(text), OTHER_CATEGORY) for text in texts], dtype=float)
