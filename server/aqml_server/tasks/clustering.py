"""The task of clustering."""

import functools
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import replace

from aqml._utils.arrays import Floats, Integers, compute_squared_distances
from aqml.errors import DataError
from aqml.formats.model import ModelRecord
from aqml.formats.upload import Upload
from aqml.options import Options
from aqml.pipeline.calibration import Calibration
from aqml.pipeline.preprocessing import Preprocessor
from aqml.pipeline.readouts import Readout
from aqml_server.families.base import Space, TrainingData
from aqml_server.simulators.noise import DeviceNoiseProfile
from aqml_server.tasks.base import BaselineCandidate
from aqml_server.tasks.model import ModelAdapter, ModelFit, ScoreFunction
from aqml_server.tasks.model_space import ModelParams
from aqml_server.tasks.results import SummaryBuilder, TestResult
from aqml_server.training.aggregates import MIN_GROUP_ROWS, group_nearest_rows
from aqml_server.training.clusters import MAX_SEARCHED_CLUSTERS, fit_k_means
from aqml_server.training.features import (
    TrainingTable,
)
from aqml_server.training.preprocessing import (
    fit_metric_preprocessor,
)
from aqml_server.validation.estimate import Estimate

_SCORED_ROWS = 600
_MAX_INERTIA_PENALTY = 2.0


class ClusteringAdapter(ModelAdapter):
    default_trial_count = 40
    _imputations = ("median", "mean", "flag")  # the metric's columns have no missing-value indicators

    def __init__(self, upload: Upload, options: Options, profile: DeviceNoiseProfile | None = None) -> None:
        super().__init__(upload, options, np.zeros(len(upload.dataset.values), dtype=np.int64), profile)
        self._k_means_inertias: dict[tuple[int, int], float] = {}
        count = options.n_clusters
        if count and len(np.unique(self.get_y_true(self.get_cv_repeats(0)[0][0].train), axis=0)) <= count:
            raise DataError(f"There are too few distinct rows to find and check {count} clusters.")

    @cached_property
    def metric_preprocessor(self) -> Preprocessor:
        return fit_metric_preprocessor(self.dataset.schema, self.values[self.sample_rows])

    def get_y_true(self, rows: Integers) -> Floats:
        return self.metric_preprocessor(self.values[rows])

    def decode_scores(self, scores: Floats, calibration: Calibration) -> Integers:
        return scores.argmax(axis=1)

    def compute_prediction_changes(self, before: Floats, after: Floats, calibration: Calibration) -> Floats:
        return (before.argmax(axis=1) != after.argmax(axis=1)).astype(float)

    def create_accumulator(self) -> _ClusterAccumulator:
        return _ClusterAccumulator(self)

    def compute_penalised_score(self, compute_scores: ScoreFunction) -> float:
        """Silhouette alone rewards splitting off a few outliers, so inertia above that of k-means is subtracted."""
        rows = self.sample_rows[:_SCORED_ROWS]
        points, scores = self.get_y_true(rows), compute_scores(rows)
        clusters, count = scores.argmax(axis=1), self.options.n_clusters or scores.shape[1]
        key = count, len(rows)
        if key not in self._k_means_inertias:
            centres = fit_k_means(points, count, np.random.default_rng(0))
            self._k_means_inertias[key] = _compute_inertia(
                points, compute_squared_distances(points, centres).argmin(axis=1)
            )
        excess = _compute_inertia(points, clusters) / self._k_means_inertias[key] - 1
        return self.metric(points, clusters) - min(max(0.0, excess), _MAX_INERTIA_PENALTY)

    def summarise_test_rows(self, y_pred: Integers, sample_indices: Integers) -> Floats:
        """Return (two principal components, cluster) for the mean of each group of neighbours in a cluster."""
        points, clusters = self.get_y_true(self.holdout.valid[sample_indices]), y_pred[sample_indices]
        left, singular_values, _ = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
        table = np.column_stack([np.pad(left * singular_values, ((0, 0), (0, 1)))[:, :2], clusters])
        members = [table[clusters == cluster] for cluster in np.unique(clusters)]
        means = [
            rows[group_nearest_rows(rows)].mean(axis=1) for rows in members if len(rows) >= MIN_GROUP_ROWS
        ]
        return np.vstack([table[:0], *means])

    def list_baselines(self) -> Iterator[BaselineCandidate[ScoreFunction]]:
        requested = self.options.n_clusters
        for count in [requested] if requested else range(2, MAX_SEARCHED_CLUSTERS + 1):
            yield BaselineCandidate("k-means", functools.partial(self._fit_k_means, count))

    def build_record(
        self, fit: ModelFit, test: TestResult, calibration: Calibration, build_summary: SummaryBuilder
    ) -> ModelRecord:
        record = super().build_record(fit, test, calibration, build_summary)
        return replace(record, metric_preprocessor=self.metric_preprocessor)

    def _fit_k_means(self, count: int, rows: Integers, max_rows: int) -> ScoreFunction:
        centres = fit_k_means(self.get_y_true(rows[:max_rows]), count, self.create_rng())
        return lambda other_rows: -compute_squared_distances(self.get_y_true(other_rows), centres)

    def _select_default_metric(self) -> str:
        return "silhouette"

    def _create_table(self) -> TrainingTable:
        return TrainingTable(self.dataset.schema, self.values, self.splitter.group_ids, self.options.seed)

    def _create_example_predictions(self, rows: Integers) -> Integers:
        return np.arange(len(rows)) % 2

    def _suggest_transform(self, space: Space) -> tuple[str, str]:
        # Any scaling but that of the metric's columns would look for other clusters.
        scaling = space.suggest_categorical(
            "scaling", ["shared" if self.dataset.schema.image else "standard"]
        )
        return scaling, space.suggest_categorical("reduction", ["pca", "select"])

    def _fit_family(self, params: ModelParams, rows: Integers, training: TrainingData) -> tuple[Any, Readout]:
        return (params.fit_ablation or params.family.fit)(params.model, self.context, training)


class _ClusterAccumulator:
    """Cluster numbers differ from fold to fold, so each fold's model is scored alone, on the same rows."""

    def __init__(self, adapter: ClusteringAdapter) -> None:
        self._adapter = adapter
        self._fold_scores: list[float] = []

    def add_fold(self, _rows: Integers, compute_scores: ScoreFunction) -> None:
        self._fold_scores.append(self._adapter.compute_penalised_score(compute_scores))

    def compute_intermediate_score(self) -> float:
        return float(np.mean(self._fold_scores))

    def compute_estimate(self) -> tuple[Estimate, Calibration]:
        return Estimate(self.compute_intermediate_score(), np.array(self._fold_scores)), Calibration()


def _compute_inertia(points: Floats, clusters: Integers) -> float:
    members = (points[clusters == cluster] for cluster in np.unique(clusters))
    return sum(float(rows.var(axis=0).sum()) * len(rows) for rows in members) + 1e-9
