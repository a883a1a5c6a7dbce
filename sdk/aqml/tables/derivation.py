"""Infers from the values whether a Series was computed from a column row by row, or from other rows."""

import numpy as np
import pandas as pd
from pandas.api import types

# One reversal allows `abs` and `between`.
_MAX_SLOPE_REVERSALS = 1


def is_shifted(column: pd.Series, vector: pd.Series) -> bool:
    """Return whether `vector` is `column.shift(lag)`. For a periodic column that is a function of the row too."""
    for step in (1, -1):
        original, shifted = column.iloc[::step], vector.iloc[::step]
        lag = int(shifted.notna().argmax() - original.notna().argmax())
        if lag > 0 and np.array_equal(
            original.iloc[:-lag].dropna().to_numpy(dtype=object), shifted.dropna().to_numpy(dtype=object)
        ):
            return True
    return False


def is_derived(column: pd.Series, vector: pd.Series) -> bool:
    """Return whether `vector` is a function of `column` in the same row. Neither has missing values."""
    is_numeric = types.is_any_real_numeric_dtype(column) and types.is_any_real_numeric_dtype(vector)
    if is_numeric and np.allclose(column.to_numpy(float), vector.to_numpy(float), rtol=1e-6, atol=0):
        return True  # such as astype("float32")
    pairs = pd.DataFrame({"input": column, "output": vector}).drop_duplicates()
    if not pairs["input"].is_unique or vector.nunique() < 2:
        return False
    if 2 * len(pairs) <= len(column):
        return True  # repeated inputs confirm any mapping, such as `isin` or `map`
    # Any vector is a function of distinct inputs, so the function must also be piecewise monotonic.
    outputs = pairs.sort_values("input", key=_convert_to_sortable)["output"]
    has_repeated_outputs = 2 * vector.nunique() <= len(vector)
    if not has_repeated_outputs and (
        not types.is_any_real_numeric_dtype(vector) or (is_numeric and _has_values_of_other_rows(pairs))
    ):
        return False
    levels = outputs.to_numpy(float) if types.is_any_real_numeric_dtype(outputs) else pd.factorize(outputs)[0]
    slopes = np.sign(np.diff(levels))
    return bool(np.count_nonzero(np.diff(slopes[slopes != 0])) <= _MAX_SLOPE_REVERSALS)


def _convert_to_sortable(series: pd.Series) -> pd.Series:
    series = series.infer_objects()
    return series.astype("str") if series.dtype == object else series


def _has_values_of_other_rows(pairs: pd.DataFrame) -> bool:
    """Detect a shift of an increasing column, which is monotonic too, even after rows were dropped or shuffled."""
    inputs, outputs = pairs["input"].to_numpy(float), pairs["output"].to_numpy(float)
    return bool(np.mean(np.isin(outputs, inputs) & (outputs != inputs)) >= 0.5)
