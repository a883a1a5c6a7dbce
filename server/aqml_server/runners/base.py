"""What the search needs of a runner."""

import importlib
from abc import ABC, abstractmethod
from concurrent.futures import Future

from aqml_server.runners.queue import TrialSource, WorkQueue
from aqml_server.tasks.work import WorkItem


def import_deferred_libraries() -> None:
    """Import what a fit would import on first use, so that no timed probe of a candidate includes that time."""
    importlib.import_module("sklearn.svm")


class Runner(ABC):
    """Executes work items on workers that each hold the adapter. Cancelling a future also stops its running item."""

    n_workers: int

    def __init__(self) -> None:
        self.queue = WorkQueue()

    def submit[Result](self, item: WorkItem[Result]) -> Future[Result]:
        """If the runner has failed, the returned future holds the error."""
        future = self.queue.push(item)
        self.notify_workers()
        return future

    def set_trial_source(self, source: TrialSource | None) -> None:
        """A worker with no submitted item to run asks `source` for a trial."""
        self.queue.source = source
        self.notify_workers()

    @abstractmethod
    def notify_workers(self) -> None:
        """From any thread: the queue or its source may have new work."""
