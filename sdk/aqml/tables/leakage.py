"""Finds columns that predict the target almost perfectly by themselves, which indicates target leakage."""

import numpy as np
import pandas as pd

from aqml._utils.arrays import Floats

_SAMPLE_ROWS, _MIN_ROWS = 2000, 30
# The maximum error of a leaking column, as a fraction of the error of a random row order.
_MAX_CLASS_ERROR_FRACTION, _MAX_RANK_ERROR_FRACTION = 0.03, 0.005


def find_leaking_columns(values: Floats, target: Floats, is_classification: bool) -> list[int]:
    """Return the column indices in whose sort order each row's target predicts the next row's."""
    if len(target) < _MIN_ROWS:
        return []
    # Shuffled, as a sorted table would otherwise predict itself through any column with ties.
    rows = np.random.default_rng(0).permutation(len(target))[:_SAMPLE_ROWS]
    y_true = np.asarray(
        target[rows] if is_classification else pd.Series(target[rows]).rank(), dtype=np.float64
    )

    def compute_error(sorted_target: Floats) -> float:
        differences = np.diff(sorted_target)
        return float(np.count_nonzero(differences) if is_classification else np.square(differences).sum())

    chance_error, min_error = compute_error(y_true), compute_error(np.sort(y_true))
    if chance_error < min_error + _MIN_ROWS / 2:
        return []
    max_error = min_error + (chance_error - min_error) * (
        _MAX_CLASS_ERROR_FRACTION if is_classification else _MAX_RANK_ERROR_FRACTION
    )
    orders = (np.argsort(column[rows], kind="stable") for column in values.T)
    return [index for index, order in enumerate(orders) if compute_error(y_true[order]) <= max_error]
