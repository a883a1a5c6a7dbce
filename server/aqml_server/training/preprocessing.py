"""Fits a model's preprocessing, on training rows only."""

import numpy as np
import scipy.linalg
from scipy.special import ndtri

from aqml._utils.arrays import Floats, Integers
from aqml.pipeline.preprocessing import CATEGORY, MISSING_INDICATOR, Expansion, Preprocessor, Scaling
from aqml.tables.schema import Schema
from aqml_server.training.aggregates import compute_quantile_means, round_limits_outward
from aqml_server.training.expansion import fit_expansion
from aqml_server.training.separating_axis import refine_discriminant_axis

# A wider table keeps only its most relevant columns, which bounds the cost of the eigenproblems.
MAX_COLUMNS_PROJECTED = 400
_MAX_INNER_KNOTS = 31
_SQUASHED_STDS = 4.0  # the limit of a warped z-score
_MAX_WHITENED_COMPONENTS, _ROWS_PER_COMPONENT = 32, 5
_MIN_COMPONENT_STD = 1e-5  # relative to the first; a smaller one is rounding error
_COMPONENT_STDS_PER_LIMIT = 4.0
_QUANTILE_BIN_COUNT = 6


def fit_scaling(columns: Floats, roles: Integers, method: str) -> Scaling:
    knots = ranks = None
    if method == "rank":
        low, high = round_limits_outward(columns.min(axis=0), columns.max(axis=0))
        knots = np.vstack([low, compute_quantile_means(columns, _MAX_INNER_KNOTS), high]).T.copy()
        ranks = _rank_knots(knots)
        columns = Scaling(np.zeros(1), np.ones(1), knots, ranks)(columns)
    extent = np.ptp(columns, axis=0)
    if method == "range":
        stds = extent / 4
    elif method == "shared":
        stds = np.full(len(extent), columns.std(axis=0).max())
    else:
        stds = columns.std(axis=0)
    # Dividing a rare category by its small deviation would make it outweigh every number.
    stds = np.where((roles == CATEGORY) | (roles == MISSING_INDICATOR), extent / 1.5, stds)
    gain = np.divide(1, stds, out=np.zeros(len(stds)), where=(extent > 0) & (stds > 0))
    return Scaling(columns.mean(axis=0), gain, knots, ranks)


def fit_preprocessor(
    expansion: Expansion,
    columns: Floats,
    strata: Integers | None,
    n_features: int,
    scaling: str = "standard",
    reduction: str = "select",
    scale: float = 1.0,
) -> tuple[Preprocessor, Integers]:
    """Return the recipe for at most `n_features` features, and the outputs of `expansion` that it reads.

    `columns` are all those outputs for the training rows. The widest feature has the standard deviation `scale`.
    """
    scaler = fit_scaling(columns, expansion.roles, scaling)
    columns = scaler(columns)
    count = n_features if reduction == "select" else MAX_COLUMNS_PROJECTED
    outputs = np.argsort(-compute_relevance(columns, strata).round(10), kind="stable")[:count]
    features, projection = columns[:, outputs], None
    if reduction != "select":
        projection = _fit_projection(features, strata if reduction == "discriminant" else None)[
            :, :n_features
        ]
        if reduction == "discriminant" and strata is not None and n_features == 1:
            projection = refine_discriminant_axis(features, strata, projection)
        features = features @ projection
    gain = scale / (features.std(axis=0).max() or 1.0)
    scaler = scaler.take(outputs)
    scaler = Scaling(scaler.centre, scaler.gain * gain, scaler.knots, scaler.ranks)
    low, high = features.min(axis=0) * gain, features.max(axis=0) * gain
    margin = (high - low) / 12
    limits = round_limits_outward(low - margin, high + margin)
    return Preprocessor(expansion.take(outputs), scaler, projection, *limits), outputs


def create_identity_preprocessor(expansion: Expansion) -> Preprocessor:
    """Return the recipe that passes on every output of `expansion` in order, neither scaled nor clipped."""
    count = len(expansion.sources)
    scaling = Scaling(np.zeros(count), np.ones(count))
    return Preprocessor(expansion, scaling, None, np.array([-np.inf]), np.array([np.inf]))


def fit_columnwise_preprocessor(
    expansion: Expansion,
    columns: Floats,
    strata: Integers | None,
    feature_count: int,
    reduction: str,
    limit: float,
) -> tuple[Preprocessor, Integers]:
    """As `fit_preprocessor`, but every feature spans ±limit, as each has a qubit and the same shot noise.

    With the reduction "select" a feature is one column. With "whiten" it is one principal component.
    """
    count = feature_count if reduction == "select" else MAX_COLUMNS_PROJECTED
    is_varying = np.ptp(columns, axis=0) > 0
    ranking = np.lexsort((-compute_relevance(columns, strata).round(10), ~is_varying))
    outputs = np.sort(ranking[: max(1, min(count, is_varying.sum()))])
    columns, projection = columns[:, outputs], None
    if reduction == "select":
        scaling = _fit_warping(columns, limit)
    else:
        scaling = fit_scaling(columns, expansion.roles[outputs], "standard")
        columns = scaling(columns)
        component_count = min(
            feature_count, _MAX_WHITENED_COMPONENTS, max(2, len(columns) // _ROWS_PER_COMPONENT)
        )
        projection = _fit_projection(columns, None)[:, :component_count]
        stds = (columns @ projection).std(axis=0)
        is_significant = stds >= _MIN_COMPONENT_STD * stds[0]
        projection = (
            projection[:, is_significant] * limit / (_COMPONENT_STDS_PER_LIMIT * stds[is_significant] + 1e-12)
        )
    return Preprocessor(
        expansion.take(outputs), scaling, projection, np.array([-limit]), np.array([limit])
    ), outputs


def _fit_warping(columns: Floats, limit: float) -> Scaling:
    """Map each column halfway to its normal scores, which shortens long tails and keeps the gaps between values."""
    low, high = round_limits_outward(columns.min(axis=0), columns.max(axis=0))
    knots = np.vstack([low, compute_quantile_means(columns, _MAX_INNER_KNOTS), high]).T.copy()
    z_scores = (knots - columns.mean(axis=0)[:, None]) / columns.std(axis=0).clip(1e-300)[:, None]
    inner = knots[:, 1:-1]
    normal_scores = np.pad(ndtri(_rank_knots(inner)), ((0, 0), (1, 1)), mode="edge")
    normal_scores[:, [0, -1]] += (z_scores[:, [0, -1]] - z_scores[:, [1, -2]]).clip(-1, 1)
    warped = z_scores / np.hypot(1, z_scores / _SQUASHED_STDS) + normal_scores
    gain = 2 * limit / np.ptp(warped, axis=1).clip(1e-12)
    return Scaling((warped[:, 0] + warped[:, -1]) / 2, gain, knots, warped)


def _rank_knots(knots: Floats) -> Floats:
    """Return each knot's rank within its row, between 0 and 1. Equal knots share their mean rank."""
    return (np.sign(knots[:, :, None] - knots[:, None, :]).mean(axis=2) + 1) / 2


def fit_metric_preprocessor(schema: Schema, values: Floats) -> Preprocessor:
    """All columns, standardised and not clipped. An image's pixels keep their common scale."""
    expansion = fit_expansion(schema, values, "median")
    scaling = fit_scaling(expansion(values), expansion.roles, "shared" if schema.image else "standard")
    return Preprocessor(expansion, scaling, None, np.array([-np.inf]), np.array([np.inf]))


def compute_quantile_bins(target: Floats, row_count: int | None = None) -> Integers:
    """Return each value's bin among the quantiles of the first `row_count`, which serves as its stratum."""
    edges = np.quantile(target[:row_count], np.linspace(0, 1, _QUANTILE_BIN_COUNT + 1)[1:-1])
    return np.searchsorted(edges, target) + np.searchsorted(edges, target, side="right")


def _compute_class_means(columns: Floats, strata: Integers) -> Floats:
    """Each class's mean, weighted so that the matrix's Gram is the between-class covariance."""
    members = strata == np.unique(strata)[:, None]
    return members @ columns / np.sqrt(members.sum(axis=1, keepdims=True) * len(columns))


def compute_relevance(columns: Floats, strata: Integers | None) -> Floats:
    variance = columns.var(axis=0)
    if strata is None:
        return variance
    return np.square(_compute_class_means(columns - columns.mean(axis=0), strata)).sum(axis=0) / np.where(
        variance > 1e-24 * np.square(columns[0]), variance, np.inf
    )


def _fit_projection(columns: Floats, strata: Integers | None) -> Floats:
    """Principal axes or, given classes, the axes that separate them, followed by weaker principal ones."""
    total = columns.T @ columns / len(columns)
    if strata is None:
        return np.linalg.eigh(total)[1][:, ::-1].copy()
    means = _compute_class_means(columns, strata)
    between = means.T @ means
    # With few rows per column the within-class covariance is unreliable, so it is shrunk more.
    shrinkage = (1e-3 + 0.3 * len(total) / len(columns)) * np.trace(total) / len(total) + 1e-12
    within = total - between + shrinkage * np.eye(len(total))
    eigenvalues, directions = scipy.linalg.eigh(between + 1e-3 * total, within)
    # This root keeps the weak axes from dominating the strong ones, without removing them.
    return (directions * eigenvalues.clip(0) ** 0.125)[:, ::-1].copy()
