"""Distinguishes the notes and totals below a table from its last rows of data."""

import numpy as np
import pandas as pd

from aqml.tables import cells
from aqml.tables.numbers import ParsedNumbers, is_number
from aqml.tables.readers.layout import is_typed_value
from aqml.tables.source import ExpectedTable

_MAX_FOOTER_ROWS = 20
_CONTEXT_ROWS = 100
_SUMMARY_WORDS = {"total", "totals", "sum", "grand total", "average", "mean", "summe", "gesamt"}
_SUMMARY_TOLERANCE = 0.005


def count_footer_rows(frame: pd.DataFrame, expected: ExpectedTable) -> int:
    """Return how many of the last rows of `frame` are notes or summaries. The first row is always data."""
    if frame.shape[1] < 2:
        return 0
    candidates: list[dict[int, str]] = []
    for row_index in range(len(frame) - 1, max(0, len(frame) - 1 - _MAX_FOOTER_ROWS), -1):
        row = enumerate(frame.iloc[row_index].tolist())
        filled = {
            index: text for index, cell in row if pd.notna(cell) and (text := cells.normalize_text(cell))
        }
        if not (filled and (_has_note_form(filled) or _has_summary_form(filled))):
            break
        index, label = next(iter(filled.items()))
        if expected.is_category(label) or _count_rows_with(frame.iloc[:, index], label) > 1:
            break
        candidates.append(filled)
    # A candidate that is data becomes part of the body, which changes the sums for the rows below it.
    while candidates and not _is_footer(candidates[-1], frame.iloc[: len(frame) - len(candidates)]):
        candidates.pop()
    return len(candidates)


def _has_note_form(filled: dict[int, str]) -> bool:
    text = filled.get(0, "")
    return list(filled) == [0] and (" " in text or not text[0].isalnum()) and not is_typed_value(text)


def _has_summary_form(filled: dict[int, str]) -> bool:
    label, *values = filled.values()
    return label.rstrip(":") in _SUMMARY_WORDS and all(map(is_number, values))


def _count_rows_with(series: pd.Series, text: str) -> int:
    codes, texts = cells.factorize_texts(series)
    return int(np.array([other == text for other in texts])[codes].sum())


def _is_footer(filled: dict[int, str], body: pd.DataFrame) -> bool:
    (label_index, label), *values = filled.items()
    context = [
        [cells.normalize_text(cell) for cell in series.dropna().tolist()]
        for _, series in body.tail(_CONTEXT_ROWS).items()
    ]
    labels = [text for text in context[label_index] if text not in cells.MISSING]
    if labels and all(map(is_typed_value, labels)):
        return True
    if not _has_summary_form(filled):
        # "Patient 40" below "Patient 39" is a row whose other cells are missing.
        has_same_form = bool(labels) and all(text.count(" ") == label.count(" ") for text in labels)
        return not (has_same_form and label[0].isalnum() and ":" not in label)
    omits_required_text = any(
        len(texts) == min(len(body), _CONTEXT_ROWS) > 1 and not any(map(is_number, texts))
        for index, texts in enumerate(context)
        if index not in filled
    )
    match_count = sum(_is_sum_or_mean(text, body.iloc[:, index]) for index, text in values)
    is_verified = len(body) > 1 and 2 * match_count >= len(values) > 0
    return not values or is_verified or (omits_required_text and len(values) < len(context) - 2)


def _is_sum_or_mean(text: str, series: pd.Series) -> bool:
    parsed = ParsedNumbers.from_series(pd.concat([series.astype("str"), pd.Series([text])]))
    for values in (parsed.with_point, parsed.with_comma):
        if (
            len(present := values[:-1][np.isfinite(values[:-1])])
            and np.isclose(values[-1], [present.sum(), present.mean()], rtol=_SUMMARY_TOLERANCE, atol=0).any()
        ):
            return True
    return False
