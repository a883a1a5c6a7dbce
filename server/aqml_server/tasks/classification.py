"""The task of classification."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec.structs import replace

from aqml._utils.arrays import Floats, Integers, compute_softmax
from aqml.errors import OptionError
from aqml.formats.upload import Upload
from aqml.metrics.names import is_probability_metric
from aqml.options import Options
from aqml.pipeline.calibration import Calibration, ClassPredictions
from aqml.pipeline.predictor import ModelPredictor
from aqml.pipeline.readouts import Readout, expand_class_scores
from aqml.tables.notes import Note
from aqml_server.families.base import Space, TrainingData
from aqml_server.simulators.noise import DeviceNoiseProfile
from aqml_server.tasks.baselines import BaselineConstructors
from aqml_server.tasks.class_curves import compute_class_curves
from aqml_server.tasks.class_weighting import ClassWeighting
from aqml_server.tasks.model_space import ModelParams
from aqml_server.tasks.results import TestResult
from aqml_server.tasks.supervised import SupervisedAdapter
from aqml_server.training.calibration import fit_calibration
from aqml_server.training.data import normalise_weights
from aqml_server.training.features import (
    FeatureSet,
    TrainingTable,
)
from aqml_server.validation.estimate import Estimate, estimate_by_jackknife

_ABSENT_CLASS_SCORE = -10.0
_MIN_FOREST_PROBABILITY = 0.01


class ClassificationAdapter(SupervisedAdapter):
    def __init__(self, upload: Upload, options: Options, profile: DeviceNoiseProfile | None = None) -> None:
        dataset = upload.dataset
        assert dataset.labels is not None
        self.labels = dataset.labels.to_array()
        if options.decision_threshold is not None and len(self.labels) != 2:
            raise OptionError(f"decision_threshold needs two classes, but the target has {len(self.labels)}.")
        class_indices = np.asarray(dataset.target).astype(np.int64)
        self.weighting = ClassWeighting(upload, options.metric)
        super().__init__(upload, options, class_indices, profile)

    def get_y_true(self, rows: Integers) -> Integers:
        return self.strata[rows]

    def decode_scores(self, scores: Floats, calibration: Calibration) -> ClassPredictions:
        return calibration.predict(scores)

    def fit_calibration(self, scores: Floats, rows: Integers) -> Calibration:
        metric_name, threshold = str(self.options.metric), self.options.decision_threshold
        return fit_calibration(
            scores,
            self.strata[rows],
            self.weighting.metric_weights,
            self.get_metric(rows),
            metric_name,
            threshold,
            self.get_sample_weight(rows),
        )

    def evaluate_on_test_set(
        self, predictor: ModelPredictor, calibration: Calibration, scores: Floats
    ) -> TestResult:
        test, rows = super().evaluate_on_test_set(predictor, calibration, scores), self.holdout.valid
        assert test.report_data
        report_data = replace(
            test.report_data,
            class_curves=compute_class_curves(
                self.strata[rows], test.y_pred, self.weighting.get_row_weights(rows)
            ),
            tested_threshold=calibration.threshold if len(self.labels) == 2 else 0.5,
        )
        return copy.replace(test, report_data=report_data)

    def estimate_score(self, y_pred: Any, rows: Integers, min_standard_error: float = 0.0) -> Estimate:
        # No mistake in a few rows does not show that there will be none.
        estimate = super().estimate_score(y_pred, rows, max(min_standard_error, 1 / (len(rows) + 1)))
        metric_name = str(self.options.metric)
        if is_probability_metric(metric_name):
            return estimate
        probabilities, weights = y_pred.probabilities, self.weighting.get_row_weights(rows)
        if (
            metric_name != "accuracy"
        ):  # score the probabilities under the class frequencies that the metric implies
            class_weights = self.weighting.metric_weights
            probabilities, weights = (
                probabilities * class_weights,
                self.weighting.get_row_weights(rows, class_weights),
            )
            probabilities /= probabilities.sum(axis=1, keepdims=True)
        squared_errors = np.square(probabilities - np.eye(len(self.labels))[self.strata[rows]]).sum(axis=1)
        proper_score = estimate_by_jackknife(
            lambda row_weights, errors: -float(row_weights @ errors / row_weights.sum()),
            weights,
            squared_errors,
            self.splitter.get_error_groups(rows),
        )
        return replace(estimate, proper_score=proper_score)

    def compute_training_loss(self, scores: Floats, rows: Integers) -> float:
        probabilities = compute_softmax(expand_class_scores(scores))[np.arange(len(rows)), self.strata[rows]]
        return -float(
            np.average(np.log(probabilities + 1e-12), weights=self.weighting.get_training_weights(rows))
        )

    def compute_prediction_changes(self, before: Floats, after: Floats, calibration: Calibration) -> Floats:
        return np.abs(calibration.compute_probabilities(after) - calibration.compute_probabilities(before))

    def summarise_test_rows(self, y_pred: ClassPredictions, sample_indices: Integers) -> Floats:
        confusion_matrix = np.zeros((len(self.labels),) * 2)
        np.add.at(confusion_matrix, (self.strata[self.holdout.valid], y_pred.class_indices), 1)
        return confusion_matrix

    def _select_default_metric(self) -> str:
        name, reason = self.weighting.default_metric
        if reason:
            self.notes.append(Note(f"{reason}, so the metric is {name}; `metric` changes it."))
        return name

    def _create_table(self) -> TrainingTable:
        return TrainingTable(
            self.dataset.schema, self.values, self.splitter.group_ids, self.options.seed, self.strata
        )

    def _count_outputs(self) -> int:
        return len(self.labels) if len(self.labels) > 2 else 1

    def _create_example_predictions(self, rows: Integers) -> ClassPredictions:
        return ClassPredictions(np.eye(len(self.labels))[self.strata[rows]], self.strata[rows])

    def _suggest_class_balancing(self, space: Space) -> bool:
        default = self.options.metric == "balanced_accuracy"
        return self.weighting.may_balance and space.suggest_categorical(
            "balance_classes", [default, not default]
        )

    def _fit_family(self, params: ModelParams, rows: Integers, training: TrainingData) -> tuple[Any, Readout]:
        row_weights = self.weighting.get_training_weights(rows, params.balances_classes)
        training = copy.replace(training, target=self.strata[rows].astype(float), row_weights=row_weights)
        return (params.fit_ablation or params.family.fit)(params.model, self.context, training)

    def _get_baseline_constructors(self) -> BaselineConstructors:
        from sklearn import ensemble, linear_model, svm  # slow to import, and only one worker needs them

        return BaselineConstructors(
            lambda c: linear_model.LogisticRegression(C=c),
            svm.SVC,
            ensemble.GradientBoostingClassifier,
            ensemble.HistGradientBoostingClassifier,
            ensemble.ExtraTreesClassifier,
        )

    def _fit_estimator(
        self, estimator: Any, features: Floats, rows: Integers, feature_set: FeatureSet
    ) -> Callable[[Floats, Floats], Floats]:
        present = np.unique(self.strata[rows])
        if len(present) > 1:
            weights = normalise_weights(
                self.weighting.get_training_weights(rows, self.options.metric != "accuracy")
            )
            estimator.fit(features, self.strata[rows], sample_weight=weights)

        def compute_scores(other_features: Floats, _values: Floats) -> Floats:
            scores = np.full((len(other_features), len(self.labels)), _ABSENT_CLASS_SCORE)
            if len(present) > 1 and not hasattr(estimator, "decision_function"):  # a forest
                scores[:, present] = np.log(estimator.predict_proba(other_features) + _MIN_FOREST_PROBABILITY)
                return scores
            margins = estimator.decision_function(other_features) if len(present) > 1 else 0.0
            scores[:, present] = np.column_stack([-margins, margins]) if len(present) == 2 else margins
            return scores

        return compute_scores
