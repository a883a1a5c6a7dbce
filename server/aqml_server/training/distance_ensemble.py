"""Fits the landmarks, metrics and weights of a detector's distance ensemble."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace
from scipy.special import ndtri

from aqml._utils.arrays import Floats, split_rows
from aqml.pipeline.detection.ensemble import DistanceEnsemble, LocalMetric, NormalScoreMetric
from aqml.pipeline.detection.predictor import AnomalyScorer, Autoencoder
from aqml.pipeline.preprocessing import Scaling
from aqml_server.training.aggregates import compute_quantile_means, create_group_landmarks, group_nearest_rows
from aqml_server.training.linear import compute_principal_axes

_MAX_GROUPED_ROWS = 4000
_CALIBRATION_ROWS, _CALIBRATION_QUANTILE = 500, 0.85
# The weights of the kernel residual and of the distance in normal scores, where the Manhattan distance has 1.
_LEARNED_WEIGHTS = np.array([2.0, 6.0])
# Their metrics are estimated from the rows, so they get half of those weights at this many rows per feature.
_ROWS_PER_FEATURE = 60
_MIN_RELIABILITY = 0.03
# Even with few rows, a large kernel residual must show: no other distance sees one column break a correlation.
_MIN_KERNEL_WEIGHT = 0.15
_MAX_AXES, _MAX_SHRINKAGE = 64, 0.25
_VARIANCE_FLOOR = 0.01  # of the mean variance
_RADIUS_FLOOR = 0.3  # of the mean radius
_KNOT_COUNT = 16
# Slopes of the normal scores, per standard deviation. The limit keeps shot noise small where values are tied.
_MAX_SLOPE, _TAIL_SLOPE, _RESIDUAL_SLOPE = 3.0, 1.5, 0.5
_TAIL_STDS = 1000.0
_MIN_LENGTH = 1e-6


@dataclass(frozen=True)
class EnsembleParams:
    metric_weight: float = 1.0  # multiplies the weights of the two learned metrics
    row_count: int | None = None  # that the weights are set for; by default that of the fit


def fit_ensemble_scorer(
    params: EnsembleParams, autoencoder: Autoencoder, features: Floats, latents: Floats, store_rows: bool
) -> AnomalyScorer:
    """The decoder must be linear."""
    features, latents = features[:_MAX_GROUPED_ROWS], latents[:_MAX_GROUPED_ROWS]
    [decoder] = autoencoder.decoder
    stretch = np.linalg.qr(decoder.weights.T, mode="r").T.copy()
    codes, decoded = latents @ stretch, decoder(latents)
    groups = np.sort(group_nearest_rows(codes), axis=1)
    landmarks = latents[groups] if store_rows else create_group_landmarks(latents[groups])
    row_count = min(_MAX_GROUPED_ROWS, params.row_count or len(features))
    reliability = 1 / (1 + (_ROWS_PER_FEATURE * features.shape[1] / row_count) ** 2)
    kernel_weight, normal_score_weight = params.metric_weight * reliability * _LEARNED_WEIGHTS
    has_normal_scores = reliability >= _MIN_RELIABILITY
    kernel_weight = max(kernel_weight, params.metric_weight * _MIN_KERNEL_WEIGHT)
    weights = np.array([1.0, kernel_weight, has_normal_scores * normal_score_weight])
    ensemble = DistanceEnsemble(
        weights,
        landmarks.shape[1],
        _fit_local_metric(decoded[groups]),
        _fit_normal_score_metric(features) if has_normal_scores else None,
    )
    scorer = AnomalyScorer(
        np.zeros(3), stretch, np.concatenate(landmarks), 1, landmarks_are_rows=store_rows, ensemble=ensemble
    )
    # Each row is scored without its own group, as a new row would be.
    row_groups = np.repeat(np.arange(len(groups)), groups.shape[1])
    sample = np.argsort(groups.ravel())[:_CALIBRATION_ROWS]
    rows, index = groups.ravel()[sample], scorer.build_landmark_index(autoencoder)
    nearest_groups = index.find_nearest_groups(codes[rows], row_groups[sample])
    distances = np.concatenate(
        [
            index.compute_distances(
                nearest_groups[chunk], decoded[rows[chunk]], features[rows[chunk]] - decoded[rows[chunk]]
            )
            for chunk in split_rows(len(rows), scorer.count_bytes_per_row(features.shape[1]), 16 << 20)
        ]
    )
    # The mean keeps the scale finite where most rows are copies of each other.
    typical_sizes = np.maximum(np.quantile(distances, _CALIBRATION_QUANTILE, axis=0), distances.mean(axis=0))
    gains = weights / weights.sum() / typical_sizes.clip(_MIN_LENGTH)
    return replace(scorer, ensemble=replace(ensemble, gains=gains))


def _fit_local_metric(members: Floats) -> LocalMetric:
    """`members` is groups × rows × features."""
    deviations = members - members.mean(axis=1, keepdims=True)
    stacked = np.concatenate(deviations)
    row_count, feature_count = stacked.shape
    # At most one axis for each group, so that the axes do not span the individual rows.
    stds, axes = compute_principal_axes(stacked, min(_MAX_AXES, len(members)), np.random.default_rng(0))
    total_variance = max(float(np.square(stacked).sum()) / row_count, _MIN_LENGTH**2)
    floor = (
        (_VARIANCE_FLOOR + min(feature_count / row_count, _MAX_SHRINKAGE)) * total_variance / feature_count
    )
    other_variance = max(0.0, total_variance - np.square(stds).sum()) / max(1, feature_count - len(stds))
    metric = LocalMetric(axes, np.sqrt((other_variance + floor) / (np.square(stds) + floor)), 1.0, np.ones(0))
    radii = np.linalg.norm(metric.whiten(deviations), axis=2).mean(axis=1)
    return replace(
        metric,
        squared_bandwidth=max(float(np.median(radii)), _MIN_LENGTH) ** 2,
        radii=radii + _RADIUS_FLOOR * max(radii.mean(), np.sqrt(floor)),
    )


def _fit_normal_score_metric(features: Floats) -> NormalScoreMetric:
    stds = features.std(axis=0)[:, None]
    inverse_stds = np.divide(1, stds, out=np.zeros(stds.shape), where=stds > 0)
    inner_knots = compute_quantile_means(features, _KNOT_COUNT).T
    count = inner_knots.shape[1]
    steps = np.minimum(
        np.diff(ndtri((np.arange(count) + 0.5) / count)), _MAX_SLOPE * np.diff(inner_knots) * inverse_stds
    )
    tail = _TAIL_STDS * stds
    knots = np.hstack([inner_knots[:, :1] - tail, inner_knots, inner_knots[:, -1:] + tail])
    tail_steps = _TAIL_SLOPE * tail * inverse_stds
    scores = np.hstack([0 * tail, tail_steps, steps, tail_steps]).cumsum(axis=1)
    score_stds = Scaling(np.zeros(1), np.ones(1), knots, scores)(features).std(axis=0).clip(_MIN_LENGTH)
    return NormalScoreMetric(
        Scaling(scores[:, 1], 1 / score_stds, knots, scores), _RESIDUAL_SLOPE * inverse_stds[:, 0]
    )
