"""Waits for work items, and reads their errors."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from aqml_server.runners.queue import WorkerLostError, WorkTimeoutError
from aqml_server.tasks.results import TrialResult
from aqml_server.validation.cross_validation import ValidationResult

POLL_SECONDS = 0.05


def wait_until(condition: Callable[[], bool], futures: Iterable[Future[Any]]) -> None:
    """Return when `condition` holds. It is polled too, as another thread can move a deadline."""
    futures = list(futures)
    while True:
        pending = [future for future in futures if not future.done()]
        if not pending or condition():
            return
        wait(pending, POLL_SECONDS, FIRST_COMPLETED)


def get_error(future: Future[Any]) -> BaseException | None:
    """Return why `future` has no result yet, or None if it has one. It does not block."""
    if future.cancelled() or not future.done():
        return WorkTimeoutError("it did not finish in time")
    return future.exception()


def describe_error(error: BaseException) -> str:
    return str(error) if isinstance(error, WorkTimeoutError) else f"{type(error).__name__}: {error}"


def get_trial_result(future: Future[TrialResult]) -> TrialResult:
    """A lost worker fails the trial, and a timeout prunes it. Any other error ends the search."""
    if (error := get_error(future)) is None:
        return future.result()
    if not isinstance(error, WorkerLostError | WorkTimeoutError):
        raise error
    validation, now = ValidationResult((), reason=str(error)), time.time()
    return TrialResult(validation, failed=isinstance(error, WorkerLostError), started=now, ended=now)
