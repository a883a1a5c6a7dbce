"""Obtains a trained, tested model from a validated trial, despite timeouts and failed fits."""

import math
import time
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from aqml.tables.notes import Note
from aqml_server.search.futures import describe_error, get_error, wait_until
from aqml_server.search.history import CompletedTrial
from aqml_server.search.state import SearchState
from aqml_server.search.summary import TestedModel
from aqml_server.search.time_budget import FitLimits
from aqml_server.tasks.results import FitResult
from aqml_server.tasks.work import FitAndTest, Refit


class PendingFit:
    """Submits the work items that fit and test one trial."""

    def __init__(self, state: SearchState, trial: CompletedTrial, limits: FitLimits) -> None:
        adapter, settings, max_rows = state.adapter, trial.settings, limits.max_rows
        self.trial, self._limits = trial, limits
        item = FitAndTest(
            settings, trial.calibration, max_rows, limits.deadline, subsample_rows=limits.subsample_rows
        )
        self._tested = state.runner.submit(item)
        self._refitted: Future[FitResult] | None = None
        self.required: list[Future[Any]] = [self._tested]
        if adapter.requires_refit:
            refit = Refit(settings, max_rows, limits.deadline, subsample_rows=limits.subsample_rows)
            self._refitted = state.runner.submit(refit)
            self.required.append(self._refitted)
        elif limits.refit and trial.params.row_count is None:
            if max_rows == adapter.max_rows:  # no time limit has reduced it
                max_rows = max(max_rows, adapter.count_final_rows(trial.params.family))
            if max_rows >= len(adapter.holdout.train) or max_rows > adapter.max_rows:
                # No deadline: nothing tests a refit, so a truncated one must not replace the tested model.
                self._refitted = state.runner.submit(Refit(settings, max_rows, math.inf))

    @property
    def futures(self) -> list[Future[Any]]:
        return [self._tested, self._refitted] if self._refitted else [self._tested]

    @property
    def is_done(self) -> bool:
        return all(future.done() for future in self.required)

    @property
    def error(self) -> BaseException | None:
        return next(filter(None, map(get_error, self.required)), None)

    def get_model(self) -> TestedModel:
        (fit, test), notes = self._tested.result(), []
        if self._refitted and (error := get_error(self._refitted)):
            notes.append(Note(f"The model was not refitted with the test rows: {describe_error(error)}."))
        elif self._refitted:
            fit = self._refitted.result()
        return TestedModel(
            self.trial, fit, test, self._limits.subsample_rows, notes, max_rows=self._limits.max_rows
        )

    def cancel(self) -> None:
        for future in self.futures:
            future.cancel()


class FinalFitter:
    """Keeps checkpoints: quick fits on a subsample, which replace a final fit that fails or times out."""

    def __init__(self, state: SearchState) -> None:
        self._state, self._budget = state, state.budget
        self._checkpoints: dict[int, PendingFit] = {}  # by trial, the oldest first
        self._checkpointed_at = 0.0
        self.errors: list[tuple[CompletedTrial, BaseException]] = []

    @property
    def has_checkpoint(self) -> bool:
        return self.get_latest_checkpoint() is not None

    def get_latest_checkpoint(self) -> PendingFit | None:
        return next((fit for fit in reversed(self._checkpoints.values()) if fit.error is None), None)

    def update_checkpoint(self, leader: CompletedTrial) -> None:
        """Start a checkpoint of `leader` if none is running and the last one is old enough."""
        is_due = time.time() - self._checkpointed_at > self._budget.checkpoint_interval
        if (is_due or not self.has_checkpoint) and all(fit.is_done for fit in self._checkpoints.values()):
            self._start_checkpoint(leader, rung=0)

    def start_fit(self, trial: CompletedTrial, rung: int) -> PendingFit:
        """Start the final fit of `trial`. With a deadline, its checkpoint goes first."""
        if self._budget.has_deadline:
            checkpoint = self._start_checkpoint(trial, rung)
            if self._budget.is_expired():
                return checkpoint
        return PendingFit(self._state, trial, self._budget.get_final_limits(trial, rung))

    def wait_for_model(self, fit: PendingFit, rung: int, extras: Sequence[Future[Any]]) -> PendingFit | None:
        """Return `fit` or a checkpoint, whichever succeeds. `extras` are cancelled if time runs out."""
        budget = self._budget
        wait_until(budget.is_expired, fit.futures)
        if (error := fit.error) is None:
            return fit
        self.errors.append((fit.trial, error))
        checkpoint = self._start_checkpoint(fit.trial, rung)
        if checkpoint is not fit:
            fit.cancel()
        wait_until(budget.is_expired, checkpoint.required)
        if not budget.is_expired():
            return None if checkpoint.error else checkpoint
        for future in extras:
            future.cancel()
        # A late model is better than none.
        futures = [future for pending in self._checkpoints.values() for future in pending.required]
        wait_until(lambda: self.has_checkpoint or budget.is_overtime_expired(), futures)
        return self.get_latest_checkpoint() if checkpoint.error else checkpoint

    def _start_checkpoint(self, trial: CompletedTrial, rung: int) -> PendingFit:
        if trial.number not in self._checkpoints:
            self._checkpointed_at = time.time()
            limits = self._budget.get_checkpoint_limits(trial, rung)
            self._checkpoints[trial.number] = PendingFit(self._state, trial, limits)
        return self._checkpoints[trial.number]
