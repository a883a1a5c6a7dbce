"""Converts a target to class indices or numbers, and infers the task that it implies."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

from aqml._utils.arrays import Floats, Integers
from aqml._utils.text import format_names
from aqml.errors import DataError
from aqml.options import TaskType
from aqml.tables import categories, cells, numbers
from aqml.tables.inference import infer_column, infer_number_column
from aqml.tables.schema import Column
from aqml.tables.source import Source
from aqml.tables.vectors import read_vector as read_vector

MAX_CLASSES = 100
_MAX_INFERRED_CLASSES = 20


def check_single_target(y: Any, source: Source | None = None) -> None:
    """Refuse a `y` with several columns, or one that names several columns of `source`."""
    names = y.split(",") if isinstance(y, str) else y
    is_name_list = (
        source is not None
        and isinstance(names, list | tuple | pd.Index)
        and not (source.find(y) is not None if isinstance(y, str) else len(y) == len(source.frame))
        and all(isinstance(name, str) and source.find(name) is not None for name in names)
    )
    if is_name_list:
        count = len(names)
    elif isinstance(y, list | tuple):
        count = len(y[0]) if y and isinstance(y[0], list | tuple | np.ndarray) else 1
    else:
        count = y.shape[1] if len(getattr(y, "shape", ())) == 2 else 1
    if count > 1:
        raise DataError(
            f"y has {count} targets, but a model predicts one target. Run one search for each, or wrap "
            "an estimator in scikit-learn's MultiOutputRegressor or MultiOutputClassifier."
        )


def parse_file_labels(target: pd.Series, source: Source) -> pd.Series:
    """Give a file's target its type: booleans, numbers or text. Whole numbers are integers."""
    if not isinstance(target.dtype, pd.StringDtype):
        return target.convert_dtypes()
    parsed = numbers.ParsedNumbers.from_series(target)
    is_present = target.notna().to_numpy()
    if not (is_present & (parsed.is_invalid | parsed.is_missing)).any():
        if target.dropna().str.lower().isin(numbers.BOOLEANS).all():
            return pd.Series(parsed.with_point, name=target.name).astype("boolean")
        if not _has_significant_spelling(target.dropna()):
            return pd.Series(parse_quantities(target, source), name=target.name).convert_dtypes()
    # Each class gets its most frequent spelling.
    labels = target.value_counts().sort_index().sort_values(ascending=False, kind="stable").index
    spellings = {_get_class_key(label): label for label in reversed(labels)}
    return target.map({label: spellings[_get_class_key(label)] for label in labels})


def _has_significant_spelling(labels: pd.Series) -> bool:
    """Return whether numeric labels are codes such as 007, or differ only as text, as 1.1 and 1.10 do."""
    if labels.nunique() > min(MAX_CLASSES, len(labels) / 2):
        return False
    texts = cells.factorize_texts(labels)[1]
    return categories.has_equal_numbers(texts) or bool(labels.str.fullmatch(r"0\d+").any())


def _get_class_key(label: object) -> object:
    """In a file, "Yes", "yes" and "yes." are one class. Codes such as Aa and aa differ by their case."""
    if not isinstance(label, str):
        return label
    text = cells.normalize_text(label, keep_case=True)
    word = text.removesuffix(".")
    if len(word) > 2 or word.lower() in ("no", "ok"):
        return categories.get_text_key(text.casefold()) or text.casefold()
    return text


def infer_task(target: pd.Series) -> TaskType:
    present = target.dropna()
    distinct_count = present.nunique()
    if types.is_bool_dtype(present) or distinct_count <= 2:
        return "classification"
    if not types.is_numeric_dtype(present):
        is_quantity = distinct_count > _MAX_INFERRED_CLASSES and infer_column("y", present).kind == "number"
        return "regression" if is_quantity else "classification"
    counts = present.value_counts()
    is_whole = bool(np.all(np.mod(counts.index.to_numpy(dtype=float).clip(-1e300, 1e300), 1) == 0))
    has_few_values = distinct_count <= _MAX_INFERRED_CLASSES and distinct_count * 2 <= len(present)
    # Codes for many classes are consecutive and about equally frequent; measurements have tails.
    is_balanced = distinct_count <= MAX_CLASSES and counts.min() >= max(5, counts.max() / 2)
    is_consecutive = present.max() - present.min() + 1 == distinct_count
    return (
        "classification"
        if is_whole and (has_few_values or (is_balanced and is_consecutive))
        else "regression"
    )


def infer_target_column(target: pd.Series, source: Source) -> Column:
    return infer_number_column(str(target.name or "y"), target, source.decimal_mark)


def parse_quantities(target: pd.Series, source: Source, column: Column | None = None) -> Floats:
    """Return a regression target's values. `column` is `Schema.target_column`, its format in training."""
    return (column or infer_target_column(target, source)).read(target, source.decimal_mark)


def encode_classes(target: pd.Series) -> tuple[Integers, NDArray[Any]]:
    """Return each row's index into the sorted labels, and those labels. `target` has no missing value."""
    if types.is_float_dtype(target):
        Column(str(target.name or "y"), "number").read(target)  # rejects infinities
    values = target.to_numpy()
    try:
        codes, labels = pd.factorize(values, sort=True)
    except TypeError:
        codes, labels = pd.factorize(values)
    return codes.astype(np.int64), labels


def encode_with_classes(target: pd.Series, classes: NDArray[Any]) -> tuple[Integers, NDArray[Any]]:
    """Return each row's index into `classes`, and `classes` extended by the labels that are new."""
    if classes.dtype.kind in "biuf" and isinstance(target.dtype, pd.StringDtype):
        parsed = numbers.ParsedNumbers.from_series(target)
        if not (parsed.is_invalid | parsed.is_missing).any():
            values = parsed.to_values("y", None, None, is_fixed=False)
            is_lossless = np.isfinite(values).all() and np.array_equal(values.astype(classes.dtype), values)
            target = pd.Series(values.astype(classes.dtype) if is_lossless else values)
    codes, labels = encode_classes(target)
    indices = pd.Index(classes, dtype=object).get_indexer(pd.Index(labels, dtype=object))
    key_functions: list[Callable[[object], object]] = [_get_class_key]
    if types.is_numeric_dtype(target):  # pandas.read_csv turns the label "007" into 7
        key_functions.append(lambda label: categories.get_value_key(cells.normalize_text(label)))
    for get_key in key_functions:
        index_by_key = {get_key(label): index for index, label in enumerate(classes)}
        if len(index_by_key) == len(classes):
            indices = np.where(
                indices < 0, [index_by_key.get(get_key(label), -1) for label in labels], indices
            )
    is_new = indices < 0
    if is_new.all():
        raise DataError(
            f"y has {format_names(labels.tolist())}, but the model's classes are {format_names(classes.tolist())}."
        )
    indices[is_new] = len(classes) + np.arange(is_new.sum())
    extended = np.concatenate([classes, labels[is_new]], dtype=object) if is_new.any() else classes
    return indices[codes].astype(np.int64), extended
