"""What classification and regression share."""

import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from aqml._utils.arrays import Floats, Integers
from aqml.errors import OptionError
from aqml.formats.upload import Upload
from aqml.options import Options
from aqml.pipeline.calibration import Calibration
from aqml_server.families.base import Space
from aqml_server.simulators.noise import DeviceNoiseProfile
from aqml_server.tasks.base import BaselineCandidate, TrialParams
from aqml_server.tasks.baselines import BaselineConstructors, EstimatorSpec, list_estimators
from aqml_server.tasks.model import ModelAdapter, ScoreFunction
from aqml_server.training.features import (
    ENCODINGS,
    FeatureSet,
    PreprocessingParams,
)
from aqml_server.training.preprocessing import (
    MAX_COLUMNS_PROJECTED,
)
from aqml_server.validation.estimate import Estimate

_FEW_ROWS = 200
# A default search ends after this many trials without a gain, divided by the table's size, within the limits.
_STALL_TRIALS_TIMES_ROWS, _MIN_STALL_TRIALS, _MAX_STALL_TRIALS = 9000, 6, 40


class SupervisedAdapter(ModelAdapter):
    def __init__(
        self, upload: Upload, options: Options, strata: Integers, profile: DeviceNoiseProfile | None
    ) -> None:
        super().__init__(upload, options, strata, profile)
        if options.n_clusters:
            raise OptionError(f"n_clusters is for clustering, but the task is {self.dataset.task}.")
        # Few rows cannot tell the scores of many candidates apart, though their costs still differ.
        selects_by_score = options.min_score is None
        self.default_trial_count = 80 if selects_by_score and self.trainable_row_count < _FEW_ROWS else 150
        if selects_by_score:
            table_size = self.trainable_row_count * math.sqrt(max(1, self.context.n_features / 10))
            self.max_stalled_trials = int(
                np.clip(_STALL_TRIALS_TIMES_ROWS / table_size, _MIN_STALL_TRIALS, _MAX_STALL_TRIALS)
            )

    def is_preferred(self, number: int, params: TrialParams[PreprocessingParams]) -> bool:
        uses_all_data = params.row_count is None and params.preprocessing.reduction == "select"
        return uses_all_data and params.family.is_preferred(params.model)

    def fit_calibration(self, scores: Floats, rows: Integers) -> Calibration:
        return Calibration()

    def create_accumulator(self) -> PooledAccumulator:
        return PooledAccumulator(self)

    def list_baselines(self) -> Iterator[BaselineCandidate[ScoreFunction]]:
        specs = list_estimators(self._get_baseline_constructors(), self.context.n_outputs, self.options.seed)
        for index, spec in enumerate(specs):
            for encoding in ENCODINGS[: 2 if self.encodings and index < 2 else 1]:
                params = PreprocessingParams(self.imputations[0], encoding)
                learn, learn_final = (
                    functools.partial(self._fit_baseline, spec, params, is_final)
                    for is_final in (False, True)
                )
                yield BaselineCandidate(spec.name, learn, spec.max_rows, learn_final)

    @abstractmethod
    def _get_baseline_constructors(self) -> BaselineConstructors: ...

    @abstractmethod
    def _fit_estimator(
        self, estimator: Any, features: Floats, rows: Integers, feature_set: FeatureSet
    ) -> Callable[[Floats, Floats], Floats]:
        """Fit a scikit-learn estimator. Returns a function from features and values to scores."""

    def _fit_baseline(
        self, spec: EstimatorSpec, params: PreprocessingParams, is_final: bool, rows: Integers, max_rows: int
    ) -> ScoreFunction:
        feature_set, rows = self.table.get_feature_set(rows, params), rows[:max_rows]
        preprocessor, features = feature_set.fit_preprocessor(params, len(rows), MAX_COLUMNS_PROJECTED)
        predict = self._fit_estimator(
            spec.create(len(rows), features.shape[1], is_final), features, rows, feature_set
        )
        return lambda other_rows: predict(preprocessor(self.values[other_rows]), self.values[other_rows])

    def _suggest_transform(self, space: Space) -> tuple[str, str]:
        scaling = space.suggest_categorical("scaling", ["standard", "range", "rank", "shared"])
        return scaling, space.suggest_categorical("reduction", ["pca", "select", "discriminant"])


class PooledAccumulator:
    """Scores the out-of-fold predictions of all folds together."""

    def __init__(self, adapter: SupervisedAdapter) -> None:
        self._adapter = adapter
        self._rows: list[Integers] = []
        self._scores: list[Floats] = []
        self._calibration: Calibration | None = None  # fitted to all of `_scores`

    def add_fold(self, rows: Integers, compute_scores: ScoreFunction) -> None:
        self._calibration = None
        self._rows.append(rows)
        self._scores.append(compute_scores(rows))
        if not np.isfinite(self._scores[-1]).all():
            raise ValueError("its predictions are not finite")

    def compute_intermediate_score(self) -> float:
        rows, scores = np.concatenate(self._rows), np.concatenate(self._scores)
        try:
            self._calibration = self._adapter.fit_calibration(scores, rows)
            return self._adapter.compute_metric(scores, rows, self._calibration)
        except ValueError:  # some metrics need every class, which the first folds may lack
            return math.nan

    def compute_estimate(self) -> tuple[Estimate, Calibration]:
        adapter, rows, scores = self._adapter, np.concatenate(self._rows), np.concatenate(self._scores)
        calibration = self._calibration or adapter.fit_calibration(scores, rows)
        return adapter.estimate_score(adapter.decode_scores(scores, calibration), rows), calibration
