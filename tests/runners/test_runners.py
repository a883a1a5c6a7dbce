"""The contract of both runners, and the leases and jobs of the Tune runner. Each runner has two workers."""

import contextlib
import json
import math
import time
from collections import Counter
from unittest import mock

import psutil
import pytest

from aqml.errors import SearchError
from aqml_server.cgroups import get_available_cpu_count
from aqml_server.runners.queue import MAX_ATTEMPTS, WorkerLostError, WorkTimeoutError
from aqml_server.search.search import Search
from tests import support
from tests.runners.host import (
    RESULT_TIMEOUT_SECONDS,
    create_iris_adapter,
    run_in_host,
    start_local_host,
    start_tune_host,
)
from tests.runners.work_items import (
    CountCalls,
    FakeCandidate,
    GetPid,
    KillWorker,
    RaiseError,
    WaitForPids,
    read_pids,
)

pytestmark = [pytest.mark.slow, pytest.mark.skipif(get_available_cpu_count() < 2, reason="needs two CPUs")]
tune_only = pytest.mark.parametrize("host", ["tune"], indirect=True)


@pytest.fixture(scope="module")
def local_host():
    with start_local_host() as executor:
        yield executor


@pytest.fixture(scope="module")
def tune_host(tmp_path_factory):
    with start_tune_host(tmp_path_factory.mktemp("tune")) as executor:
        yield executor


@pytest.fixture(params=["local", "tune"])
def host(request):
    return request.getfixturevalue(f"{request.param}_host")


def run_items(runner, *items):
    return [future.result(RESULT_TIMEOUT_SECONDS) for future in list(map(runner.submit, items))]


def get_worker_pids(runner, pid_path):
    """Each item blocks until the other has started, so this returns only if two workers run at once."""
    return set(run_items(runner, WaitForPids(pid_path, 2), WaitForPids(pid_path, 2)))


def get_free_cpu_count():
    import ray

    return ray.available_resources().get("CPU", 0)


@run_in_host
def test_workers_are_reused_and_keep_their_adapter(runner, tmp_path):
    pids = get_worker_pids(runner, tmp_path / "first")
    results = run_items(runner, *[CountCalls()] * 30)
    assert get_worker_pids(runner, tmp_path / "second") == pids
    for pid in {pid for pid, _, _ in results}:
        call_counts = [call_count for worker_pid, _, call_count in results if worker_pid == pid]
        assert pid in pids
        assert call_counts == list(range(1, len(call_counts) + 1))


@run_in_host
def test_an_exception_is_returned_and_keeps_the_worker(runner, tmp_path):
    pids = get_worker_pids(runner, tmp_path / "first")
    with pytest.raises(ValueError, match="invalid value"):
        run_items(runner, RaiseError())
    with pytest.raises(SearchError, match="UnpicklableError: left and right"):
        run_items(runner, RaiseError(is_picklable=False))
    assert get_worker_pids(runner, tmp_path / "second") == pids


@run_in_host
def test_a_search_equals_the_inline_search(runner, tmp_path):
    adapter = create_iris_adapter()
    expected = Search(adapter, support.InlineRunner(adapter), time.time()).run().summary
    actual = Search(create_iris_adapter(), runner, time.time()).run().summary
    for field in ("settings", "validation_score", "test_score"):
        assert getattr(actual, field) == getattr(expected, field), field
    actual_trials, expected_trials = (
        [(candidate.trial, candidate.settings, candidate.state) for candidate in summary.candidates]
        for summary in (actual, expected)
    )
    assert actual_trials == expected_trials


@run_in_host
def test_timeout_and_cancellation_kill_the_worker(runner, tmp_path):
    cancelled = runner.submit(WaitForPids(tmp_path / "pids"))
    timed_out = runner.submit(WaitForPids(tmp_path / "pids", timeout_seconds=2))
    assert isinstance(timed_out.exception(RESULT_TIMEOUT_SECONDS), WorkTimeoutError)
    support.wait_until(lambda: len(read_pids(tmp_path / "pids")) == 2)
    assert cancelled.cancel()
    support.wait_until(lambda: not any(map(psutil.pid_exists, read_pids(tmp_path / "pids"))))
    assert len(get_worker_pids(runner, tmp_path / "replacements")) == 2
    assert len(read_pids(tmp_path / "pids")) == 2  # neither item ran again


@pytest.mark.parametrize("host", ["local"], indirect=True)
@run_in_host
def test_a_cancelled_item_keeps_its_worker_if_it_ends_before_a_replacement_could_start(runner, tmp_path):
    pids = get_worker_pids(runner, tmp_path / "first")
    with contextlib.ExitStack() as stack:
        for worker in runner._workers:
            stack.enter_context(mock.patch.object(worker, "replacement_seconds", math.inf))
        cancelled = runner.submit(WaitForPids(tmp_path / "pids", 2))
        support.wait_until(lambda: read_pids(tmp_path / "pids"))
        assert cancelled.cancel()
        run_items(runner, WaitForPids(tmp_path / "pids", 2))
        assert get_worker_pids(runner, tmp_path / "second") == pids


@run_in_host
def test_an_item_is_retried_after_a_worker_death_up_to_the_limit(runner, tmp_path):
    recovering = runner.submit(KillWorker(tmp_path / "recovering", 1))
    failing = runner.submit(KillWorker(tmp_path / "failing", MAX_ATTEMPTS))
    assert recovering.result(RESULT_TIMEOUT_SECONDS) == 2
    assert isinstance(failing.exception(RESULT_TIMEOUT_SECONDS), WorkerLostError)
    assert len(read_pids(tmp_path / "failing")) == MAX_ATTEMPTS


@tune_only
@run_in_host
def test_an_item_is_retried_after_a_kill_by_the_memory_monitor(runner, tmp_path):
    """The monitor reads the whole machine's memory, so this test substitutes its error type for that of a death."""
    from ray._private.serialization import SerializationContext
    from ray.core.generated.common_pb2 import ErrorType

    deserialize, substitutions = SerializationContext._deserialize_object, []

    def substitute_error_type(context, data, metadata, *arguments, **options):
        if metadata == b"%d" % ErrorType.ACTOR_DIED:
            substitutions.append(metadata := b"%d" % ErrorType.OUT_OF_MEMORY)
        return deserialize(context, data, metadata, *arguments, **options)

    with mock.patch.object(SerializationContext, "_deserialize_object", substitute_error_type):
        assert run_items(runner, KillWorker(tmp_path / "pids", 1)) == [2]
    assert substitutions


@run_in_host
def test_a_worker_that_dies_while_idle_is_replaced(runner, tmp_path):
    pids = get_worker_pids(runner, tmp_path / "first")
    psutil.Process(killed_pid := pids.pop()).kill()
    support.wait_until(lambda: not psutil.pid_exists(killed_pid))
    assert pids < get_worker_pids(runner, tmp_path / "second")


@tune_only
@run_in_host
def test_each_job_gets_its_own_adapter_on_the_same_workers(runner, tmp_path):
    pids = get_worker_pids(runner, tmp_path / "pids")
    for seed in (4, 5):
        runner.end_job()
        assert runner.is_idle()
        runner.start_job(create_iris_adapter(seed=seed), tmp_path / str(seed))
        results = run_items(runner, *[CountCalls()] * 6)
        assert {(pid, result_seed) for pid, result_seed, _ in results} <= {(pid, seed) for pid in pids}
        assert len((tmp_path / str(seed) / "result.json").read_text().splitlines()) == 6


@tune_only
@run_in_host
def test_only_fast_candidates_share_a_trial_and_each_has_its_own_result(runner, tmp_path):
    for seconds, count, is_batched in [(0.15, 8, False), (0.0, 40, True)]:
        runner.start_job(create_iris_adapter(), directory := tmp_path / str(count))
        candidates = [FakeCandidate(number, {"seconds": seconds}) for number in range(count)]
        assert run_items(runner, *candidates) == list(range(count))
        rows = list(map(json.loads, (directory / "result.json").read_text().splitlines()))
        assert sorted(row["config/trial"] for row in rows) == list(range(count))
        assert {row["config/settings/seconds"] for row in rows} == {seconds}
        assert (max(Counter(row["trial_id"] for row in rows).values()) > 1) == is_batched


@tune_only
@run_in_host
def test_a_candidate_that_kills_its_worker_fails_no_other_of_its_batch(runner, tmp_path):
    runner.start_job(create_iris_adapter(), tmp_path / "results")
    settings = [{"seconds": 0.0, "kills_worker": number == 25} for number in range(40)]
    futures = [runner.submit(FakeCandidate(*arguments)) for arguments in enumerate(settings)]
    assert isinstance(futures.pop(25).exception(RESULT_TIMEOUT_SECONDS), WorkerLostError)
    assert [future.result(RESULT_TIMEOUT_SECONDS) for future in futures] == [*range(25), *range(26, 40)]


@tune_only
@run_in_host
def test_a_lease_of_zero_frees_busy_and_idle_workers_and_keeps_the_work(runner, tmp_path):
    get_worker_pids(runner, tmp_path / "first")
    evicted = runner.submit(WaitForPids(tmp_path / "pids", 2))
    support.wait_until(lambda: read_pids(tmp_path / "pids"))
    runner.set_lease(0)
    assert not runner.has_worker()
    support.wait_until(lambda: get_free_cpu_count() == 2)
    assert not evicted.done()
    assert not runner.is_idle()
    runner.set_lease(1)
    assert evicted.result(RESULT_TIMEOUT_SECONDS) == read_pids(tmp_path / "pids")[1]
    assert runner.has_worker()


@tune_only
@run_in_host
def test_a_busy_runner_grows_onto_a_new_cpu(runner, tmp_path):
    """Items end more often than a worker starts, so Tune could give each the old actor and cancel the new one."""
    runner.set_lease(1)
    support.wait_until(lambda: get_free_cpu_count() == 1 and runner.has_worker())
    futures = [runner.submit(GetPid(0.1)) for _ in range(2000)]
    runner.set_lease(2)
    support.wait_until(lambda: len({future.result() for future in futures if future.done()}) == 2)
    for future in futures:
        future.cancel()
    support.wait_until(runner.is_idle)


@tune_only
@run_in_host
def test_a_lease_that_ends_during_a_start_up_frees_the_cpu(runner, tmp_path):
    runner.set_lease(0)
    support.wait_until(lambda: get_free_cpu_count() == 2)
    runner.set_lease(1)
    support.wait_until(lambda: get_free_cpu_count() == 1)
    runner.set_lease(0)
    support.wait_until(lambda: get_free_cpu_count() == 2)
    runner.set_lease(2)
    assert len(get_worker_pids(runner, tmp_path / "pids")) == 2
