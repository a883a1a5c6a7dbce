"""Encodes categories by their effect on the target.

The effects of all columns are fitted together, as random effects beside a linear model. A plain mean per category
would also hold the variance of every other column.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import fdtrc

from aqml._utils.arrays import Floats, Integers
from aqml_server.training.aggregates import MIN_GROUP_ROWS
from aqml_server.training.linear import LinearSmoother

FOLD_COUNT = 5
_BACKFITTING_ROUNDS = 4
_MAX_OUTPUTS = 8
_MIN_PRIOR_ROWS, _MAX_PRIOR_ROWS = 0.05, 1000.0


@dataclass(frozen=True)
class Encoding:
    table: Floats  # categories × outputs
    out_of_fold: Floats  # rows × outputs: what a model must train on, or it would overrate the column


def compute_p_value(codes: Integers, targets: Floats) -> float:
    """Of the one-way analysis of variance, with the smallest over the outputs corrected for their number."""
    ratios, between_df, within_df = _compute_f_ratios(codes, targets)
    return (
        float(fdtrc(between_df, within_df, ratios.max()) * len(ratios)) if between_df and within_df else 1.0
    )


def fit_encodings(
    codes: list[Integers], sizes: list[int], targets: Floats, linear: LinearSmoother, fold_indices: Integers
) -> list[Encoding]:
    """codes[i] holds each row's category, below sizes[i]. A category with under 5 rows gets no effect."""
    is_common = [
        np.bincount(column, minlength=size) >= MIN_GROUP_ROWS
        for column, size in zip(codes, sizes, strict=True)
    ]
    tables = _backfit(codes, is_common, targets, linear)
    effects = sum(table[column] for table, column in zip(tables, codes, strict=True))
    residuals = targets - linear(targets - effects)
    out_of_fold = np.zeros((len(codes), *targets.shape))
    for fold_index in range(FOLD_COUNT):
        if (is_training := fold_indices != fold_index).any():
            fold_tables = _backfit(
                [column[is_training] for column in codes], is_common, residuals[is_training]
            )
            for encoded, table, column in zip(out_of_fold, fold_tables, codes, strict=True):
                encoded[~is_training] = table[column[~is_training]]
    return [_reduce_outputs(table, encoded) for table, encoded in zip(tables, out_of_fold, strict=True)]


def _backfit(
    codes: list[Integers], is_common: list[Any], targets: Floats, linear: LinearSmoother | None = None
) -> list[Floats]:
    tables = [np.zeros((len(mask), targets.shape[1])) for mask in is_common]
    residuals, linear_part = targets - targets.mean(axis=0), np.zeros(targets.shape)
    for _ in range(_BACKFITTING_ROUNDS if linear or len(codes) > 1 else 1):
        if linear:
            residuals += linear_part
            linear_part = linear(residuals)
            residuals -= linear_part
        for index, column in enumerate(codes):
            residuals += tables[index][column]
            tables[index] = (
                _compute_shrunk_means(column, residuals, len(tables[index])) * is_common[index][:, None]
            )
            residuals -= tables[index][column]
    return tables


def _compute_shrunk_means(codes: Integers, targets: Floats, size: int) -> Floats:
    """Empirical Bayes: the prior counts as (variance within categories / variance between them) rows."""
    ratios, between_df, _ = _compute_f_ratios(codes, targets)
    prior_rows = len(codes) / (between_df + 1) / max(float(ratios.mean()) - 1, 1e-9)
    counts = np.bincount(codes, minlength=size) + np.clip(prior_rows, _MIN_PRIOR_ROWS, _MAX_PRIOR_ROWS)
    return _sum_by_category(codes, targets, size) / counts[:, None]


def _compute_f_ratios(codes: Integers, targets: Floats) -> tuple[Floats, int, int]:
    counts, centred = np.bincount(codes), targets - targets.mean(axis=0)
    category_count = int(np.count_nonzero(counts))
    between_df, within_df = category_count - 1, len(codes) - category_count
    between = (1 / counts.clip(1)) @ np.square(_sum_by_category(codes, centred, len(counts)))
    within = (np.square(centred).sum(axis=0) - between).clip(1e-12)
    return between / max(1, between_df) / within * within_df, between_df, within_df


def _sum_by_category(codes: Integers, targets: Floats, size: int) -> Floats:
    return np.column_stack([np.bincount(codes, output, size) for output in targets.T])


def _reduce_outputs(table: Floats, out_of_fold: Floats) -> Encoding:
    """With many classes, keep the leading principal components."""
    if table.shape[1] <= _MAX_OUTPUTS:
        return Encoding(table, out_of_fold)
    axes = np.linalg.eigh(out_of_fold.T @ out_of_fold)[1][:, -_MAX_OUTPUTS:]
    return Encoding(table @ axes, out_of_fold @ axes)
