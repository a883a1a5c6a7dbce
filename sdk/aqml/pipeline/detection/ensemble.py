"""Scores a row by three distances from the landmarks nearest to its measured values."""

import msgspec
import numpy as np

from aqml._utils.arrays import Floats, Integers
from aqml.pipeline.kernel_ensemble import widen_centres, widen_rows
from aqml.pipeline.preprocessing import Scaling

NEIGHBOUR_GROUPS = 6
_MANHATTAN_NEIGHBOURS, _NORMAL_SCORE_NEIGHBOURS = 8, 2
# Relative to a group's radius. A stored row that is this near is the scored row itself.
_SAME_ROW_TOLERANCE = 1e-6


class LocalMetric(msgspec.Struct, frozen=True, eq=False):
    """The metric in which the deviations of neighbouring rows from their mean are white."""

    axes: Floats  # features × the leading principal axes of those deviations
    gains: Floats  # along each axis; all other directions have 1
    squared_bandwidth: float
    radii: Floats  # of each group, in that metric

    def whiten(self, points: Floats) -> Floats:
        return points + points @ self.axes * (self.gains - 1) @ self.axes.T


class NormalScoreMetric(msgspec.Struct, frozen=True, eq=False):
    """The metric of the columns' normal scores, which resolves the dense part of a skewed column."""

    scaling: Scaling
    residual_gains: Floats


class DistanceEnsemble(msgspec.Struct, frozen=True, eq=False):
    """A weighted mean of the Manhattan distance, the kernel residual and the distance in normal scores.

    Landmarks come in groups of equal size, each made from five neighbouring training rows.
    """

    gains: Floats  # for those three, each its weight over its typical value in training
    group_size: int  # in landmarks
    local_metric: LocalMetric
    normal_score_metric: NormalScoreMetric | None = None  # None where its weight would be negligible


class LandmarkIndex:
    """The landmarks of an ensemble, in the coordinates of each of its metrics."""

    def __init__(
        self, ensemble: DistanceEnsemble, codes: Floats, features: Floats, landmarks_are_rows: bool
    ) -> None:
        """`codes` and `features` are the landmarks in the coordinates of the neighbour search, and decoded."""
        self._ensemble, self._landmarks_are_rows = ensemble, landmarks_are_rows
        self._widened_centres = widen_centres(self._split_groups(codes).mean(axis=1))
        self._features = self._split_groups(features)
        self._whitened = self._split_groups(ensemble.local_metric.whiten(features))
        if normal_score_metric := ensemble.normal_score_metric:
            self._normal_scores = self._split_groups(normal_score_metric.scaling(features))

    def find_nearest_groups(self, codes: Floats, excluded_groups: Integers | None = None) -> Integers:
        """Return rows × groups, the nearest first. `excluded_groups` has one group for each row."""
        distances, rows = widen_rows(codes) @ self._widened_centres, np.arange(len(codes))
        group_count = distances.shape[1]
        if excluded_groups is not None and group_count > 1:
            distances[rows, excluded_groups] = np.inf
        groups = np.empty((len(codes), max(1, min(NEIGHBOUR_GROUPS, group_count - 1))), dtype=np.int64)
        for column in groups.T:  # for so few, repeated argmin is four times as fast as argpartition
            column[:] = distances.argmin(axis=1)
            distances[rows, column] = np.inf
        return groups

    def compute_scores(self, codes: Floats, decoded: Floats, residuals: Floats) -> Floats:
        return (
            self.compute_distances(self.find_nearest_groups(codes), decoded, residuals) @ self._ensemble.gains
        )

    def compute_distances(self, groups: Integers, decoded: Floats, residuals: Floats) -> Floats:
        """Return rows × the three distances. Each includes `residuals`, the reconstruction errors."""
        ensemble, distances = self._ensemble, np.zeros((len(decoded), 3))
        offsets = _compute_offsets(self._features, groups, decoded)
        lengths = np.abs(offsets, out=offsets).sum(axis=2)
        exclusions = self._exclude_own_row(lengths)
        distances[:, 0] = _average_smallest(lengths + exclusions, _MANHATTAN_NEIGHBOURS)
        distances[:, 0] += np.abs(residuals).sum(axis=1)
        metric = ensemble.local_metric
        offsets = _compute_offsets(self._whitened, groups, metric.whiten(decoded))
        kernel_residuals = compute_kernel_residuals(offsets, metric.squared_bandwidth, exclusions)
        lengths = _compute_joint_norms(kernel_residuals, metric.whiten(residuals))
        distances[:, 1] = lengths / metric.radii[groups].mean(axis=1)
        if normal_score_metric := ensemble.normal_score_metric:
            offsets = _compute_offsets(self._normal_scores, groups, normal_score_metric.scaling(decoded))
            lengths = np.sqrt(_compute_squared_norms(offsets)) + exclusions
            distances[:, 2] = _compute_joint_norms(
                _average_smallest(lengths, _NORMAL_SCORE_NEIGHBOURS)[:, None],
                residuals * normal_score_metric.residual_gains,
            )
        return distances

    def _exclude_own_row(self, lengths: Floats) -> Floats:
        """Return what to add to the distances, so that a stored row is not its own neighbour."""
        exclusions = np.zeros(lengths.shape)
        if self._landmarks_are_rows:
            rows = np.flatnonzero(lengths.min(axis=1) <= _SAME_ROW_TOLERANCE * lengths.mean(axis=1))
            exclusions[rows, lengths[rows].argmin(axis=1)] = np.inf
        return exclusions

    def _split_groups(self, landmarks: Floats) -> Floats:
        return landmarks.reshape(-1, self._ensemble.group_size, landmarks.shape[1])


def compute_kernel_residuals(offsets: Floats, squared_bandwidth: float, exclusions: Floats) -> Floats:
    """Return each row's offset from the Gaussian-weighted mean of its landmarks, as in kernel contraction matching.

    `offsets` is rows × landmarks × features.
    """
    squared_distances = _compute_squared_norms(offsets) + exclusions
    weights = np.exp((squared_distances.min(axis=1, keepdims=True) - squared_distances) / squared_bandwidth)
    return np.einsum("rl,rlf->rf", weights / weights.sum(axis=1, keepdims=True), offsets)


def _compute_offsets(landmarks: Floats, groups: Integers, points: Floats) -> Floats:
    """Return rows × the landmarks of their groups × features."""
    _, group_size, feature_count = landmarks.shape
    offsets = landmarks[groups].reshape(len(points), groups.shape[1] * group_size, feature_count)
    offsets -= points[:, None]
    return offsets


def _compute_squared_norms(vectors: Floats) -> Floats:
    return np.einsum("...f,...f->...", vectors, vectors)


def _compute_joint_norms(first: Floats, second: Floats) -> Floats:
    return np.sqrt(_compute_squared_norms(first) + _compute_squared_norms(second))


def _average_smallest(lengths: Floats, count: int) -> Floats:
    """The last is never included, as it is infinite where a row is excluded."""
    return np.sort(lengths, axis=1)[:, : min(count, lengths.shape[1] - 1)].mean(axis=1)
