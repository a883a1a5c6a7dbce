"""Pairs the values of a pandas Series with the rows of a DataFrame."""

import numpy as np
import pandas as pd
from pandas.api import types

from aqml._utils.arrays import Integers
from aqml.errors import DataError

_MAX_SAMPLE_ROWS, _MAX_SAMPLE_COLUMNS = 2000, 200
_MAX_BINS = 8
# The minimum z-score of a chi-squared statistic that counts as dependence.
_MIN_Z_SCORE = 6.0


def align_series(series: pd.Series, frame: pd.DataFrame, role: str, trust_index: bool = False) -> pd.Series:
    """Return `series`, which has the length of `frame`, in the order of the frame's rows.

    It is paired by index if it has the frame's labels in another order, and by position if either index is
    the default one or the two share no label. Anything else is an error.
    """
    index = series.index
    if index.equals(frame.index):
        return series
    default_index = pd.RangeIndex(len(frame))
    has_default_index = index.equals(default_index) or frame.index.equals(default_index)
    is_shared = index.isin(frame.index) if index.nlevels == frame.index.nlevels else np.zeros(1, dtype=bool)
    advice = f"Pass {role}.to_numpy() to pair the rows by position"
    if is_shared.all() and index.is_unique:
        aligned = series.iloc[index.get_indexer(frame.index)]
        if has_default_index and not trust_index and not _is_index_intended(series, aligned, frame):
            raise DataError(
                f"{role} has the index of X in another order, but one of the two is the default 0, 1, 2, …, so "
                f"the pairing is ambiguous. {advice}, or {role}.loc[X.index] to pair them by index."
            )
        return aligned
    if has_default_index or not is_shared.any():
        return series
    mismatch = "has duplicate labels and differs from" if is_shared.all() else "only partly overlaps"
    raise DataError(
        f"The index of {role} {mismatch} the index of X. {advice}, or give both one unique index."
    )


def _is_index_intended(series: pd.Series, aligned: pd.Series, frame: pd.DataFrame) -> bool:
    """Return whether a default index labels the rows, or only results from `pd.Series(array)` or a reset.

    The two cases have the same indexes. But under the wrong pairing the values are independent of the columns.
    """
    rows = np.random.default_rng(0).permutation(len(frame))[:_MAX_SAMPLE_ROWS]
    sample = frame.iloc[rows, :: frame.shape[1] // _MAX_SAMPLE_COLUMNS + 1]
    columns = [_compute_bins(column) for _, column in sample.items()]
    by_index, by_position = (
        max((_measure_dependence(bins, column) for column in columns), default=0.0)
        for bins in (_compute_bins(aligned.iloc[rows]), _compute_bins(series.iloc[rows]))
    )
    if max(by_index, by_position) > max(_MIN_Z_SCORE, 2 * min(by_index, by_position)):
        return by_index > by_position
    # A Series from a frame's column has a name, and pd.Series(array) has neither a name nor its own index.
    return series.name is not None or not series.index.equals(pd.RangeIndex(len(series)))


def _compute_bins(series: pd.Series) -> Integers:
    """Return quantile bins for numbers, and for other values the most frequent ones and a remainder."""
    bin_count = int(np.clip(np.sqrt(len(series) / 5), 2, _MAX_BINS))
    if types.is_any_real_numeric_dtype(series) and series.nunique() > _MAX_BINS:
        ranks = series.rank(pct=True).to_numpy(dtype=float, na_value=0)
        return np.ceil(ranks * bin_count).astype(np.int64)
    codes = pd.factorize(series.astype("str"), use_na_sentinel=False)[0]
    frequency_ranks = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
    return np.minimum(frequency_ranks[codes], _MAX_BINS)


def _measure_dependence(first: Integers, second: Integers) -> float:
    """Return the z-score of the G-test of independence, which rare bins inflate less than Pearson's test."""
    counts = np.zeros((_MAX_BINS + 1, _MAX_BINS + 1))
    np.add.at(counts, (first, second), 1)
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(first)
    statistic = 2 * np.sum(counts[counts > 0] * np.log(counts[counts > 0] / expected[counts > 0]))
    degrees_of_freedom = max(1, (len(np.unique(first)) - 1) * (len(np.unique(second)) - 1))
    return float((statistic - degrees_of_freedom) / np.sqrt(2 * degrees_of_freedom))
