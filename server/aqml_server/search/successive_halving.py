"""Validates ever fewer finalists on ever more rows, with new folds."""

import functools
import time

from aqml_server.search.futures import get_trial_result, wait_until
from aqml_server.search.history import CompletedTrial
from aqml_server.search.state import SearchState
from aqml_server.tasks.work import ValidateCandidate


def run_successive_halving(state: SearchState) -> tuple[list[CompletedTrial], int]:
    """Return the trials of the highest rung that was reached, and that rung."""
    adapter, budget = state.adapter, state.budget
    trials, reached_rung = state.history.list_completed(), 0
    for rung in range(1, len(adapter.rung_rows)):
        if budget.is_stopped or adapter.is_single_candidate or not trials:
            break
        finalists = state.selector.select_finalists(trials, budget.get_finalist_count(rung))
        if len(finalists) == 1 and adapter.options.min_score is None:  # no other trial can win
            break
        state.report_progress("checking finalists", trials)
        deadline = budget.get_rung_deadline(finalists, reached_rung)
        seconds = deadline - time.time()
        futures = {
            trial: state.runner.submit(
                ValidateCandidate(trial.number, trial.settings, rung, deadline=deadline)
            )
            for trial in finalists
            if budget.predict_rung_seconds(trial, reached_rung, rung) < seconds
        }
        wait_until(functools.partial(budget.is_phase_over, deadline), futures.values())
        results = (
            CompletedTrial.from_result(trial.number, trial.settings, trial.params, get_trial_result(future))
            for trial, future in futures.items()
            if not future.cancel()
        )
        promoted = [trial for trial in results if trial]
        # If the leader ran out of time, trials that are merely quick must not replace it.
        if state.selector.select_finalists(trials, 1)[0].number not in (trial.number for trial in promoted):
            break
        trials, reached_rung = promoted, rung
        state.history.finalist_scores |= {trial.number: trial.estimate.score for trial in trials}
    return trials, reached_rung
