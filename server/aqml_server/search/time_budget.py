"""Divides a time limit among the search's phases. Without a limit, every deadline is infinite."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from aqml_server.runners.base import Runner
from aqml_server.search.history import CompletedTrial
from aqml_server.tasks.ablation import list_retrained_ablations
from aqml_server.tasks.base import TaskAdapter
from aqml_server.tasks.registry import create_ablator
from aqml_server.tasks.subsample import get_min_rows

# A fit's time grows a little faster than its rows, but quadratically for a kernel on few rows.
_EXPONENT, _SUBSAMPLE_EXPONENT = 1.25, 2.0
_SAFETY_FACTOR = 1.3
# Seconds after `end` at which iterative training stops, and at which unfinished work items are abandoned.
_TRAINING_GRACE_SECONDS, _ABORT_GRACE_SECONDS = 0.25, 1.0
# How long after `end` a search that has no model yet continues. The service kills a cancelled one at 60 s.
_OVERTIME_SECONDS = 40
# A worker's first item may have to import torch.
_MIN_TIMEOUT_SECONDS = 5.0
_MIN_CHECKPOINT_SECONDS = 1.0
_SECONDS_AFTER_STOP = 5
# How long a validation may run past its phase's deadline before its worker is killed.
_PHASE_GRACE_SECONDS = 0.5


@dataclass(frozen=True)
class FitLimits:
    max_rows: int
    deadline: float  # for iterative training
    subsample_rows: int | None = None  # limits the test and calibration rows too
    refit: bool = False  # whether to train again with the test rows, if all other rows are used


class TimeBudget:
    def __init__(self, adapter: TaskAdapter, runner: Runner, started: float) -> None:
        self._adapter, self._runner, self._final_fits = adapter, runner, adapter.final_fit_count
        self.is_stopped = False
        self.limit = adapter.options.time_limit or math.inf
        self.end = started + self.limit
        self._created = time.time()

    @property
    def n_workers(self) -> int:
        return max(1, self._runner.n_workers)

    @property
    def has_deadline(self) -> bool:
        return math.isfinite(self.end)

    @property
    def duration(self) -> float:
        """The seconds that start-up has left of the limit."""
        return max(0.0, self.end - self._created)

    @property
    def remaining_seconds(self) -> float:
        return max(0.0, self.end - time.time())

    @property
    def checkpoint_interval(self) -> float:
        return self.duration / 3

    @property
    def candidate_timeout(self) -> float:
        return max(_MIN_TIMEOUT_SECONDS, self.duration * 0.4)

    @property
    def final_deadline(self) -> float:
        return self.end + _TRAINING_GRACE_SECONDS

    def is_expired(self) -> bool:
        return time.time() >= self.end + _ABORT_GRACE_SECONDS

    def is_overtime_expired(self) -> bool:
        return time.time() >= self.end + _OVERTIME_SECONDS

    def is_phase_over(self, deadline: float) -> bool:
        return time.time() >= deadline + _PHASE_GRACE_SECONDS or self.is_stopped or self.is_overtime_expired()

    def stop(self) -> None:
        """From any thread: leave only the time for a final fit."""
        self.end = min(self.end, time.time() + _SECONDS_AFTER_STOP)
        self.is_stopped = True

    def get_candidate_budget(self, planned_trials: int | None) -> float:
        """Return the seconds that one validation may be predicted to take."""
        fraction = 1 / 3 if (planned_trials or math.inf) <= self.n_workers else 1 / 5
        return min(self.duration * fraction, self.remaining_seconds / 2)

    def get_finalist_count(self, rung: int) -> int:
        return max(3, self._adapter.finalist_count // 3 ** (rung - 1))

    def get_trials_deadline(self, finalists: Sequence[CompletedTrial]) -> float:
        """Leave the time that the current finalists would need, but at most half of the duration."""
        if not finalists or not self.has_deadline:
            return self.end
        required_seconds = self._predict_finalization_seconds(finalists, 0)
        for rung in range(1, len(self._adapter.rung_rows)):
            promoted = finalists[: self.get_finalist_count(rung)]
            required_seconds += (
                sum(self.predict_rung_seconds(trial, 0, rung) for trial in promoted) / self.n_workers
            )
        return self.end - min(self.duration / 2, required_seconds + 0.5)

    def get_rung_deadline(self, finalists: Sequence[CompletedTrial], measured_rung: int) -> float:
        """Leave time for the final fit and its ablations, but at most half of what remains."""
        required_seconds = self._predict_finalization_seconds(finalists, measured_rung)
        return self.end - min(required_seconds, (self.end - time.time()) / 2)

    def predict_rung_seconds(self, trial: CompletedTrial, measured_rung: int, rung: int) -> float:
        n_fits = sum(map(len, self._adapter.get_cv_repeats(rung)))
        return n_fits * self._predict_fit_seconds(
            trial, measured_rung, self._adapter.count_training_rows(rung)
        )

    def predict_final_seconds(self, trial: CompletedTrial, rung: int) -> float:
        """Predict the checkpoint, and the final fit on all rows."""
        return self._predict_checkpoint_seconds(trial, rung) + self._predict_full_fit_seconds(trial, rung)

    def predict_ablation_seconds(self, trial: CompletedTrial, rung: int) -> float:
        """Predict the fits of the trial's ablations, which run in parallel after its final fit."""
        adapter = self._adapter
        names = list_retrained_ablations(trial.params.family, trial.cost_estimate.cost.two_qubit_gates > 0)
        seconds = self._predict_fit_seconds(trial, rung, adapter.final_row_count)
        if create_ablator(adapter).requires_own_calibration(trial.calibration):
            seconds += self.predict_rung_seconds(trial, rung, 0)
        return seconds * math.ceil(len(names) / self.n_workers)

    def get_final_limits(self, trial: CompletedTrial, rung: int) -> FitLimits:
        """As many rows as the remaining time allows, and never fewer than were validated."""
        adapter, is_subsampled = self._adapter, bool(trial.subsample_rows)
        seconds = max(0.0, self.remaining_seconds - self._predict_checkpoint_seconds(trial, rung))
        fraction = min(1.0, seconds / self._predict_full_fit_seconds(trial, rung))
        exponent = _SUBSAMPLE_EXPONENT if is_subsampled else _EXPONENT
        affordable_rows = int(adapter.final_row_count * fraction ** (1 / exponent))
        if trial.subsample_rows:
            row_count = max(trial.subsample_rows, affordable_rows)
            return FitLimits(row_count, self.final_deadline, row_count)
        row_count = min(adapter.max_rows, max(adapter.rung_rows[rung], affordable_rows))
        return FitLimits(row_count, self.final_deadline, refit=True)

    def get_checkpoint_limits(self, trial: CompletedTrial, rung: int) -> FitLimits:
        """The rows of the candidate's first validation, or fewer if those would take too long."""
        budget_seconds = max(_MIN_CHECKPOINT_SECONDS, self.remaining_seconds / 4)
        row_count = self._get_validated_rows(trial, 0)
        seconds = self._predict_fit_seconds(trial, rung, row_count) * (self._final_fits + 1)
        row_count = max(get_min_rows(self._adapter), int(row_count * min(1.0, budget_seconds / seconds)))
        return FitLimits(row_count, time.time() + 2 * budget_seconds, row_count)

    def filter_by_fit_time(
        self, trials: Sequence[CompletedTrial], busy_seconds: float
    ) -> list[CompletedTrial]:
        """Those whose small fits end by the final deadline, on workers that have `busy_seconds` of other work."""
        available_seconds, selected = (
            max(1.0, self.final_deadline - time.time() - busy_seconds) * self.n_workers,
            [],
        )
        for trial in trials:
            if (
                seconds := self._predict_fit_seconds(trial, 0, self._adapter.count_training_rows(0))
                * (self._final_fits + 2)
            ) < available_seconds:
                available_seconds -= seconds
                selected.append(trial)
        return selected

    def _predict_finalization_seconds(self, finalists: Sequence[CompletedTrial], rung: int) -> float:
        return max(
            self.predict_final_seconds(trial, rung) + self.predict_ablation_seconds(trial, rung)
            for trial in finalists[:3]
        )

    def _get_validated_rows(self, trial: CompletedTrial, rung: int) -> int:
        return trial.subsample_rows or self._adapter.count_training_rows(rung)

    def _predict_checkpoint_seconds(self, trial: CompletedTrial, rung: int) -> float:
        """The two extra fits stand for scoring the test rows and computing the importances."""
        return self._predict_fit_seconds(trial, rung, self._get_validated_rows(trial, 0)) * (
            self._final_fits + 2
        )

    def _predict_full_fit_seconds(self, trial: CompletedTrial, rung: int) -> float:
        rows = self._adapter.final_row_count
        return self._predict_fit_seconds(trial, rung, rows) * (self._final_fits + (self.n_workers == 1))

    def _predict_fit_seconds(self, trial: CompletedTrial, measured_rung: int, rows: int) -> float:
        growth = rows / self._get_validated_rows(trial, measured_rung)
        exponent = (
            _SUBSAMPLE_EXPONENT if trial.subsample_rows else _EXPONENT * (trial.params.row_count is None)
        )
        return _SAFETY_FACTOR * trial.seconds_per_fit * float(growth**exponent) + 1e-3
