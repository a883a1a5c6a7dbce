"""The task of regression."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import replace

from aqml._utils.arrays import Floats, Integers
from aqml.formats.upload import Upload
from aqml.options import Options
from aqml.pipeline.calibration import Calibration
from aqml.pipeline.readouts import Posterior, Readout
from aqml_server.families.base import Space, TrainingData
from aqml_server.simulators.noise import DeviceNoiseProfile
from aqml_server.tasks.baselines import BaselineConstructors
from aqml_server.tasks.model_space import ModelParams
from aqml_server.tasks.supervised import SupervisedAdapter
from aqml_server.training.aggregates import (
    MIN_GROUP_ROWS,
    split_sorted_rows,
)
from aqml_server.training.data import normalise_weights
from aqml_server.training.features import (
    FeatureSet,
    TrainingTable,
)
from aqml_server.training.preprocessing import (
    compute_quantile_bins,
)

_MAX_ERROR_GROUPS = 60
_MIN_SKEWNESS = 0.5


class RegressionAdapter(SupervisedAdapter):
    def __init__(self, upload: Upload, options: Options, profile: DeviceNoiseProfile | None = None) -> None:
        self.target: Floats = np.asarray(upload.dataset.target)
        super().__init__(
            upload, options, compute_quantile_bins(self.target, upload.dataset.trainable_row_count), profile
        )

    def get_y_true(self, rows: Integers) -> Floats:
        return self.target[rows]

    def decode_scores(self, scores: Floats, calibration: Calibration) -> Floats:
        return scores[:, 0]

    def compute_training_loss(self, scores: Floats, rows: Integers) -> float:
        return float(
            np.average(np.square(scores[:, 0] - self.target[rows]), weights=self.get_sample_weight(rows))
        )

    def compute_prediction_changes(self, before: Floats, after: Floats, calibration: Calibration) -> Floats:
        return np.abs(after - before)

    def summarise_test_rows(self, y_pred: Floats, sample_indices: Integers) -> Floats:
        """Return (mean target, mean prediction, root-mean-square error) for each run of similar predictions."""
        y_true, order = self.target[self.holdout.valid], np.argsort(y_pred, kind="stable")
        runs = [
            order[run]
            for run in split_sorted_rows(len(order), _MAX_ERROR_GROUPS)
            if len(run) >= MIN_GROUP_ROWS
        ]
        squared_errors = np.square(y_true - y_pred)
        table = [
            (y_true[run].mean(), y_pred[run].mean(), np.sqrt(squared_errors[run].mean())) for run in runs
        ]
        return np.reshape(table, (-1, 3))

    def _select_default_metric(self) -> str:
        return "r2"

    def _create_table(self) -> TrainingTable:
        return TrainingTable(
            self.dataset.schema,
            self.values,
            self.splitter.group_ids,
            self.options.seed,
            self.strata,
            self.target,
        )

    def _create_example_predictions(self, rows: Integers) -> Floats:
        return self.target[rows]

    @cached_property
    def _is_positive(self) -> bool:
        return bool(self.target[: self.trainable_row_count].min() > 0)

    @cached_property
    def _is_skewed(self) -> bool:
        """Whether the logarithm makes a positive target much more symmetric."""
        target = self.target[self.sample_rows]
        return bool(
            self._is_positive
            and _compute_skewness(target) > _MIN_SKEWNESS + abs(_compute_skewness(np.log(target)))
        )

    def _suggest_log_target(self, space: Space) -> bool:
        is_requested = "log_target" in (self.upload.design or {}) and self._is_positive
        return (self._is_skewed or is_requested) and space.suggest_categorical("log_target", [False, True])

    def _standardise_target(
        self, rows: Integers, has_log_target: bool = False
    ) -> tuple[Floats, float, float]:
        target = np.log(self.target[rows]) if has_log_target else self.target[rows]
        weights = self.get_sample_weight(rows)
        mean = float(np.average(target, weights=weights))
        std = float(np.sqrt(np.average(np.square(target - mean), weights=weights))) or 1.0
        return (target - mean) / std, mean, std

    def _fit_family(self, params: ModelParams, rows: Integers, training: TrainingData) -> tuple[Any, Readout]:
        target, mean, std = self._standardise_target(rows, params.has_log_target)
        fit = params.fit_ablation or params.family.fit
        stage, readout = fit(params.model, self.context, copy.replace(training, target=target))
        if (posterior := readout.posterior) is not None:
            posterior = Posterior(
                posterior.prior * std**2, posterior.noise * std**2, posterior.explained * std
            )
            # The exponential of the mean logarithm is the median, which is below the mean.
            mean += params.has_log_target * posterior.noise / 2
        coefficients, intercept = readout.coefficients * std, readout.intercept * std + mean
        return stage, replace(readout, coefficients=coefficients, intercept=intercept, posterior=posterior)

    def _get_baseline_constructors(self) -> BaselineConstructors:
        from sklearn import ensemble, linear_model, svm  # slow to import, and only one worker needs them

        return BaselineConstructors(
            lambda c: linear_model.Ridge(1 / c),
            svm.SVR,
            ensemble.GradientBoostingRegressor,
            ensemble.HistGradientBoostingRegressor,
            ensemble.ExtraTreesRegressor,
        )

    def _fit_estimator(
        self, estimator: Any, features: Floats, rows: Integers, feature_set: FeatureSet
    ) -> Callable[[Floats, Floats], Floats]:
        target, mean, std = self._standardise_target(rows)
        estimator.fit(features, target, sample_weight=normalise_weights(self.get_sample_weight(rows)))

        def compute_scores(other_features: Floats, values: Floats) -> Floats:
            assert feature_set.extrapolation
            predictions = estimator.predict(other_features) * std + mean
            return feature_set.extrapolation.adjust_predictions(predictions, values, feature_set.ranges)[
                :, None
            ]

        return compute_scores


def _compute_skewness(values: Floats) -> float:
    return float(np.mean(((values - values.mean()) / (values.std() or 1.0)) ** 3))
