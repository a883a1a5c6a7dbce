"""Reads `sample_weight` and `class_weight`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from aqml._utils.arrays import Floats, Mask
from aqml._utils.text import format_names
from aqml.errors import DataError, OptionError
from aqml.tables import target as targets
from aqml.tables.source import Source

MAX_WEIGHT = 1e100  # sums of such weights stay finite


def parse_sample_weight(vector: pd.Series, source: Source, is_usable: Mask) -> Floats:
    """`vector` is the result of `read_vector`. A row outside `is_usable` needs no weight, and gets 0."""
    weights = np.zeros(len(vector))
    weights[is_usable] = targets.parse_quantities(vector[is_usable].rename("sample_weight"), source)
    if (is_invalid := ~(weights >= 0)).any():
        row = int(is_invalid.argmax())
        raise DataError(
            f"sample_weight must be a number of at least 0, but is {weights[row]} in row {row + 1}."
        )
    if not weights.any():
        raise DataError("sample_weight is zero in every row. At least one weight must be positive.")
    return weights


def compute_class_weight(
    class_weight: Any, classes: NDArray[Any], class_indices: Floats, sample_weight: Floats | None
) -> Floats:
    """Return one weight for each of `classes`, as scikit-learn's function of this name does."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(class_indices.astype(np.int64), sample_weight)
        return np.asarray(totals.mean() / totals, dtype=float)
    if not (isinstance(class_weight, Mapping | pd.Series) and len(class_weight)):
        raise OptionError(
            f"class_weight={class_weight!r:.60} is not valid. Give 'balanced', or a dict from label to weight."
        )
    labels, values = zip(*class_weight.items(), strict=True)
    try:
        indices = targets.encode_with_classes(pd.Series(labels), classes)[0]
    except DataError:  # no label is a class
        indices = np.full(len(labels), len(classes))
    if unknown := [label for label, index in zip(labels, indices, strict=True) if index >= len(classes)]:
        raise OptionError(
            f"class_weight has the labels {format_names(unknown)}, "
            f"but the classes are {format_names(classes.tolist())}."
        )
    weights = np.ones(len(classes))
    weights[indices] = pd.to_numeric(pd.Series(values), errors="coerce")
    if not ((weights > 0) & (weights <= MAX_WEIGHT)).all():
        raise OptionError(f"Each class_weight must be a positive number, not {format_names(values)}.")
    return weights
