"""Validates the winner again with fewer shots, where hardware time is at stake."""

import functools
import time

from aqml_server.families.shots import MIN_SHOTS
from aqml_server.search.futures import get_trial_result, wait_until
from aqml_server.search.history import CompletedTrial
from aqml_server.search.state import SearchState
from aqml_server.tasks.work import ValidateCandidate

_DIVISORS = (4, 16)
# Fewer shots may lower the score by this fraction of its standard error.
_MAX_LOSS_IN_STANDARD_ERRORS = 0.3


def reduce_shots(state: SearchState, winner: CompletedTrial, rung: int) -> CompletedTrial:
    """Return `winner`, which was validated at `rung`, with the fewest shots that lose little on the same folds."""
    adapter, budget, shots = state.adapter, state.budget, winner.params.shots
    is_price_relevant = adapter.profile is not None or adapter.options.min_score is not None
    if not (shots and is_price_relevant) or adapter.is_single_candidate or winner.subsample_rows:
        return winner
    deadline = budget.get_rung_deadline([winner], rung)
    if budget.is_stopped or budget.predict_rung_seconds(winner, rung, rung) > deadline - time.time():
        return winner
    variants = [
        {**winner.settings, "shots": count}
        for count in dict.fromkeys(max(MIN_SHOTS, shots // divisor) for divisor in _DIVISORS)
        if count < shots
    ]
    futures = [
        state.runner.submit(ValidateCandidate(winner.number, settings, rung, deadline=deadline))
        for settings in variants
    ]
    wait_until(functools.partial(budget.is_phase_over, deadline), futures)
    trials = [
        None
        if future.cancel()
        else CompletedTrial.from_result(
            winner.number, settings, adapter.resolve_params(settings), get_trial_result(future)
        )
        for settings, future in zip(variants, futures, strict=True)
    ]
    selected = winner
    for trial in trials:
        if trial is None or not _is_acceptable(trial, winner, adapter.options.min_score):
            break
        selected = trial
    return selected


def _is_acceptable(trial: CompletedTrial, winner: CompletedTrial, min_score: float | None) -> bool:
    """Accuracy moves by whole rows, so the proper score measures a small loss, and the metric only vetoes."""
    if winner.meets(min_score) and not trial.meets(min_score):
        return False
    ranking, estimate = winner.estimate.ranking, winner.estimate
    return (
        ranking.score - trial.estimate.ranking.score <= _MAX_LOSS_IN_STANDARD_ERRORS * ranking.error
        and estimate.score - trial.estimate.score <= estimate.error
    )
