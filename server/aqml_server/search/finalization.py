"""The last phase of a search: the winner's final fit, its ablations, alternatives, descriptors and baseline."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from msgspec.structs import replace

from aqml.errors import AqmlError, SearchError
from aqml.formats.model import Record
from aqml.pipeline.stages import CircuitStage
from aqml.tables.notes import Note
from aqml_server.runners.queue import WorkTimeoutError
from aqml_server.search.ablations import PendingAblations, Submitter
from aqml_server.search.final_fit import FinalFitter, PendingFit
from aqml_server.search.futures import describe_error, get_error, wait_until
from aqml_server.search.history import CompletedTrial
from aqml_server.search.selection import compute_pareto_front
from aqml_server.search.state import SearchState
from aqml_server.search.summary import TestedModel, add_notes
from aqml_server.search.time_budget import FitLimits
from aqml_server.tasks.results import BaselineResult
from aqml_server.tasks.work import DescribeCircuit, DescribeFittedCircuit

# How many trials may fail their final fit: in all, and in one family before others are preferred.
_MAX_FAILED_FITS, _MAX_FAILED_FITS_PER_FAMILY = 8, 2


class Extras:
    """Submits the work that the model does not depend on. A part that fails is omitted, with a note."""

    def __init__(self, state: SearchState, winner: CompletedTrial, baseline: Future[BaselineResult]) -> None:
        self._state, self._baseline = state, baseline
        budget, completed = state.budget, state.history.list_completed()
        front = [trial for trial in compute_pareto_front(completed) if trial.number != winner.number]
        # For every trial, descriptors would take longer than the search.
        described = {*state.history.finalist_scores, *(trial.number for trial in front)} - {winner.number}
        self._descriptors = {
            trial.number: state.runner.submit(
                DescribeCircuit(trial.settings, math.inf if trial is winner else budget.end)
            )
            for trial in [winner, *(trial for trial in completed if trial.number in described)]
            if trial.params.family.has_circuit
        }
        limits = FitLimits(state.adapter.rung_rows[0], math.inf)
        busy_seconds = budget.predict_final_seconds(winner, 0) + budget.predict_ablation_seconds(winner, 0)
        self._alternatives = [
            PendingFit(state, trial, limits) for trial in budget.filter_by_fit_time(front, busy_seconds)
        ]
        self._ablations: dict[int, PendingAblations] = {}  # of the alternatives, by trial

    @property
    def futures(self) -> list[Future[Any]]:
        fit_futures = (future for fit in self._alternatives for future in fit.futures)
        return [self._baseline, *self._descriptors.values(), *fit_futures]

    def submit_model_work(self, model: TestedModel, submit: Submitter, deadline: float) -> PendingAblations:
        """Submit what needs the fitted model: its ablations, and the descriptors of a circuit that its rows decide."""
        trial = model.trial
        if (
            trial.params.family.learns_structure
            and isinstance(stage := model.fit.predictor.stage, CircuitStage)
            and time.time() < deadline
        ):
            self._descriptors[trial.number] = submit(DescribeFittedCircuit(stage.circuit))
        return PendingAblations(self._state.adapter, model, submit, deadline)

    def wait_until_deadline(self) -> None:
        """Wait for the submitted work, and then for the work on the alternatives that it gives."""
        state = self._state
        _wait_for_extras(state, self.futures)
        for fit in self._alternatives:
            if fit.error is None and fit.trial.number not in self._ablations:
                self._ablations[fit.trial.number] = self.submit_model_work(
                    fit.get_model(), state.runner.submit, state.budget.final_deadline
                )
        ablation_futures = (future for item in self._ablations.values() for future in item.futures)
        _wait_for_extras(state, [*self.futures, *ablation_futures])

    def build_record(self, model: TestedModel) -> Record:
        self.wait_until_deadline()
        texts, descriptors, alternatives = [], {}, {}
        if error := get_error(self._baseline):
            texts.append(f"There is no classical baseline: {describe_error(error)}.")
        baseline = BaselineResult("none", None) if error else self._baseline.result()
        for number, future in self._descriptors.items():
            if (error := get_error(future)) is None:
                descriptors[number] = {name: float(value) for name, value in future.result().items()}
            elif number == model.trial.number:
                texts.append(f"The circuit's descriptors are missing: {describe_error(error)}.")
        for fit in self._alternatives:
            number = fit.trial.number
            if error := fit.error:
                texts.append(f"Trial {number} is missing from the alternatives: {describe_error(error)}.")
            elif number != model.trial.number:
                record = self._ablations[number].get_model().build_record(self._state, baseline, {})
                alternatives[number] = add_notes(
                    replace(record, summary=replace(record.summary, candidates=())),
                    Note(f"This is trial {number} from the front, not the model that the search selected."),
                )
        record = replace(model.build_record(self._state, baseline, descriptors), alternatives=alternatives)
        return add_notes(record, *map(Note, texts))


def _wait_for_extras(state: SearchState, futures: Sequence[Future[Any]]) -> None:
    """Cancel the futures that are not done by the final deadline."""
    wait_until(lambda: time.time() >= state.budget.final_deadline, futures)
    for future in futures:
        future.cancel()


def finalize_on_simulator(
    state: SearchState,
    fitter: FinalFitter,
    winner: CompletedTrial,
    rung: int,
    baseline: Future[BaselineResult],
) -> Record:
    fit = fitter.start_fit(winner, rung)
    extras = Extras(state, winner, baseline)
    fit = fitter.wait_for_model(fit, rung, extras.futures) or _fit_runner_up(state, fitter, extras.futures)
    model = fit.get_model()
    fit.cancel()
    ablations = extras.submit_model_work(model, state.runner.submit, state.budget.final_deadline)
    extras.wait_until_deadline()
    _wait_for_extras(state, ablations.futures)
    record = extras.build_record(ablations.get_model())
    if not fitter.errors:
        return record
    failed_trial, error = fitter.errors[0]
    text = (
        f"The final fit of trial {failed_trial.number} failed ({describe_error(error)}), "
        f"so this model is trial {fit.trial.number}, trained on {record.summary.training_rows:,} rows."
    )
    return add_notes(record, Note(text, "warning"))


def _fit_runner_up(state: SearchState, fitter: FinalFitter, extras: Sequence[Future[Any]]) -> PendingFit:
    """Fit the next best trials in turn, after the winner's final fit and checkpoint have failed."""
    errors = fitter.errors
    while len(errors) < _MAX_FAILED_FITS and not state.budget.is_overtime_expired():
        failed_numbers = {trial.number for trial, _ in errors}
        failure_counts = Counter(trial.params.family for trial, _ in errors)
        scored = state.history.list_completed() or state.history.subsampled
        if not (trials := [trial for trial in scored if trial.number not in failed_numbers]):
            break
        preferred = [
            trial for trial in trials if failure_counts[trial.params.family] < _MAX_FAILED_FITS_PER_FAMILY
        ]
        started_fit = fitter.start_fit(state.selector.select_winner(preferred or trials), 0)
        if fit := fitter.wait_for_model(started_fit, 0, extras):
            return fit
    if fit := fitter.get_latest_checkpoint():
        return fit
    error = errors[0][1]
    if isinstance(error, AqmlError) and not isinstance(error, WorkTimeoutError):
        raise error
    raise SearchError(f"No candidate completed its final fit. The first: {describe_error(error)}") from error
