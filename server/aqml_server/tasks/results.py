"""What work items return."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import msgspec

from aqml.formats.ablations import Ablations
from aqml.formats.curves import LossCurve
from aqml.formats.model import ReportData, Summary
from aqml.pipeline.cost import Cost, ExecutionCounts
from aqml_server.validation.cross_validation import ValidationResult
from aqml_server.validation.estimate import Estimate


class CostEstimate(msgspec.Struct, frozen=True, dict=True):
    """The cost of the final model, extrapolated from one fold."""

    cost: Cost
    n_qubits: int

    @cached_property
    def sort_key(self) -> tuple[float, ...]:
        cost = self.cost
        return (
            cost.qpu_seconds,
            cost.sampler_calls,
            cost.circuits_per_prediction,
            cost.two_qubit_gates,
            self.n_qubits,
        )


class TrialResult(msgspec.Struct, frozen=True):
    """It is stored in the job database."""

    validation: ValidationResult
    cost_estimate: CostEstimate | None = msgspec.field(default=None, name="price")
    failed: bool = False
    seconds_per_fit: float = 0.0
    started: float = 0.0
    ended: float = 0.0
    worker: str = ""
    subsample_rows: int | None = None  # set if `validation` is a single fold on that many rows


@dataclass(frozen=True)
class FitResult[Predictor = Any]:
    predictor: Predictor
    counts: ExecutionCounts
    cost: Cost
    row_count: int
    loss_history: tuple[LossCurve, ...] = ()


@dataclass(frozen=True)
class TestResult:
    estimate: Estimate
    report_data: ReportData | None  # None if the task takes it from the final fit
    # The metric's second argument on the test rows, for paired tests. It is never stored or logged.
    y_pred: Any = field(default=None, repr=False)
    ablations: Ablations = field(default_factory=dict)


@dataclass(frozen=True)
class BaselineResult:
    name: str
    score: float | None  # None if the baseline failed or timed out
    y_pred: Any = None  # as in TestResult


type SummaryBuilder = Callable[[ReportData], Summary]
