"""The work items that a search hands to workers. Each is a function of the adapter and its own fields."""

import contextlib
import copy
import importlib
import math
import os
import socket
import sys
import time
import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from aqml._utils.arrays import Integers
from aqml.circuit import Circuit
from aqml.circuit.library.descriptors import DescriptorSampling, compute_descriptors
from aqml.formats.ablations import AblationName, Ablations, GeometricDifference
from aqml.options import Settings
from aqml.pipeline.calibration import Calibration
from aqml.pipeline.predictor import ModelPredictor
from aqml_server.cgroups import get_available_memory_bytes
from aqml_server.simulators import create_simulator
from aqml_server.tasks.base import TaskAdapter, TrialParams
from aqml_server.tasks.model import ModelAdapter
from aqml_server.tasks.model_ablation import measure_geometric_difference
from aqml_server.tasks.registry import create_ablator
from aqml_server.tasks.results import BaselineResult, CostEstimate, FitResult, TestResult, TrialResult
from aqml_server.tasks.subsample import get_subsample
from aqml_server.tasks.time_prediction import predict_validation_seconds
from aqml_server.validation.cross_validation import (
    ValidationResult,
    run_cross_validation,
)

# Iterative training in a probe gets at least this long.
_MIN_PROBE_SECONDS = 1.0


@dataclass(frozen=True, kw_only=True)
class WorkItem[Result](ABC):
    timeout_seconds: float = (
        math.inf
    )  # after which the runner kills the worker. Time in the queue does not count.
    subsample_rows: int | None = None

    def execute(self, adapter: TaskAdapter) -> Result:
        # scikit-learn is slow to import, and the first candidates do not use it.
        sklearn = sys.modules.get("sklearn")
        # A sampled candidate may well not converge. Its score shows that, so a warning would only be noise.
        with (
            warnings.catch_warnings(action="ignore"),
            sklearn.config_context(assume_finite=True, skip_parameter_validation=True)
            if sklearn
            else contextlib.nullcontext(),
        ):
            return self.run(get_subsample(adapter, self.subsample_rows))

    @abstractmethod
    def run(self, adapter: TaskAdapter) -> Result: ...


@dataclass(frozen=True)
class ValidateCandidate(WorkItem[TrialResult]):
    trial: int
    settings: Settings
    rung: int = 0
    pruning_thresholds: tuple[float, ...] = ()
    deadline: float = math.inf
    budget_seconds: float = math.inf  # a validation that is predicted to take longer is not started

    def run(self, adapter: TaskAdapter) -> TrialResult:
        """Return the full validation or, if that is predicted to exceed the budget, the largest probe."""
        started = time.time()
        params = adapter.resolve_params(self.settings)
        if math.isinf(self.budget_seconds) or started >= self.deadline:
            return self._validate(adapter, params)
        probes: list[TrialResult] = []

        def run_probe(row_count: int) -> None:
            deadline = min(self.deadline, time.time() + max(_MIN_PROBE_SECONDS, self.budget_seconds))
            probe = copy.replace(self, pruning_thresholds=(), deadline=deadline)
            result = probe._validate(get_subsample(adapter, row_count), params)
            probes.append(replace(result, subsample_rows=row_count))

        budget_seconds = min(self.budget_seconds, self.deadline - started)
        predicted_seconds = predict_validation_seconds(adapter, run_probe, budget_seconds)
        if predicted_seconds <= min(budget_seconds, self.deadline - time.time()):
            return replace(self._validate(adapter, params), started=started)
        probe = next((probe for probe in reversed(probes) if not probe.failed), probes[-1])
        if probe.failed:
            return probe
        reason = (
            f"too slow for time_limit: predicted {predicted_seconds:,.1f} s with a budget of "
            f"{budget_seconds:,.1f} s, so validated on {probe.subsample_rows} rows"
        )
        return replace(probe, validation=replace(probe.validation, reason=reason), started=started)

    def _validate(self, adapter: TaskAdapter, params: TrialParams) -> TrialResult:
        started, failed = time.time(), False
        rng = np.random.default_rng([adapter.options.seed, self.trial, self.rung])
        cost_estimates: list[CostEstimate] = []

        def learn(rows: Integers, max_rows: int) -> Any:
            fitted, cost_estimate = adapter.fit_fold(params, rows, max_rows, rng, self.deadline)
            cost_estimates.append(cost_estimate)
            return fitted

        try:
            _check_memory(adapter, params)
            validation = run_cross_validation(
                adapter, learn, adapter.create_accumulator, self.rung, self.pruning_thresholds, self.deadline
            )
        except Exception as error:  # a plugin or a metric can raise anything, and the search continues
            validation, failed = ValidationResult((), reason=f"{type(error).__name__}: {error}"), True
        ended, worker = time.time(), f"{socket.gethostname()}:{os.getpid()}"
        seconds_per_fit = (ended - started) / max(1, len(cost_estimates))
        return TrialResult(
            validation, next(iter(cost_estimates), None), failed, seconds_per_fit, started, ended, worker
        )


def _check_memory(adapter: TaskAdapter, params: TrialParams) -> None:
    row_count = params.row_count or adapter.final_row_count
    required = params.family.estimate_memory_bytes(params.model, adapter.context, row_count)
    if required > (available := get_available_memory_bytes()):
        raise MemoryError(
            f"a fit on {row_count:,} rows needs {required >> 20:,} MiB, of {available >> 20:,} MiB"
        )


@dataclass(frozen=True)
class FitAndTest(WorkItem[tuple[FitResult, TestResult]]):
    settings: Settings
    calibration: Calibration
    max_rows: int
    deadline: float

    def run(self, adapter: TaskAdapter) -> tuple[FitResult, TestResult]:
        params = adapter.resolve_params(self.settings)
        fit, test = adapter.fit_and_test(params, self.calibration, self.max_rows, self.deadline)
        return fit, create_ablator(adapter).add_known_ablations(params, fit.predictor, self.calibration, test)


@dataclass(frozen=True)
class TrainAblation(WorkItem[Ablations]):
    name: AblationName
    settings: Settings
    calibration: Calibration
    test: TestResult
    max_rows: int
    deadline: float

    def run(self, adapter: TaskAdapter) -> Ablations:
        params = adapter.resolve_params(self.settings)
        return create_ablator(adapter).train_ablation(
            self.name, params, self.calibration, self.test, self.max_rows, self.deadline
        )


@dataclass(frozen=True)
class MeasureGeometricDifference(WorkItem[GeometricDifference]):
    settings: Settings
    predictor: ModelPredictor

    def run(self, adapter: TaskAdapter) -> GeometricDifference:
        assert isinstance(adapter, ModelAdapter)
        family = adapter.resolve_params(self.settings).family
        return measure_geometric_difference(adapter, family, self.predictor)


@dataclass(frozen=True)
class Refit(WorkItem[FitResult]):
    settings: Settings
    max_rows: int
    deadline: float

    def run(self, adapter: TaskAdapter) -> FitResult:
        return adapter.refit(adapter.resolve_params(self.settings), self.max_rows, self.deadline)


@dataclass(frozen=True)
class FindBaseline(WorkItem[BaselineResult]):
    """Tunes classical models on the search's folds, and tests the best on the same rows as the winner."""

    seconds: float  # half for tuning, and half for the last fit

    def execute(self, adapter: TaskAdapter) -> BaselineResult:
        importlib.import_module("sklearn")  # so that its many fits skip parameter validation
        return super().execute(adapter)

    def run(self, adapter: TaskAdapter) -> BaselineResult:
        tuning_deadline, best_score = time.time() + self.seconds / 2, -math.inf
        thresholds: tuple[float, ...] = ()
        for candidate in adapter.list_baselines():
            started = time.time()
            validation = run_cross_validation(
                adapter, candidate.learn, adapter.create_accumulator, 0, thresholds
            )
            if (estimate := validation.estimate) and estimate.score > best_score:
                scores = validation.intermediate_scores
                best, best_score, calibration = candidate, estimate.score, validation.calibration
                seconds_per_fit = (time.time() - started) / len(scores)
                # The same rows score every candidate, so one unpaired standard error is a wide margin.
                thresholds = tuple(
                    score - estimate.error * math.sqrt(len(scores) / count - 1)
                    for count, score in enumerate(scores[:-1], start=1)
                )
            if time.time() > tuning_deadline:
                break
        # The last fit has up to four times the trees.
        affordable_rows = adapter.rung_rows[0] * max(1.0, math.sqrt(self.seconds / 8 / seconds_per_fit))
        rows = adapter.draw_sample(adapter.holdout.train, adapter.max_rows)
        fitted = (best.learn_final or best.learn)(rows, int(min(affordable_rows, best.max_rows, len(rows))))
        return BaselineResult(best.name, *adapter.test_baseline(fitted, calibration))


@dataclass(frozen=True)
class DescribeCircuit(WorkItem[dict[str, float]]):
    settings: Settings
    deadline: float

    def run(self, adapter: TaskAdapter) -> dict[str, float]:
        circuit = (
            None
            if time.time() > self.deadline
            else adapter.build_circuit(adapter.resolve_params(self.settings))
        )
        return DescribeFittedCircuit(circuit).run(adapter) if circuit else {}


@dataclass(frozen=True)
class DescribeFittedCircuit(WorkItem[dict[str, float]]):
    circuit: Circuit

    def run(self, adapter: TaskAdapter) -> dict[str, float]:
        return compute_descriptors(self.circuit, create_simulator(), DescriptorSampling())
