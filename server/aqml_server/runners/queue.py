"""The queue that both runners take work from, and what they track for each item."""

import contextlib
import pickle
from collections import deque
from concurrent.futures import Future, InvalidStateError
from typing import Any, Protocol

from aqml.errors import SearchError
from aqml_server.tasks.work import WorkItem

MAX_ATTEMPTS = 3


class WorkerLostError(SearchError):
    """A work item's worker died in each attempt."""


class WorkTimeoutError(SearchError):
    """A work item ran past its timeout, and its worker was killed."""


class QueuedWork:
    """The future stays pending while the item runs, so that `cancel()` succeeds and the runner sees it."""

    def __init__(self, item: WorkItem[Any]) -> None:
        self.item = item
        self.future: Future[Any] = Future()
        self.timeout_seconds = item.timeout_seconds
        self.death_count = 0

    def resolve(self, result: object) -> None:
        with contextlib.suppress(InvalidStateError):  # another thread may have cancelled it
            if isinstance(result, Exception):
                self.future.set_exception(result)
            else:
                self.future.set_result(result)

    def resolve_serialized(self, payload: bytes) -> None:
        try:
            result = pickle.loads(payload)
        except Exception as error:
            result = error
        self.resolve(result)

    def record_timeout(self) -> None:
        self.resolve(WorkTimeoutError(f"stopped after its timeout of {self.timeout_seconds:.1f} s"))

    def record_worker_death(self) -> bool:
        """Return whether the item should run again. After `MAX_ATTEMPTS` deaths its future fails."""
        self.death_count += 1
        if self.death_count >= MAX_ATTEMPTS:
            reason = f"A worker died in each of {MAX_ATTEMPTS} attempts, most likely for lack of memory."
            self.resolve(WorkerLostError(reason))
        return not self.future.done()


class TrialSource(Protocol):
    def ask(self) -> QueuedWork | None:
        """Return the next trial, or None if there is none now. Resolving its future tells the source the result."""


class WorkQueue:
    """Submitted items come first, and then the source's trials. One thread pops, and any thread may push."""

    def __init__(self) -> None:
        self.source: TrialSource | None = None
        self.failure: Exception | None = None
        self._submitted: deque[QueuedWork] = deque()
        self._prefetched: deque[QueuedWork] = deque()

    @property
    def pending_count(self) -> int:
        return sum(not work.future.done() for work in [*self._submitted.copy(), *self._prefetched.copy()])

    def push[Result](self, item: WorkItem[Result]) -> Future[Result]:
        self._submitted.append(work := QueuedWork(item))
        if self.failure:
            work.resolve(self.failure)
        return work.future

    def requeue(self, work: QueuedWork) -> None:
        self._submitted.appendleft(work)

    def pop(self) -> QueuedWork | None:
        self.prefetch_trials(int(not self._submitted))
        while pending := self._submitted or self._prefetched:
            if not (work := pending.popleft()).future.done():
                return work
            self.prefetch_trials(int(not self._submitted))
        return None

    def prefetch_trials(self, count: int) -> None:
        """Keep `count` trials ready, so that a free worker does not wait for the sampler."""
        while len(self._prefetched) < count and (source := self.source) and (work := source.ask()):
            self._prefetched.append(work)

    def fail(self, error: Exception) -> None:
        """Resolve all waiting and future items with `error`."""
        self.failure = error
        for work in [*self._submitted.copy(), *self._prefetched.copy()]:
            work.resolve(error)


def serialize_result(result: object) -> bytes:
    """Pickle an item's result or exception. One that cannot be pickled becomes a SearchError."""
    try:
        payload = pickle.dumps(result)
        if isinstance(result, Exception):
            pickle.loads(payload)  # a plugin's exception class may not survive pickling
    except Exception as error:
        cause = result if isinstance(result, Exception) else error
        return pickle.dumps(SearchError(f"{type(cause).__name__}: {cause}"))
    return payload
