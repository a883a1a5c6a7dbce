"""Fits what turns an autoencoder's view of a row into its score."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from aqml._utils.arrays import Floats
from aqml.options import Options
from aqml.pipeline.detection.forest import Forest
from aqml.pipeline.detection.predictor import AnomalyScorer, Autoencoder
from aqml_server.training.aggregates import MIN_GROUP_ROWS, group_nearest_rows
from aqml_server.training.distance_ensemble import EnsembleParams, fit_ensemble_scorer
from aqml_server.training.linear import solve_least_squares
from aqml_server.training.whitening import compute_covariance, compute_whitening

MAX_STORED_ROWS = 1024
_VARIANCE_FLOOR = 0.01  # of the largest variance, so that shot noise is not amplified


@dataclass(frozen=True)
class ScorerParams:
    weights: tuple[float, float, float]  # of reconstruction error, neighbour distance and forest score
    neighbour_count: int = 1
    error_norm: Literal[1, 2] = 2


def fit_scorer(
    params: ScorerParams | EnsembleParams,
    autoencoder: Autoencoder,
    features: Floats,
    latents: Floats,
    options: Options,
) -> AnomalyScorer:
    if isinstance(params, EnsembleParams):
        return fit_ensemble_scorer(params, autoencoder, features, latents, options.store_rows)
    weights = np.array(params.weights)
    metric_transform = np.linalg.qr(solve_least_squares(latents, features)[0].T, mode="r").T.copy()
    sample, neighbour_count = slice(MAX_STORED_ROWS), params.neighbour_count
    if options.store_rows:
        landmarks, neighbour_count = latents[sample], min(neighbour_count, len(latents) - 2)
    else:
        # Group means lie far apart along the main components, which would hide a small deviation across them.
        covariance = compute_covariance(latents @ metric_transform)
        covariance /= max(float(np.linalg.norm(covariance, 2)), 1e-300)
        metric_transform = metric_transform @ compute_whitening(covariance, _VARIANCE_FLOOR, strength=0.5)
        # Where no distance is scored, the landmarks only serve explanations.
        grouped = latents[: MAX_STORED_ROWS * (MIN_GROUP_ROWS if weights[1] else 1)]
        landmarks = grouped[group_nearest_rows(grouped @ metric_transform)].mean(axis=1)
        neighbour_count = min(math.ceil(neighbour_count / MIN_GROUP_ROWS), len(landmarks))
    forest = convert_forest(create_isolation_forest(options.seed).fit(latents)) if weights[2] else None
    scorer = AnomalyScorer(
        weights, metric_transform, landmarks, neighbour_count, forest, params.error_norm, options.store_rows
    )
    components = scorer.compute_score_components(autoencoder, features[sample], latents[sample])
    # The mean keeps the scale finite where most rows are copies of each other.
    typical_sizes = np.maximum(np.median(components, axis=0), components.mean(axis=0) / 2).clip(1e-3)
    return scorer.__replace__(gains=np.sqrt(weights) / typical_sizes)


def create_isolation_forest(seed: int) -> Any:
    from sklearn.ensemble import IsolationForest  # slow to import, and most candidates have no forest

    return IsolationForest(random_state=seed)


def convert_forest(fitted: Any) -> Forest:
    """Fill each tree out to a complete one, in which a leaf's descendants all stand for that leaf."""
    depth = max(tree.tree_.max_depth for tree in fitted.estimators_)
    shape = len(fitted.estimators_), 2**depth
    features, thresholds, lengths = np.zeros(shape, dtype=np.int64), np.zeros(shape), np.zeros(shape)
    for number, estimator in enumerate(fitted.estimators_):
        tree, nodes, steps = estimator.tree_, np.zeros(1, dtype=int), np.zeros(1)
        children = np.column_stack([tree.children_left, tree.children_right])
        for level in range(depth):
            inner, node_indices = children[nodes, 0] >= 0, slice(2**level, 2 ** (level + 1))
            features[number, node_indices], thresholds[number, node_indices] = (
                tree.feature[nodes].clip(0),
                tree.threshold[nodes],
            )
            nodes, steps = (
                np.where(inner[:, None], children[nodes], nodes[:, None]).ravel(),
                (steps + inner).repeat(2),
            )
        lengths[number] = steps + _compute_average_path_length(tree.n_node_samples[nodes])
    return Forest(features, thresholds, lengths / _compute_average_path_length(np.array(fitted.max_samples_)))


def _compute_average_path_length(n: Any) -> Floats:
    """Of a failed search in a binary tree of n points."""
    return np.where(n > 2, 2 * (np.log(np.maximum(n - 1, 1)) + np.euler_gamma) - 2 * (n - 1) / n, n - 1.0)
