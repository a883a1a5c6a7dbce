"""The interface through which a search gets any task's ablations, and what its implementations share."""

import copy
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from aqml._utils.arrays import Integers
from aqml.formats.ablations import (
    NO_CIRCUIT,
    NO_ENTANGLEMENT,
    SIGNIFICANCE_LEVEL,
    Ablation,
    AblationName,
    Ablations,
    Conclusion,
    GeometricDifference,
)
from aqml.pipeline.calibration import Calibration
from aqml.pipeline.stages import Bypass, CircuitStage, Stage
from aqml_server.families.base import Family
from aqml_server.tasks.base import TaskAdapter, TrialParams
from aqml_server.tasks.results import BaselineResult, TestResult
from aqml_server.validation.paired_test import PValues

# An exact test needs 5 rows or groups in the model's favour, so under 100 rows it misses any gain below 0.05.
_MIN_CONCLUSIVE_ROWS, _MIN_CONCLUSIVE_GROUPS = 100, 10


@dataclass(frozen=True)
class Ablator[Adapter: TaskAdapter = Any, Predictor = Any](ABC):
    adapter: Adapter

    def add_known_ablations(
        self, params: TrialParams, predictor: Predictor, calibration: Calibration, test: TestResult
    ) -> TestResult:
        """Add the ablations that need no fit, as `predictor` computes the same function."""
        ablations = _list_equivalent_ablations(
            params.family,
            self._get_stage(predictor),
            test,
            lambda: self._compute_exact_score(params, predictor, calibration),
        )
        return copy.replace(test, ablations=ablations)

    @abstractmethod
    def train_ablation(
        self,
        name: AblationName,
        params: TrialParams,
        calibration: Calibration,
        test: TestResult,
        max_rows: int,
        deadline: float,
    ) -> Ablations:
        """Repeat the fit that `test` scored, with the same settings, rows and seed."""

    @abstractmethod
    def compare_with_baseline(
        self, test: TestResult, baseline: BaselineResult, subsample_rows: int | None
    ) -> Ablation:
        """`subsample_rows` is set if `test` is from a subsample of the adapter."""

    def requires_own_calibration(self, calibration: Calibration) -> bool:
        """Return whether the metric depends on the scale of the scores, which `calibration` was fitted to."""
        return False

    def has_kernel(self, predictor: Predictor) -> bool:
        """Return whether `predictor` has a geometric difference from a classical kernel."""
        return False

    def find_known_geometric_difference(
        self, family: Family[Any, Any], predictor: Predictor
    ) -> GeometricDifference | None:
        return None

    @abstractmethod
    def _get_stage(self, predictor: Predictor) -> Stage | Bypass: ...

    @abstractmethod
    def _compute_exact_score(
        self, params: TrialParams, predictor: Predictor, calibration: Calibration
    ) -> float:
        """Return the test score without shot noise."""


def list_retrained_ablations(family: Family[Any, Any], is_entangled: bool) -> list[AblationName]:
    """Return the ablations that take a fit. `add_known_ablations` and those fits give the others."""
    is_required: dict[AblationName, bool] = {
        NO_ENTANGLEMENT: is_entangled,
        NO_CIRCUIT: family.has_circuit and not family.decodes_features,
    }
    return [name for name in is_required if is_required[name]]


def conclude_comparison(
    test: TestResult, score: float, p_values: PValues, group_ids: Integers, has_rare_class: bool = False
) -> Ablation:
    """`score` is the ablation's, and `group_ids` are those of the test rows."""
    conclusion: Conclusion = "no_difference"
    if p_values.gain < SIGNIFICANCE_LEVEL and test.estimate.score > score:
        conclusion = "gain"
    elif p_values.loss < SIGNIFICANCE_LEVEL and test.estimate.score < score:
        conclusion = "loss"
    elif (
        has_rare_class
        or len(group_ids) < _MIN_CONCLUSIVE_ROWS
        or len(np.unique(group_ids)) < _MIN_CONCLUSIVE_GROUPS
    ):
        conclusion = "too_few_rows"
    return Ablation(conclusion, score, p_values.gain)


def _list_equivalent_ablations(
    family: Family[Any, Any],
    stage: Stage | Bypass,
    test: TestResult,
    compute_exact_score: Callable[[], float],
) -> Ablations:
    score = test.estimate.score
    if not isinstance(stage, CircuitStage):
        ablation = Ablation("equivalent", score, 1.0, "the model has no circuit")
        return {NO_ENTANGLEMENT: ablation, NO_CIRCUIT: ablation}
    if stage.two_qubit_gates:
        return {}
    ablations = {NO_ENTANGLEMENT: Ablation("equivalent", score, 1.0, "the circuit has no two-qubit gate")}
    if family.decodes_features:
        try:
            score = compute_exact_score()
        except Exception as error:  # a metric can raise anything, and the model is still valid
            return ablations | {NO_CIRCUIT: Ablation("unavailable", reason=repr(error))}
        reason = "the circuit only passes the features to the readout"
        ablations[NO_CIRCUIT] = Ablation("equivalent", score, 1.0, reason)
    return ablations


def check_deadline(deadline: float) -> None:
    """A fit that the deadline truncated would score too low, which would flatter the model."""
    if time.time() >= deadline:
        raise TimeoutError("time_limit ended its training")
