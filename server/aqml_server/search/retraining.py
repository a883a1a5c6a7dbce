"""Validates a given design as the search that selected it did, and records what a later refit needs for that."""

import functools
import time

from msgspec.structs import replace

from aqml.formats.holdout import MAX_INDEXED_ROWS, HoldoutIndex
from aqml.formats.model import Record
from aqml.formats.origin import Origin
from aqml_server.search.futures import get_trial_result, wait_until
from aqml_server.search.history import CompletedTrial
from aqml_server.search.state import SearchState
from aqml_server.tasks.base import TaskAdapter
from aqml_server.tasks.work import ValidateCandidate


def validate_design(state: SearchState) -> tuple[list[CompletedTrial], int]:
    """Replaces successive halving. The same trial number and rung give the same folds, noise and calibration."""
    adapter, budget, trials = state.adapter, state.budget, state.history.list_completed()
    last_rung, design_rung = len(adapter.rung_rows) - 1, adapter.upload.design_rung
    rung = last_rung if design_rung is None else min(design_rung, last_rung)
    deadline = budget.get_rung_deadline(trials, 0) if trials else 0
    if (
        not (rung and trials)
        or budget.is_stopped
        or budget.predict_rung_seconds(trials[0], 0, rung) > deadline - time.time()
    ):
        return trials, 0
    [trial] = trials
    future = state.runner.submit(ValidateCandidate(trial.number, trial.settings, rung, deadline=deadline))
    wait_until(functools.partial(budget.is_phase_over, deadline), [future])
    validated = not future.cancel() and CompletedTrial.from_result(
        trial.number, trial.settings, trial.params, get_trial_result(future)
    )
    if not validated:
        return trials, 0
    state.history.finalist_scores[trial.number] = validated.estimate.score
    return [validated], rung


def build_holdout_index(adapter: TaskAdapter) -> HoldoutIndex | None:
    if adapter.dataset.task == "anomaly" or len(adapter.values) > MAX_INDEXED_ROWS:
        return None
    return HoldoutIndex.from_split(adapter.dataset, adapter.is_test, adapter.options.time_ordered)


def add_origin(
    record: Record,
    state: SearchState,
    holdout: HoldoutIndex | None,
    finalists: list[CompletedTrial],
    rung: int,
) -> Record:
    upload, summary = state.adapter.upload, record.summary
    if record.task == "anomaly":
        return record
    selected = next(candidate.trial for candidate in summary.candidates if candidate.selected)
    # A runner-up that replaced a failed fit has its first validation's score.
    is_finalist = any(
        trial.number == selected and trial.estimate.score == summary.validation_score for trial in finalists
    )
    objectives = (upload.warm_start.objectives if upload.warm_start else {}) | {
        number: float(state.selector.compute_objective(trial))
        for number, trial in state.history.completed.items()
    }
    proposed_settings = next(
        trial.settings for trial in state.history.list_candidates() if trial.trial == selected
    )
    origin = Origin(
        upload.arguments,
        holdout,
        selected,
        rung * is_finalist,
        proposed_settings,
        objectives,
        upload.embeddings,
        upload.layers,
    )
    return replace(record, summary=replace(summary, origin=origin))
