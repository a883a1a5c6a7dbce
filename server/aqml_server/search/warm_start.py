"""Brings an earlier search's trials into the search that continues it."""

import functools
import time
from collections.abc import Iterator

from aqml.formats.model import Candidate
from aqml.options import Settings
from aqml.tables.notes import Note
from aqml_server.search.futures import get_trial_result, wait_until
from aqml_server.search.proposers.base import Feedback
from aqml_server.search.state import SearchState
from aqml_server.tasks.base import TaskAdapter
from aqml_server.tasks.work import ValidateCandidate

_MAX_TIME_FRACTION = 1 / 3


def is_in_search_space(adapter: TaskAdapter, settings: Settings) -> bool:
    """Other options or rows can exclude an earlier trial."""
    return settings.get("family") in adapter.families and adapter.suggest_settings(settings) == settings


def validate_earlier_leaders(state: SearchState) -> None:
    """A model file has no per-row results, so the best earlier trials are validated again to compete with new ones."""
    adapter, budget, history = state.adapter, state.budget, state.history
    if (warm_start := adapter.upload.warm_start) is None:
        return
    state.report_progress("checking earlier trials", [])
    deadline = time.time() + budget.remaining_seconds * _MAX_TIME_FRACTION
    ranked = (history.earlier[number] for number in warm_start.ranking if number in history.earlier)
    leaders = [trial for trial in ranked if is_in_search_space(adapter, trial.settings)][
        : adapter.finalist_count
    ]
    futures = [
        state.runner.submit(ValidateCandidate(trial.trial, trial.settings, deadline=deadline))
        for trial in leaders
    ]
    wait_until(functools.partial(budget.is_phase_over, deadline), futures)
    for trial, future in zip(leaders, futures, strict=True):
        if not future.cancel():
            history.add_earlier_result(trial.trial, get_trial_result(future))
    if warm_start.ranking and (winner := warm_start.ranking[0]) not in history.completed:
        is_eligible = any(trial.trial == winner for trial in leaders)
        cause = (
            "its validation did not finish" if is_eligible else "these options or rows exclude its settings"
        )
        adapter.notes.append(
            Note(f"The earlier winner, trial {winner}, did not compete: {cause}.", "warning")
        )


def build_untried_portfolio(state: SearchState) -> list[Settings]:
    """A warm start begins with the nearest valid settings to the earlier winner's, if those are now invalid."""
    adapter, earlier = state.adapter, state.history.earlier
    portfolio = adapter.build_portfolio()
    if warm_start := adapter.upload.warm_start:
        for settings in (earlier[number].settings for number in warm_start.ranking[:1] if number in earlier):
            if (
                settings.get("family") in adapter.families
                and (nearest := adapter.suggest_settings(settings)) not in portfolio
            ):
                portfolio.insert(0, nearest)
    tried = [candidate.settings for candidate in earlier.values()]
    return [settings for settings in portfolio if settings not in tried]


def generate_earlier_feedback(state: SearchState) -> Iterator[tuple[Candidate, Feedback]]:
    """Yield what the proposer learns from each earlier trial that is in this search's space."""
    adapter, history = state.adapter, state.history
    objectives = adapter.upload.warm_start.objectives if adapter.upload.warm_start else {}
    for number, candidate in history.earlier.items():
        if not is_in_search_space(adapter, candidate.settings):
            continue
        if trial := history.completed.get(number):
            objective, violation = (
                state.selector.compute_objective(trial),
                state.selector.compute_violation(trial),
            )
            yield candidate, Feedback("complete", objective, 0, violation)
        elif number in objectives:
            yield candidate, Feedback("complete", objectives[number], 0)
        elif candidate.state == "pruned" and objectives:
            yield candidate, Feedback("pruned", candidate.score, 1)
        else:  # the proposer only avoids repeating it
            yield candidate, Feedback("failed", None, 0)
