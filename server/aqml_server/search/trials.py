"""The first phase of a search: it hands trials to the runner as workers ask, and records their results."""

import copy
import itertools
import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future

from aqml.options import Settings
from aqml_server.runners.queue import QueuedWork, WorkTimeoutError
from aqml_server.search.futures import POLL_SECONDS, get_error, get_trial_result
from aqml_server.search.history import CompletedTrial, FinishedTrial
from aqml_server.search.proposers.base import Feedback
from aqml_server.search.proposers.portfolio import PortfolioProposer
from aqml_server.search.proposers.tpe import TpeProposer
from aqml_server.search.pruning import MedianPruner
from aqml_server.search.state import SearchState
from aqml_server.search.warm_start import build_untried_portfolio, generate_earlier_feedback
from aqml_server.tasks.results import TrialResult
from aqml_server.tasks.work import ValidateCandidate

# TPE slows as its history grows, so a long time limit is not filled beyond this.
_MAX_TIMED_TRIALS = 3000
_MIN_WINDOW = 12
_LAPTOP_CORES = 8
_GAIN_STANDARD_ERRORS = 0.5


class TrialManager:
    """The runner's trial source. Its methods are called from the runner's thread and from the search's.

    Without a time limit, trial n is proposed from the results of exactly the trials up to n − window, so the
    timing of workers does not change the search.
    """

    def __init__(
        self,
        state: SearchState,
        earlier: Sequence[FinishedTrial],
        on_result: Callable[[FinishedTrial], None],
    ) -> None:
        self._state, self._on_result = state, on_result
        adapter = state.adapter
        # With the same seed, a resumed search would draw its first random candidates again.
        first_number = adapter.upload.first_trial
        sampler = TpeProposer(adapter, adapter.options.seed + first_number + len(earlier))
        self._proposer = PortfolioProposer(build_untried_portfolio(state), sampler, first_number)
        for candidate, feedback in generate_earlier_feedback(state):
            sampler.ask(candidate.trial, candidate.settings)
            sampler.tell(candidate.trial, feedback)
        self._pruner = MedianPruner(adapter.options.min_score)
        self._told_count = 0  # how many finished trials the proposer and the pruner know
        for candidate, result in earlier:
            settings = self._proposer.ask(candidate.trial, candidate.settings)
            state.history.add_trial(candidate.trial, settings, result)
            self._tell_proposer(self._told_count + 1)
        resumed_numbers = {candidate.trial for candidate, _ in earlier}
        self._numbers = itertools.filterfalse(resumed_numbers.__contains__, itertools.count(first_number))
        self._is_timed = adapter.options.time_limit is not None
        self._total = state.planned_trial_count or _MAX_TIMED_TRIALS
        is_default_count = adapter.options.n_trials is None and not self._is_timed
        self._max_stalled_trials = adapter.max_stalled_trials if is_default_count else None
        self._best: CompletedTrial | None = None
        self._trial_limit = min(self._total, self._max_stalled_trials or self._total)
        for trial in state.history.list_completed():
            self._extend_after_gain(trial)
        self._in_flight: dict[int, QueuedWork] = {}  # in the order of asking
        self._retried: tuple[int, Settings] | None = None
        self._deadline, self._has_timed_out, self._is_closed = math.inf, False, False
        self._error: BaseException | None = None
        self._condition = threading.Condition()

    def run(self) -> None:
        """Return when the trials are done, or when their time is over."""
        runner, budget = self._state.runner, self._state.budget
        self._update_deadline()
        runner.set_trial_source(self)
        try:
            with self._condition:
                while not (self._error or budget.is_phase_over(self._deadline) or self._is_exhausted()):
                    self._error = runner.queue.failure
                    self._condition.wait(POLL_SECONDS)
                self._close()
        finally:
            runner.set_trial_source(None)
        if self._error:
            raise self._error

    def ask(self) -> QueuedWork | None:
        with self._condition:
            if self._is_closed or self._error or self._state.budget.is_stopped or not self._has_trial_left():
                return None
            try:
                return self._start_next_trial()
            except Exception as error:  # a plugin's `suggest` can raise anything
                self._error = error
                return None

    def _start_next_trial(self) -> QueuedWork | None:
        state, finished_count = self._state, len(self._state.history.finished)
        if self._is_timed:
            self._tell_proposer(finished_count)
        elif len(self._in_flight) < (window := self._get_window()):
            self._tell_proposer(finished_count + len(self._in_flight) + 1 - window)
        else:
            return None
        if self._retried:
            (number, settings), self._retried = self._retried, None
        else:
            settings = self._proposer.ask(number := next(self._numbers))
        thresholds = () if state.adapter.context.tuning else self._pruner.compute_thresholds()
        item = ValidateCandidate(number, settings, 0, thresholds, self._deadline)
        if self._is_timed:
            # After a wrong prediction, a budget of 0 secures a model from the smallest probe.
            needs_model = self._has_timed_out and not state.history.has_scores
            seconds = 0.0 if needs_model else state.budget.get_candidate_budget(state.planned_trial_count)
            item = copy.replace(item, budget_seconds=seconds, timeout_seconds=state.budget.candidate_timeout)
        self._in_flight[number] = work = QueuedWork(item)
        work.future.add_done_callback(self._tell)
        return work

    def _tell(self, _future: Future[TrialResult]) -> None:
        """Record every result that is due. Without a time limit that is in the order of asking."""
        with self._condition:
            try:
                for number, work in list(self._in_flight.items()):
                    if (
                        self._is_closed
                        or self._state.budget.is_stopped
                        or not (work.future.done() or self._is_timed)
                    ):
                        break
                    if work.future.done() and not self._retry_first_timeout(self._in_flight.pop(number)):
                        self._record_result(work)
            except Exception as error:  # a future's callback cannot raise to the search's thread
                self._error = error
            self._condition.notify_all()
        self._state.runner.notify_workers()  # the window may have moved

    def _retry_first_timeout(self, work: QueuedWork) -> bool:
        """Schedule a trial again if it timed out, no trial has a score, and no other is left."""
        if self._state.history.has_scores or not isinstance(get_error(work.future), WorkTimeoutError):
            return False
        is_first_timeout, self._has_timed_out = not self._has_timed_out, True
        if is_first_timeout and len(self._state.history.finished) + len(self._in_flight) + 1 == self._total:
            assert isinstance(work.item, ValidateCandidate)
            self._retried = work.item.trial, work.item.settings
        return self._retried is not None and is_first_timeout

    def _record_result(self, work: QueuedWork) -> None:
        item = work.item
        assert isinstance(item, ValidateCandidate)
        finished = self._state.history.add_trial(item.trial, item.settings, get_trial_result(work.future))
        if trial := self._state.history.completed.get(item.trial):
            self._extend_after_gain(trial)
        self._update_deadline()
        self._on_result(finished)

    def _extend_after_gain(self, trial: CompletedTrial) -> None:
        if self._max_stalled_trials is None:
            return
        if self._best is None or trial.estimate.ranking.beats(
            self._best.estimate.ranking, _GAIN_STANDARD_ERRORS
        ):
            self._best = trial
            trial_count = trial.number + 1 - self._state.adapter.upload.first_trial
            self._trial_limit = min(
                self._total, max(self._trial_limit, trial_count + self._max_stalled_trials)
            )

    def _update_deadline(self) -> None:
        """Until a trial has a score, the search continues past its limit."""
        state, history = self._state, self._state.history
        if self._is_timed and history.has_scores:
            finalists = state.selector.select_finalists(
                history.list_completed(), state.adapter.finalist_count
            )
            self._deadline = state.budget.get_trials_deadline(finalists or [state.select_leader()])

    def _tell_proposer(self, count: int) -> None:
        history, selector = self._state.history, self._state.selector
        for candidate, result in history.finished[self._told_count : max(0, count)]:
            scores = result.validation.intermediate_scores
            feedback = Feedback(candidate.state, candidate.score, len(scores))
            if trial := history.completed.get(candidate.trial):
                self._pruner.add_trial(scores, trial.estimate.error)
                feedback = Feedback(
                    "complete",
                    selector.compute_objective(trial),
                    len(scores),
                    selector.compute_violation(trial),
                )
            self._proposer.tell(
                candidate.trial, copy.replace(feedback, seconds=result.ended - result.started)
            )
            self._told_count += 1

    def _get_window(self) -> int:
        """Up to a laptop's core count it does not depend on the workers, so that one seed gives one model."""
        worker_count = self._state.budget.n_workers
        return max(_MIN_WINDOW, self._total // 16, 3 * worker_count * (worker_count > _LAPTOP_CORES))

    def _has_trial_left(self) -> bool:
        return (
            len(self._state.history.finished) + len(self._in_flight) < self._trial_limit
            and time.time() < self._deadline
        )

    def _is_exhausted(self) -> bool:
        return not (self._in_flight or self._has_trial_left())

    def _close(self) -> None:
        """Cancel the running trials. After a stop, results are recorded only if no trial has a score yet."""
        self._is_closed = True
        is_stopped, has_scores = self._state.budget.is_stopped, self._state.history.has_scores
        for work in self._in_flight.values():
            has_result = not work.future.cancel()
            if not self._error and (not is_stopped or (has_result and not has_scores)):
                self._record_result(work)
