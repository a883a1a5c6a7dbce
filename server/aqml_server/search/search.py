"""A search from start to finish, for any task: trials, successive halving, and the winner's final fit."""

import functools
import math
from collections.abc import Sequence

from aqml.errors import AqmlError, JobCancelledError, SearchError
from aqml.formats.model import Record
from aqml_server.runners.base import Runner
from aqml_server.search.device_finalization import finalize_on_device
from aqml_server.search.device_plan import check_budget, compute_budget_violation
from aqml_server.search.device_session import DeviceClient
from aqml_server.search.final_fit import FinalFitter
from aqml_server.search.finalization import finalize_on_simulator
from aqml_server.search.history import FinishedTrial, TrialHistory
from aqml_server.search.retraining import add_origin, build_holdout_index, validate_design
from aqml_server.search.selection import Selector
from aqml_server.search.shot_reduction import reduce_shots
from aqml_server.search.state import Observer, SearchState
from aqml_server.search.successive_halving import run_successive_halving
from aqml_server.search.time_budget import TimeBudget
from aqml_server.search.trials import TrialManager
from aqml_server.search.warm_start import validate_earlier_leaders
from aqml_server.tasks.base import TaskAdapter
from aqml_server.tasks.work import FindBaseline


class Search:
    def __init__(
        self,
        adapter: TaskAdapter,
        runner: Runner,
        started: float,
        observe: Observer = lambda progress, finished: None,
        earlier: Sequence[FinishedTrial] = (),
        send_to_device: DeviceClient | None = None,
    ) -> None:
        """`earlier` holds the trials that finished before a restart."""
        options = adapter.options
        default_count = None if options.time_limit else adapter.default_trial_count
        self._state = SearchState(
            adapter,
            runner,
            TimeBudget(adapter, runner, started),
            TrialHistory(adapter),
            Selector(
                options.min_score,
                functools.partial(compute_budget_violation, adapter),
                lambda trial: adapter.is_preferred(trial.number, trial.params),
                adapter.preference_margin,
                lambda trial: trial.params.preserves_structure,
            ),
            1 if adapter.is_single_candidate else options.n_trials or default_count,
            observe,
        )
        self._fitter = FinalFitter(self._state)
        self._earlier = earlier
        self._send_to_device = send_to_device

    def run(self) -> Record:
        state, budget = self._state, self._state.budget
        check_budget(state.adapter)
        validate_earlier_leaders(state)
        trial_manager = TrialManager(state, self._earlier, self._handle_trial)
        if not (budget.remaining_seconds or state.history.has_scores):
            raise self._build_no_model_error()
        # With one worker, every trial waits for the baseline.
        timeout_seconds = (
            budget.candidate_timeout if budget.has_deadline and budget.n_workers == 1 else math.inf
        )
        baseline = state.runner.submit(FindBaseline(budget.duration / 3, timeout_seconds=timeout_seconds))
        self._handle_trial(None)
        holdout = build_holdout_index(state.adapter)  # now, as it counts against a time limit
        trial_manager.run()
        if not state.history.has_scores:
            raise self._build_no_model_error()
        finalists, rung = (validate_design if state.adapter.has_fixed_design else run_successive_halving)(
            state
        )
        winner = reduce_shots(state, state.select_leader(finalists), rung)
        state.report_progress("training the winner", [winner])
        if state.adapter.profile and (send := self._send_to_device):
            record = finalize_on_device(state, self._fitter, winner, finalists, rung, baseline, send)
        else:
            record = finalize_on_simulator(state, self._fitter, winner, rung, baseline)
        return add_origin(record, state, holdout, [winner, *finalists], rung)

    def stop(self) -> None:
        """From any thread: end soon, with the best candidate so far."""
        self._state.budget.stop()

    def _handle_trial(self, finished: FinishedTrial | None) -> None:
        state = self._state
        if (
            state.adapter.options.time_limit is not None
            and state.history.has_scores
            and not state.budget.is_stopped
        ):
            self._fitter.update_checkpoint(state.select_leader())
        state.report_progress("searching", state.history.list_completed(), finished)

    def _build_no_model_error(self) -> AqmlError:
        budget, finished = self._state.budget, self._state.history.finished
        if budget.is_stopped:
            return JobCancelledError("The search was cancelled before any model was trained.")
        failures = [candidate.reason for candidate, _ in finished if candidate.state == "failed"]
        if math.isinf(budget.limit) or (failures and len(failures) == len(finished)):
            return SearchError(f"Every candidate failed. The first said: {failures[0]}")
        return SearchError(
            f"The time limit of {budget.limit:g} s ran out before any model was trained. Allow more time."
        )
