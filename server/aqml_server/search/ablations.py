"""Completes a tested model's ablations. One that fails or times out is reported as unavailable."""

import copy
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from aqml.formats.ablations import NO_CIRCUIT, NO_ENTANGLEMENT, Ablation, AblationName, Ablations
from aqml.tables.notes import Note
from aqml_server.runners.queue import QueuedWork
from aqml_server.search.futures import describe_error, get_error
from aqml_server.search.state import SearchState
from aqml_server.search.summary import TestedModel
from aqml_server.tasks.ablation import list_retrained_ablations
from aqml_server.tasks.base import TaskAdapter
from aqml_server.tasks.registry import create_ablator
from aqml_server.tasks.work import MeasureGeometricDifference, TrainAblation, WorkItem

type Submitter = Callable[[WorkItem[Any]], Future[Any]]


class PendingAblations:
    """Submits the work for the results that `model` lacks, unless `deadline` has passed."""

    def __init__(self, adapter: TaskAdapter, model: TestedModel, submit: Submitter, deadline: float) -> None:
        self._model, self._submit, self._deadline = model, submit, deadline
        self._trained: dict[AblationName, Future[Ablations]] = {}
        self._measured_difference = None
        trial, test, predictor = model.trial, model.test, model.fit.predictor
        family, max_rows = trial.params.family, model.max_rows or adapter.max_rows
        for name in list_retrained_ablations(family, NO_ENTANGLEMENT not in test.ablations):
            if name not in test.ablations:
                arguments = name, trial.settings, trial.calibration, test, max_rows, deadline
                self._trained[name] = self._submit_in_time(
                    TrainAblation(*arguments, subsample_rows=model.subsample_rows)
                )
        ablator = create_ablator(adapter)
        self._known_difference = ablator.find_known_geometric_difference(family, predictor)
        if self._known_difference is None and ablator.has_kernel(predictor):
            self._measured_difference = self._submit_in_time(
                MeasureGeometricDifference(trial.settings, predictor)
            )

    @property
    def futures(self) -> list[Future[Any]]:
        return [*self._trained.values(), *filter(None, [self._measured_difference])]

    def get_model(self) -> TestedModel:
        """Return the model with the results that are ready. It does not block."""
        model, difference = self._model, self._known_difference
        ablations, notes = dict(model.test.ablations), list(model.notes)
        for name, future in self._trained.items():
            if error := get_error(future):
                names = [name, NO_CIRCUIT] if model.trial.params.family.decodes_features else [name]
                ablations |= dict.fromkeys(names, Ablation("unavailable", reason=describe_error(error)))
            else:
                ablations |= future.result()
        if self._measured_difference and (error := get_error(self._measured_difference)):
            notes.append(Note(f"The geometric difference is missing: {describe_error(error)}."))
        elif self._measured_difference:
            difference = self._measured_difference.result()
        return copy.replace(
            model,
            test=copy.replace(model.test, ablations=ablations),
            notes=notes,
            summary_changes={**model.summary_changes, "geometric_difference": difference},
        )

    def _submit_in_time(self, item: WorkItem[Any]) -> Future[Any]:
        return self._submit(item) if time.time() < self._deadline else _create_cancelled_future()


def add_known_ablations(adapter: TaskAdapter, model: TestedModel) -> TestedModel:
    """Add the results that FitAndTest gives a model on the simulator."""
    trial = model.trial
    test = create_ablator(adapter).add_known_ablations(
        trial.params, model.fit.predictor, trial.calibration, model.test
    )
    return copy.replace(model, test=test)


def execute_in_process(state: SearchState, item: WorkItem[Any]) -> Future[Any]:
    """The submitter of a job that has released its workers. The future is done when it is returned."""
    if state.budget.is_stopped:
        return _create_cancelled_future()
    work = QueuedWork(item)
    try:
        work.resolve(item.execute(state.adapter))
    except Exception as error:  # a plugin can raise anything
        work.resolve(error)
    return work.future


def _create_cancelled_future() -> Future[Any]:
    future: Future[Any] = Future()
    future.cancel()
    return future
