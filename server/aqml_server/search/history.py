"""The finished trials of a search, and the form in which the job database stores them."""

import json
import math
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from aqml.formats.model import Candidate
from aqml.options import Settings
from aqml.pipeline.calibration import Calibration
from aqml_server.tasks.base import TaskAdapter, TrialParams
from aqml_server.tasks.results import CostEstimate, TrialResult
from aqml_server.validation.estimate import Estimate


class FinishedTrial(NamedTuple):
    candidate: Candidate
    result: TrialResult

    def to_json(self) -> tuple[str, str]:
        # The standard encoder, as it keeps the NaN of a fold that could not be scored.
        result = json.dumps(msgspec.to_builtins(self.result, enc_hook=lambda numbers: numbers.tolist()))
        return msgspec.json.encode(self.candidate).decode(), result

    @classmethod
    def from_json(cls, candidate: str, result: str) -> FinishedTrial:
        members = json.loads(result)
        if "sharpness" in (validation := members["validation"]):  # as release 0.1.0 stored it
            validation["calibration"] = {"inverse_temperature": validation.pop("sharpness")}
        return cls(
            msgspec.json.decode(candidate, type=Candidate),
            msgspec.convert(members, TrialResult, dec_hook=lambda _, numbers: np.array(numbers)),
        )


@dataclass(frozen=True, eq=False)
class CompletedTrial:
    """A trial that has a score estimate."""

    number: int
    settings: Settings
    params: TrialParams
    estimate: Estimate
    cost_estimate: CostEstimate
    calibration: Calibration
    seconds_per_fit: float
    subsample_rows: int | None = None  # set if it was too slow for more than one fold on that many rows

    @classmethod
    def from_result(
        cls, number: int, settings: Settings, params: TrialParams, result: TrialResult
    ) -> CompletedTrial | None:
        validation = result.validation
        if validation.estimate is None or result.cost_estimate is None:
            return None
        return cls(
            number,
            settings,
            params,
            validation.estimate,
            result.cost_estimate,
            validation.calibration,
            result.seconds_per_fit,
            result.subsample_rows,
        )

    @property
    def qpu_seconds(self) -> float:
        return self.cost_estimate.cost.qpu_seconds

    @property
    def pessimistic_score(self) -> float:
        score = self.estimate.score
        return min(self.estimate.lower_bound, score - abs(score) / math.sqrt(self.subsample_rows or math.inf))

    def meets(self, min_score: float | None) -> bool:
        return min_score is not None and self.estimate.lower_bound >= min_score


class TrialHistory:
    def __init__(self, adapter: TaskAdapter) -> None:
        self._adapter = adapter
        self.finished: list[FinishedTrial] = []
        self.completed: dict[int, CompletedTrial] = {}  # the fully validated trials, by number
        self.subsampled: list[CompletedTrial] = []
        self.finalist_scores: dict[int, float] = {}
        warm_start = adapter.upload.warm_start
        # A warm start's trials. Those that were validated again are in `completed` too.
        self.earlier = {trial.trial: trial for trial in warm_start.trials} if warm_start else {}

    @property
    def has_scores(self) -> bool:
        return bool(self.completed or self.subsampled)

    def list_completed(self) -> list[CompletedTrial]:
        return list(self.completed.values())

    def list_candidates(self) -> list[Candidate]:
        return [*self.earlier.values(), *(candidate for candidate, _ in self.finished)]

    def add_trial(self, number: int, settings: Settings, result: TrialResult) -> FinishedTrial:
        self.finished.append(FinishedTrial(self._record_result(number, settings, result), result))
        return self.finished[-1]

    def add_earlier_result(self, number: int, result: TrialResult) -> None:
        """An earlier trial that ran out of time keeps its leaderboard row."""
        if result.validation.estimate:
            self.earlier[number] = self._record_result(number, self.earlier[number].settings, result)

    def _record_result(self, number: int, settings: Settings, result: TrialResult) -> Candidate:
        trial = CompletedTrial.from_result(number, settings, self._adapter.resolve_params(settings), result)
        cost_estimate = result.cost_estimate
        candidate = Candidate(
            number,
            settings,
            "failed" if result.failed else "pruned",
            result.validation.reason,
            n_qubits=cost_estimate.n_qubits if cost_estimate else None,
            cost=cost_estimate.cost if cost_estimate else None,
        )
        if trial is None:
            scores = filter(math.isfinite, reversed(result.validation.intermediate_scores))
            candidate = replace(candidate, score=next(scores, None))
        elif trial.subsample_rows:
            self.subsampled.append(trial)
        else:
            self.completed[number] = trial
            candidate = replace(
                candidate, state="complete", score=trial.estimate.score, score_error=trial.estimate.error
            )
        return candidate
