import pickle
import threading

import pytest

from aqml.errors import SearchError
from aqml_server.runners.queue import (
    MAX_ATTEMPTS,
    QueuedWork,
    WorkerLostError,
    WorkQueue,
    WorkTimeoutError,
    serialize_result,
)
from tests.runners.work_items import GetPid, UnpicklableError


class RecordingSource:
    def __init__(self, trial_count):
        self.trial_count, self.asked = trial_count, []

    def ask(self):
        if len(self.asked) == self.trial_count:
            return None
        self.asked.append(QueuedWork(GetPid()))
        return self.asked[-1]


@pytest.fixture
def queue():
    queue = WorkQueue()
    queue.source = RecordingSource(3)
    return queue


def test_submitted_items_precede_trials_and_do_not_ask_the_source(queue):
    futures = [queue.push(GetPid()), queue.push(GetPid())]
    assert [queue.pop().future, queue.pop().future] == futures
    assert queue.source.asked == []
    assert list(iter(queue.pop, None)) == queue.source.asked
    assert len(queue.source.asked) == 3


def test_a_requeued_item_is_popped_first(queue):
    work = queue.pop()
    queue.push(GetPid())
    queue.requeue(work)
    assert queue.pop() is work


def test_cancelled_items_are_skipped_and_not_counted(queue):
    queue.push(GetPid()).cancel()
    queue.prefetch_trials(2)
    queue.source.asked[0].future.cancel()
    assert queue.pending_count == 1
    assert queue.pop() is queue.source.asked[1]


def test_prefetching_asks_only_for_the_missing_trials(queue):
    queue.prefetch_trials(2)
    queue.prefetch_trials(2)
    assert len(queue.source.asked) == queue.pending_count == 2


def test_a_failure_resolves_pending_and_later_items(queue):
    queue.prefetch_trials(1)
    futures = [queue.push(GetPid()), queue.source.asked[0].future]
    queue.fail(error := SearchError("runner failure"))
    assert [future.exception(0) for future in (*futures, queue.push(GetPid()))] == [error] * 3


def test_an_item_fails_after_the_maximum_number_of_worker_deaths():
    work = QueuedWork(GetPid())
    assert [work.record_worker_death() for _ in range(MAX_ATTEMPTS)] == [True] * (MAX_ATTEMPTS - 1) + [False]
    assert isinstance(work.future.exception(0), WorkerLostError)


def test_a_timeout_error_names_the_timeout():
    work = QueuedWork(GetPid(timeout_seconds=2.5))
    work.record_timeout()
    with pytest.raises(WorkTimeoutError, match=r"timeout of 2\.5 s"):
        work.future.result(0)


def test_a_result_after_cancellation_is_ignored():
    work = QueuedWork(GetPid())
    work.future.cancel()
    work.resolve(1)
    assert work.future.cancelled()


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (UnpicklableError("left", "right"), "UnpicklableError: left and right"),
        (threading.Lock(), "cannot pickle"),
    ],
)
def test_an_unpicklable_result_becomes_a_search_error(result, message):
    work = QueuedWork(GetPid())
    work.resolve_serialized(serialize_result(result))
    with pytest.raises(SearchError, match=message):
        work.future.result(0)


def test_a_corrupt_payload_fails_the_item():
    work = QueuedWork(GetPid())
    work.resolve_serialized(b"\xff")
    assert isinstance(work.future.exception(0), pickle.UnpicklingError)
