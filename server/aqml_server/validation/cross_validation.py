"""Runs a learner through a rung's folds, and prunes it if its intermediate score is too low."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Protocol

import msgspec

from aqml._utils.arrays import Integers
from aqml.pipeline.calibration import Calibration
from aqml_server.validation.estimate import Estimate, average_estimates
from aqml_server.validation.problem import Problem

# Takes a fold's training rows, and how many of them to train on. Returns what the accumulator scores.
type Learner[Fitted] = Callable[[Integers, int], Fitted]


class ValidationResult(msgspec.Struct, frozen=True):
    intermediate_scores: tuple[float, ...] = msgspec.field(name="running")  # on all folds so far, after each
    estimate: Estimate | None = None  # None if it stopped early
    calibration: Calibration = Calibration()
    reason: str = ""


class FoldAccumulator[Fitted](Protocol):
    def add_fold(self, rows: Integers, fitted: Fitted, /) -> None:
        """Score the validation `rows` of one fold."""

    def compute_intermediate_score(self) -> float: ...

    def compute_estimate(self) -> tuple[Estimate, Calibration]: ...


def run_cross_validation[Fitted](
    problem: Problem,
    learn: Learner[Fitted],
    create_accumulator: Callable[[], FoldAccumulator[Fitted]],
    rung: int,
    pruning_thresholds: Sequence[float] = (),
    deadline: float = math.inf,
) -> ValidationResult:
    """Stop if the intermediate score is below that fold's threshold, or at the deadline."""
    if problem.is_subsample:  # its single fold counts, even if the deadline truncated training
        deadline = math.inf
    scores: list[float] = []
    accumulators = []
    for folds in problem.get_cv_repeats(rung):
        accumulators.append(accumulator := create_accumulator())
        for fold in folds:
            if time.time() < deadline:
                accumulator.add_fold(fold.valid, learn(fold.train, problem.rung_rows[rung]))
            if time.time() >= deadline:
                return ValidationResult(tuple(scores), reason="out of time")
            if rung == 0:
                scores.append(accumulator.compute_intermediate_score())
                if (
                    len(scores) <= len(pruning_thresholds)
                    and scores[-1] < pruning_thresholds[len(scores) - 1]
                ):
                    return ValidationResult(tuple(scores), reason=f"well behind after fold {len(scores)}")
    estimates, calibrations = zip(
        *(accumulator.compute_estimate() for accumulator in accumulators), strict=True
    )
    median = sorted(calibrations, key=lambda item: item.inverse_temperature)[(len(calibrations) - 1) // 2]
    return ValidationResult(tuple(scores), average_estimates(list(estimates)), median)
