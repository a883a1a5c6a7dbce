"""Fits and tests a classification, regression or clustering model: preprocessing, a stage and a readout."""

import copy
import functools
import math
import warnings
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec.structs import replace

from aqml._utils.arrays import Floats, Integers
from aqml.circuit import Circuit
from aqml.circuit.experiments import CallbackExecutor
from aqml.errors import OptionError
from aqml.formats.model import ModelRecord, ReportData
from aqml.formats.upload import Upload
from aqml.metrics.registry import Metric, WeightedMetric, bind_sample_weight, find_metric
from aqml.options import Options
from aqml.pipeline.calibration import Calibration
from aqml.pipeline.cost import Cost
from aqml.pipeline.predictor import ModelPredictor
from aqml.pipeline.readouts import Readout
from aqml.pipeline.stages import CircuitStage, Measurement, Overlap
from aqml_server.families.base import TrainingData
from aqml_server.simulators.noise import DeviceNoiseProfile
from aqml_server.simulators.numba.radial_kernels import evaluate_compiled_kernel
from aqml_server.tasks.importances import REPORT_ROWS, compute_importances
from aqml_server.tasks.model_space import ModelParams, ModelSpace
from aqml_server.tasks.results import CostEstimate, FitResult, SummaryBuilder, TestResult
from aqml_server.training.balanced_rows import interleave_classes
from aqml_server.training.features import (
    PREPROCESSING_ROWS,
)
from aqml_server.training.medoids import select_medoid_indices
from aqml_server.validation.checksum import compute_test_checksum
from aqml_server.validation.estimate import Estimate, estimate_by_jackknife

_DESCRIBED_ROWS = 32
_METRIC_CHECK_ROWS = 200

type ScoreFunction = Callable[[Integers], Floats]  # from row indices to the readout's scores
type ModelFit = FitResult[ModelPredictor]


class ModelAdapter(ModelSpace[ScoreFunction]):
    metric: WeightedMetric  # `get_metric` binds the rows' weights
    labels: Any = None

    def __init__(
        self, upload: Upload, options: Options, strata: Integers, profile: DeviceNoiseProfile | None
    ) -> None:
        super().__init__(upload, options, strata, profile)
        self.metric = self._validate_metric()

    @abstractmethod
    def get_y_true(self, rows: Integers) -> Any:
        """Return the metric's first argument."""

    @abstractmethod
    def decode_scores(self, scores: Floats, calibration: Calibration) -> Any:
        """Return the metric's second argument."""

    @abstractmethod
    def compute_prediction_changes(self, before: Floats, after: Floats, calibration: Calibration) -> Floats:
        """Return how far each row's prediction moves between two arrays of scores."""

    @abstractmethod
    def summarise_test_rows(self, y_pred: Any, sample_indices: Integers) -> Floats:
        """Return the table that the report draws. `sample_indices` select a sample of the test rows."""

    @abstractmethod
    def _create_example_predictions(self, rows: Integers) -> Any:
        """Return any valid second argument of the metric."""

    @abstractmethod
    def _fit_family(self, params: ModelParams, rows: Integers, training: TrainingData) -> tuple[Any, Readout]:
        """Give `training` the task's target, and fit the family to it."""

    def get_metric(self, rows: Integers) -> Metric:
        return bind_sample_weight(self.metric, self.get_sample_weight(rows))

    def compute_training_loss(self, scores: Floats, rows: Integers) -> float:
        raise NotImplementedError(f"A {self.dataset.task} has no target to fine-tune on.")

    def fit(
        self,
        params: ModelParams,
        rows: Integers,
        max_rows: int,
        rng: np.random.Generator,
        deadline: float = math.inf,
        executor: CallbackExecutor | None = None,
    ) -> ModelFit:
        """Train the circuit on the first `max_rows` of `rows`, of which every prefix is a stratified sample.

        Encodings and ranges cost no circuits, so they are fitted to all of `rows`.
        """
        if params.balances_classes and params.row_count is not None:
            # Weights cannot make up for a rare class of which a small sample has one row.
            rows, params = interleave_classes(rows, self.strata), copy.replace(params, balances_classes=False)
        family, feature_set = params.family, self.table.get_feature_set(rows, params.preprocessing)
        rows = rows[:max_rows]
        preprocessor, features = feature_set.fit_preprocessor(
            params.preprocessing,
            len(rows),
            family.feature_count(params.model, self.context),
            family.get_feature_scale(params.model),
        )
        if params.row_count is not None and params.row_count < len(rows):
            sample = slice(PREPROCESSING_ROWS)
            medoids = select_medoid_indices(features[sample], self.strata[rows[sample]], params.row_count)
            rows, features = rows[medoids], features[medoids]
        device = self.create_device(rng, executor, params.shots)
        training = TrainingData.from_features(features, device, deadline, self.get_sample_weight(rows))
        stage, readout = self._fit_family(params, rows, training)
        if isinstance(stage, CircuitStage):
            stage = stage.remove_inert_gates()
        is_constrained = isinstance(stage, Measurement | Overlap) and not params.fit_ablation
        if is_constrained and (violation := self.context.constraints.find_violation(stage)):
            raise OptionError(f"The circuit {violation}.")
        cost = Cost.from_counts(
            device.work,
            stage.circuits_per_row,
            params.shots or self.options.shot_count,
            stage.two_qubit_gates,
            stage.n_weights,
        )
        cost = self.price_design(cost, stage)
        predictor = ModelPredictor(
            preprocessor, stage, readout, feature_set.extrapolation, params.has_log_target
        )
        return FitResult(predictor, device.work, cost, len(rows), training.summarise_losses())

    def fit_fold(
        self, params: ModelParams, rows: Integers, max_rows: int, rng: np.random.Generator, deadline: float
    ) -> tuple[ScoreFunction, CostEstimate]:
        fit = self.fit(params, rows, max_rows, rng, deadline)
        row_ratio = 1.0 if params.row_count else self.count_final_rows(params.family) / fit.row_count
        cost = params.family.extrapolate_cost(params.model, fit.counts, fit.cost, row_ratio)
        cost = self.price_design(cost, fit.predictor.stage)
        device = self.create_device(rng, shots=params.shots)
        return (
            lambda other_rows: fit.predictor.compute_scores(
                self.values[other_rows], device, evaluate_compiled_kernel
            ),
            CostEstimate(replace(cost, n_weights=fit.cost.n_weights), fit.predictor.stage.n_qubits),
        )

    def fit_and_test(
        self, params: ModelParams, calibration: Calibration, max_rows: int, deadline: float
    ) -> tuple[ModelFit, TestResult]:
        rng = self.create_rng()
        fit = self.fit(params, self.draw_sample(self.holdout.train, self.max_rows), max_rows, rng, deadline)
        return fit, self.test_on_simulator(fit.predictor, calibration, rng, params.shots)

    def refit(
        self, params: ModelParams, max_rows: int, deadline: float, executor: CallbackExecutor | None = None
    ) -> ModelFit:
        rows = self.draw_sample(np.arange(self.trainable_row_count), max(self.max_rows, max_rows))
        return self.fit(params, rows, max_rows, self.create_rng(), deadline, executor)

    def test_on_simulator(
        self,
        predictor: ModelPredictor,
        calibration: Calibration,
        rng: np.random.Generator,
        shots: int | None = None,
    ) -> TestResult:
        device = self.create_device(rng, shots=shots)
        scores = predictor.compute_scores(
            self.values[self.holdout.valid], device if self.profile else device.sampler
        )
        return self.evaluate_on_test_set(predictor, calibration, scores)

    def evaluate_on_test_set(
        self, predictor: ModelPredictor, calibration: Calibration, scores: Floats
    ) -> TestResult:
        """`scores` are those of the test rows."""
        rows, y_pred, rng = self.holdout.valid, self.decode_scores(scores, calibration), self.create_rng()
        sample_indices = rng.permutation(len(rows))[:REPORT_ROWS]
        importances = compute_importances(
            self,
            predictor,
            functools.partial(self.compute_prediction_changes, calibration=calibration),
            rows[sample_indices],
            rng,
        )
        report_data = ReportData(
            importances,
            self.summarise_test_rows(y_pred, sample_indices),
            test_checksum=compute_test_checksum(rows, len(self.values), self.get_y_true(rows)),
        )
        return TestResult(self.estimate_score(y_pred, rows), report_data, y_pred)

    def compute_metric(self, scores: Floats, rows: Integers, calibration: Calibration) -> float:
        return self.get_metric(rows)(self.get_y_true(rows), self.decode_scores(scores, calibration))

    def estimate_score(self, y_pred: Any, rows: Integers, min_standard_error: float = 0.0) -> Estimate:
        group_ids = self.splitter.get_error_groups(rows)
        return estimate_by_jackknife(
            self.metric,
            self.get_y_true(rows),
            y_pred,
            group_ids,
            min_standard_error,
            self.get_sample_weight(rows),
        )

    def test_baseline(self, fitted: ScoreFunction, calibration: Calibration) -> tuple[float, Any]:
        rows = self.holdout.valid
        y_pred = self.decode_scores(fitted(rows), calibration)
        return self.get_metric(rows)(self.get_y_true(rows), y_pred), y_pred

    def build_circuit(self, params: ModelParams) -> Circuit | None:
        """It is built by a fit that stops at its first step."""
        if params.family.learns_structure:
            return None
        rows = self.sample_rows[: max(_DESCRIBED_ROWS, 2 * self.context.n_outputs)]
        stage = self.fit(params, rows, len(rows), np.random.default_rng(0), deadline=0).predictor.stage
        return stage.circuit if isinstance(stage, CircuitStage) else None

    def build_record(
        self, fit: ModelFit, test: TestResult, calibration: Calibration, build_summary: SummaryBuilder
    ) -> ModelRecord:
        assert test.report_data
        dataset, summary = self.dataset, build_summary(test.report_data)
        return ModelRecord(dataset.task, dataset.schema, fit.predictor, summary, dataset.labels, calibration)

    def _validate_metric(self) -> WeightedMetric:
        name, rows = str(self.options.metric), self.sample_rows[:_METRIC_CHECK_ROWS]
        metric = find_metric(
            name,
            self.dataset.task,
            self.labels,
            self.upload.metric_pickle,
            self.upload.arguments.class_weight,
        )
        weights = self.get_sample_weight(rows)
        try:
            with warnings.catch_warnings(action="ignore"):
                bind_sample_weight(metric, weights)(
                    self.get_y_true(rows), self._create_example_predictions(rows)
                )
        except Exception as error:
            subject = "this target" if weights is None else "this target with sample_weight"
            raise OptionError(f"The metric {name!r} cannot score {subject}: {error}") from error
        return metric
