"""The last phase of a search for a device: the final fit, the measurements and the extras."""

import copy
import functools
import time
from collections.abc import Sequence
from concurrent.futures import Future
from typing import cast

from msgspec.structs import replace

from aqml.formats.model import Record
from aqml.tables.notes import Note
from aqml_server.search.ablations import execute_in_process
from aqml_server.search.detector_evaluation import DetectorEvaluation
from aqml_server.search.device_evaluation import MAX_FINALISTS, DeviceEvaluation, FinalistFitError
from aqml_server.search.device_session import DeviceClient
from aqml_server.search.final_fit import FinalFitter
from aqml_server.search.finalization import Extras, finalize_on_simulator
from aqml_server.search.history import CompletedTrial
from aqml_server.search.state import SearchState
from aqml_server.search.summary import add_notes
from aqml_server.tasks.detection.adapter import DetectionAdapter
from aqml_server.tasks.model import ModelAdapter
from aqml_server.tasks.results import BaselineResult


def finalize_on_device(
    state: SearchState,
    fitter: FinalFitter,
    winner: CompletedTrial,
    finalists: Sequence[CompletedTrial],
    rung: int,
    baseline: Future[BaselineResult],
    send: DeviceClient,
) -> Record:
    """If nothing can be sent to the device, the winner is finalized on the simulator, with a warning."""
    adapter, budget = state.adapter, state.budget
    assert adapter.profile
    device = adapter.profile.device
    if budget.is_stopped:
        text = f"The search was cancelled before this model was tested on {device}."
    elif winner.subsample_rows:
        text = f"This model was not tested on {device}: time_limit was too short."
    else:
        # The job releases its workers while it waits for the device, so their work comes first.
        extras = Extras(state, winner, baseline)
        extras.wait_until_deadline()
        max_rows = budget.get_final_limits(winner, rung).max_rows
        evaluation = (
            DetectorEvaluation(adapter, send, max_rows)
            if isinstance(adapter, DetectionAdapter)
            else DeviceEvaluation(
                cast(ModelAdapter, adapter), send, max_rows, _has_time_to_fit(state, winner, rung)
            )
        )
        state.report_progress(f"measuring on {device}", [winner])
        rivals = _select_rivals(state, winner, finalists, rung)
        ablation_seconds = budget.remaining_seconds  # time_limit does not count the measurements
        try:
            model = evaluation.run([winner, *rivals])
            model = copy.replace(model, max_rows=model.max_rows or max_rows)
            submit, deadline = functools.partial(execute_in_process, state), time.time() + ablation_seconds
            return extras.build_record(extras.submit_model_work(model, submit, deadline).get_model())
        except FinalistFitError as error:  # raised before any request, so the job still has its workers
            text = f"This model was not tested on {device}: {error}"
    record = finalize_on_simulator(state, fitter, winner, rung, baseline)
    summary = replace(record.summary, simulated_score=record.summary.test_score)
    return add_notes(replace(record, summary=summary), Note(text, "warning"))


def _has_time_to_fit(state: SearchState, trial: CompletedTrial, rung: int) -> bool:
    """This process fits a finalist up to three times: on the simulator, for the device, and with the test rows."""
    return state.budget.predict_final_seconds(trial, rung) < state.budget.remaining_seconds / MAX_FINALISTS


def _select_rivals(
    state: SearchState, winner: CompletedTrial, finalists: Sequence[CompletedTrial], rung: int
) -> list[CompletedTrial]:
    min_score = state.adapter.options.min_score
    return [
        trial
        for trial in state.selector.select_finalists(finalists, state.adapter.finalist_count)
        if trial.number != winner.number
        and _has_time_to_fit(state, trial, rung)
        and (trial.meets(min_score) or not winner.meets(min_score))
    ]
