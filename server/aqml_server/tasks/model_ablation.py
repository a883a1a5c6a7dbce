"""Trains a model's ablations, and compares them with it on the test rows."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from msgspec.structs import replace

from aqml._utils.arrays import Integers
from aqml.errors import SearchError
from aqml.formats.ablations import (
    NO_CIRCUIT,
    NO_ENTANGLEMENT,
    Ablation,
    AblationName,
    Ablations,
    GeometricDifference,
)
from aqml.pipeline.calibration import Calibration
from aqml.pipeline.predictor import ModelPredictor
from aqml.pipeline.stages import CircuitStage, Stage
from aqml_server.families.base import Family, SearchContext, TrainingData
from aqml_server.simulators import create_simulator
from aqml_server.tasks.ablation import Ablator, check_deadline, conclude_comparison
from aqml_server.tasks.model import ModelAdapter
from aqml_server.tasks.model_space import ModelParams
from aqml_server.tasks.results import BaselineResult, TestResult
from aqml_server.tasks.subsample import get_min_rows, get_subsample
from aqml_server.training.ablation import compute_model_kernel, is_kernel_model, remove_two_qubit_gates
from aqml_server.training.geometric_difference import compute_geometric_difference, list_classical_kernels
from aqml_server.validation.cross_validation import run_cross_validation
from aqml_server.validation.paired_test import run_jackknife_test, run_swap_test

_JACKKNIFE_ROWS = 600  # a silhouette's time grows with the square of the rows
_PILOT_ROWS = 100
_KERNEL_ROWS = 100


class ModelAblator(Ablator[ModelAdapter, ModelPredictor]):
    def train_ablation(
        self,
        name: AblationName,
        params: ModelParams,
        calibration: Calibration,
        test: TestResult,
        max_rows: int,
        deadline: float,
    ) -> Ablations:
        return AblationTrainer(self.adapter, params, calibration, test, max_rows, deadline).run(name)

    def compare_with_baseline(
        self, test: TestResult, baseline: BaselineResult, subsample_rows: int | None
    ) -> Ablation:
        # A model that was fitted on a subsample is tested on some of the baseline's test rows.
        tested = cast(ModelAdapter, get_subsample(self.adapter, subsample_rows))
        indices = np.searchsorted(self.adapter.holdout.valid, tested.holdout.valid)
        return compare_predictions(tested, test, baseline.y_pred[indices])

    def requires_own_calibration(self, calibration: Calibration) -> bool:
        is_argmax = self.adapter.options.metric == "accuracy" and not (
            calibration.biases or calibration.decision_weights
        )
        return self.adapter.dataset.task == "classification" and not is_argmax

    def has_kernel(self, predictor: ModelPredictor) -> bool:
        return is_kernel_model(predictor.stage, predictor.readout)

    def find_known_geometric_difference(
        self, family: Family[Any, Any], predictor: ModelPredictor
    ) -> GeometricDifference | None:
        """A kernel on decoded features is itself a classical kernel."""
        if family.decodes_features and not predictor.stage.two_qubit_gates and self.has_kernel(predictor):
            return GeometricDifference(1.0, len(self.adapter.sample_rows[:_KERNEL_ROWS]))
        return None

    def _get_stage(self, predictor: ModelPredictor) -> Stage:
        return predictor.stage

    def _compute_exact_score(
        self, params: ModelParams, predictor: ModelPredictor, calibration: Calibration
    ) -> float:
        rows = self.adapter.holdout.valid
        scores = predictor.compute_scores(self.adapter.values[rows], create_simulator())
        return self.adapter.compute_metric(scores, rows, calibration)


def compare_predictions(adapter: ModelAdapter, test: TestResult, y_pred: Any) -> Ablation:
    """Test the model's predictions for the test rows against an ablation's, `y_pred`."""
    rows = adapter.holdout.valid
    y_true, group_ids = adapter.get_y_true(rows), adapter.splitter.get_error_groups(rows)
    metric = adapter.get_metric(rows)
    score = metric(y_true, y_pred)
    if not math.isfinite(score):
        raise ValueError(f"the metric is {score} on the test rows")
    if adapter.dataset.task == "clustering":
        sample = adapter.create_rng().permutation(len(rows))[:_JACKKNIFE_ROWS]
        p_values = run_jackknife_test(
            adapter.metric, y_true[sample], test.y_pred[sample], y_pred[sample], group_ids[sample]
        )
    else:
        p_values = run_swap_test(metric, y_true, test.y_pred, y_pred, group_ids)
    return conclude_comparison(test, score, p_values, group_ids)


@dataclass(frozen=True)
class AblationTrainer:
    adapter: ModelAdapter
    params: ModelParams
    calibration: Calibration
    test: TestResult
    max_rows: int
    deadline: float

    def run(self, name: AblationName) -> Ablations:
        adapter, family, rng = self.adapter, self.params.family, self.adapter.create_rng()
        fits: dict[AblationName, Callable[..., Any]] = {
            NO_ENTANGLEMENT: family.fit_without_entanglement,
            NO_CIRCUIT: self._fit_without_circuit,
        }
        params = copy.replace(self.params, fit_ablation=fits[name])
        calibration = self._fit_calibration(params)
        rows = adapter.draw_sample(adapter.holdout.train, adapter.max_rows)
        predictor = adapter.fit(params, rows, self.max_rows, rng, self.deadline).predictor
        check_deadline(self.deadline)
        if name == NO_ENTANGLEMENT and predictor.stage.two_qubit_gates:
            raise SearchError("fit_without_entanglement returned a circuit with two-qubit gates")
        executors: dict[AblationName, Any] = {name: adapter.create_device(rng, shots=params.shots)}
        if family.decodes_features:
            executors[NO_CIRCUIT] = create_simulator()
        values = adapter.values[adapter.holdout.valid]
        return {
            key: compare_predictions(
                adapter,
                self.test,
                adapter.decode_scores(predictor.compute_scores(values, executor), calibration),
            )
            for key, executor in executors.items()
        }

    def _fit_without_circuit(self, params: Any, context: SearchContext, training: TrainingData) -> Any:
        """A fit on a few rows that stops at its first step shows what kind of model the family returns."""
        family, rows = self.params.family, slice(max(_PILOT_ROWS, get_min_rows(self.adapter)))
        pilot = copy.replace(training.take(rows), deadline=0)
        return family.fit_without_circuit(params, context, training, family.fit(params, context, pilot))

    def _fit_calibration(self, params: ModelParams) -> Calibration:
        adapter, rng = self.adapter, self.adapter.create_rng()
        if not ModelAblator(adapter).requires_own_calibration(self.calibration):
            return self.calibration

        def fit_fold(rows: Integers, max_rows: int) -> Any:
            predictor = adapter.fit(params, rows, max_rows, rng, self.deadline).predictor
            device = adapter.create_device(rng, shots=params.shots)
            return lambda other_rows: predictor.compute_scores(adapter.values[other_rows], device)

        validation = run_cross_validation(adapter, fit_fold, adapter.create_accumulator, 0, (), self.deadline)
        check_deadline(self.deadline)
        return validation.calibration


def measure_geometric_difference(
    adapter: ModelAdapter, family: Family[Any, Any], predictor: ModelPredictor
) -> GeometricDifference:
    """Return the lowest geometric difference from a classical kernel, on a sample of the training rows."""
    stage, readout = predictor.stage, predictor.readout
    features = predictor.preprocessor(adapter.values[adapter.sample_rows[:_KERNEL_ROWS]])
    quantum, kernels = compute_model_kernel(stage, readout, features), list_classical_kernels(features)
    assert quantum is not None
    if family.decodes_features and isinstance(stage, CircuitStage):
        product_stage = replace(stage, circuit=remove_two_qubit_gates(stage.circuit))
        decoded = compute_model_kernel(product_stage, readout, features)
        assert decoded is not None
        kernels.append(decoded)
    value = min(compute_geometric_difference(classical, quantum) for classical in kernels)
    return GeometricDifference(value, len(features))
