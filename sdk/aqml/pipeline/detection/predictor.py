"""The one scoring path of a detector, used in the search and by the finished detector."""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Literal

import msgspec
import numpy as np

from aqml._utils.arrays import Floats, Integers, compute_squared_distances, split_rows
from aqml.circuit import Executor
from aqml.pipeline.detection.ensemble import NEIGHBOUR_GROUPS, DistanceEnsemble, LandmarkIndex
from aqml.pipeline.detection.forest import Forest
from aqml.pipeline.detection.prepared_rows import PreparedRows
from aqml.pipeline.detection.sensors import SeriesFilter, SeriesModel, SeriesState
from aqml.pipeline.detection.series import DriftCompensator
from aqml.pipeline.preprocessing import Preprocessor
from aqml.pipeline.stages import Bypass, Dense, Measurement

_MAX_CHUNK_BYTES = 16 << 20
# The forest's score spans a narrow range. This power gives it a dispersion similar to a distance's.
_FOREST_POWER = 3
_RARE_EVENT_FACTOR = 1.05


def apply_tanh_layers(layers: Sequence[Dense], rows: Floats) -> Floats:
    for layer in layers:
        rows = np.tanh(layer(rows))
    return rows


class Autoencoder(msgspec.Struct, frozen=True, eq=False):
    encoder: tuple[Dense, ...]  # tanh after each layer
    stage: Measurement | Bypass
    decoder: tuple[Dense, ...]  # tanh between layers

    def compute_latents(self, features: Floats, executor: Executor) -> Floats:
        return self.stage(apply_tanh_layers(self.encoder, features), executor)

    def decode(self, latents: Floats) -> Floats:
        return self.decoder[-1](apply_tanh_layers(self.decoder[:-1], latents))


class AnomalyScorer(msgspec.Struct, frozen=True, eq=False):
    """The root of a weighted sum of squares: of reconstruction error, neighbour distance and forest score."""

    gains: Floats  # for those three, each its weight over its median in training
    stretch: Floats  # neighbour distances are measured between values of latents @ stretch
    normal: Floats  # landmarks among the latents of the training rows
    n_neighbours: int
    forest: Forest | None = None
    error_norm: Literal[1, 2] = 2  # with 1, many small errors count for more than one large one
    landmarks_are_rows: bool = False
    ensemble: DistanceEnsemble | None = None  # if given, it replaces those three

    def build_landmark_index(self, autoencoder: Autoencoder) -> LandmarkIndex:
        assert self.ensemble
        return LandmarkIndex(
            self.ensemble,
            self.normal @ self.stretch,
            autoencoder.decode(self.normal),
            self.landmarks_are_rows,
        )

    def count_bytes_per_row(self, feature_count: int) -> int:
        """Return the size of the largest temporary array, for each scored row."""
        if self.ensemble:
            feature_count *= NEIGHBOUR_GROUPS * self.ensemble.group_size
        return 8 * max(feature_count, *self.normal.shape)

    def compute_score_components(self, autoencoder: Autoencoder, features: Floats, latents: Floats) -> Floats:
        components = np.zeros((len(features), 3))
        if self.gains[0]:
            components[:, 0] = np.linalg.norm(features - autoencoder.decode(latents), self.error_norm, axis=1)
        if self.gains[1]:
            components[:, 1] = self._compute_neighbour_distances(latents)
        if self.forest:
            components[:, 2] = self.forest(latents) ** _FOREST_POWER
        return components

    def _compute_neighbour_distances(self, latents: Floats) -> Floats:
        distances, count = (
            self._compute_landmark_distances(latents),
            self.n_neighbours + self.landmarks_are_rows,
        )
        distances.partition(count - 1, axis=1)
        nearest = np.sqrt(np.sort(distances[:, :count], axis=1))
        if self.landmarks_are_rows:  # a training row is not its own neighbour
            is_landmark = nearest[:, :1] <= 1e-6 * np.abs(self.stretch).max()
            nearest = np.where(is_landmark, nearest[:, 1:], nearest[:, :-1])
        return nearest.mean(axis=1)

    def find_nearest_landmarks(self, latents: Floats) -> Floats:
        return self.normal[self._compute_landmark_distances(latents).argmin(axis=1)]

    def _compute_landmark_distances(self, latents: Floats) -> Floats:
        return compute_squared_distances(latents @ self.stretch, self.normal @ self.stretch)


class RangeLimits(msgspec.Struct, frozen=True, eq=False):
    """Limits far outside each column's training range. Past them no saturated encoder can hide a value."""

    low: Floats
    high: Floats
    # Columns that were constant in a table where rare events are ordinary. They raise the score only a little.
    rare_events: Integers

    def find_outside(self, values: Floats) -> tuple[Integers, ...]:
        """Return the row and column indices of the values outside the limits."""
        return np.nonzero((values < self.low) | (values > self.high))


class AnomalyScoringModel(msgspec.Struct, frozen=True, eq=False, dict=True):
    """Scores rows that `DetectorPredictor.prepare` has transformed."""

    preprocessor: Preprocessor
    autoencoder: Autoencoder
    scorer: AnomalyScorer

    @cached_property
    def _landmark_index(self) -> LandmarkIndex:
        return self.scorer.build_landmark_index(self.autoencoder)

    def split_chunks(self, row_count: int) -> list[slice]:
        bytes_per_row = self.scorer.count_bytes_per_row(len(self.preprocessor.expansion.sources))
        return split_rows(row_count, bytes_per_row, _MAX_CHUNK_BYTES)

    def __call__(self, signal: Floats, executor: Executor) -> Floats:
        scores = np.empty(len(signal))
        for rows in self.split_chunks(len(signal)):
            features = self.preprocessor(signal[rows])
            scores[rows] = self.score_latents(features, self.autoencoder.compute_latents(features, executor))
        return scores

    def score_latents(self, features: Floats, latents: Floats) -> Floats:
        if self.scorer.ensemble:
            decoded = self.autoencoder.decode(latents)
            return self._landmark_index.compute_scores(
                latents @ self.scorer.stretch, decoded, features - decoded
            )
        components = self.scorer.compute_score_components(self.autoencoder, features, latents)
        return np.linalg.norm(components * self.scorer.gains, axis=1)

    def compute_squared_residuals(self, signal: Floats, executor: Executor) -> Floats:
        """Return the squared differences from the decoded nearest landmark, rows × columns."""
        result = np.zeros(signal.shape)
        for rows in self.split_chunks(len(signal)):
            features = self.preprocessor(signal[rows])
            expected = self.autoencoder.decode(
                self.scorer.find_nearest_landmarks(self.autoencoder.compute_latents(features, executor))
            )
            np.add.at(result[rows].T, self.preprocessor.expansion.sources, np.square(features - expected).T)
        return result


class DetectorPredictor(msgspec.Struct, frozen=True, eq=False):
    core: AnomalyScoringModel
    envelope: RangeLimits
    floor: float  # the minimum score of a row outside the envelope, which is above every threshold
    baselines: DriftCompensator | None = None
    window: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 1
    series: SeriesModel | None = None

    @property
    def stage(self) -> Measurement | Bypass:
        return self.core.autoencoder.stage

    @property
    def series_filter(self) -> SeriesFilter | None:
        return SeriesFilter(self.baselines, self.series, self.window) if self.baselines else None

    def prepare(self, values: Floats, state: SeriesState | None = None) -> PreparedRows:
        """`values` is the result of `Schema.read`. A series continues from `state`, which is advanced."""
        if not (series_filter := self.series_filter):
            return PreparedRows(values, *self._find_outside(values))
        state, order = state or series_filter.create_state(), np.argsort(values[:, -1], kind="stable")
        signal = values[order, :-1]
        excursions = series_filter.subtract_expected(signal, values[order, -1], state)
        outside = self._find_outside(signal)
        series_filter.smooth(signal, state)
        return PreparedRows(signal, *outside, excursions, order)

    def _find_outside(self, values: Floats) -> tuple[Integers, Integers]:
        outside_indices = []
        for rows in self.core.split_chunks(len(values)):
            outside = self.envelope.find_outside(values[rows])
            outside_indices.append(np.array(outside, dtype=np.int64) + np.array([[rows.start], [0]]))
        outside_rows, outside_columns = np.hstack(outside_indices)
        return outside_rows, outside_columns

    def compute_scores(self, values: Floats, executor: Executor) -> Floats:
        """Return the anomaly scores of the result of `Schema.read`, in its order."""
        return self.score_prepared(self.prepare(values), executor)

    def score_prepared(self, rows: PreparedRows, executor: Executor) -> Floats:
        scores = rows.include_excursions(self.core(rows.signal, executor))
        return rows.restore_order(self.apply_range_penalty(scores, rows.outside_rows, rows.outside_columns))

    def apply_range_penalty(self, scores: Floats, rows: Integers, columns: Integers) -> Floats:
        is_rare_event = np.isin(columns, self.envelope.rare_events)
        scores[rows[is_rare_event]] *= _RARE_EVENT_FACTOR
        # An additive offset preserves the ranking among out-of-range rows.
        scores[rows[~is_rare_event]] += self.floor
        return scores
