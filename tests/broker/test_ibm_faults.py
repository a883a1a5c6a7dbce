"""Stalled replies, unreadable results, cancellation and internal errors, against the fake IBM server."""

import asyncio
import pickle
import threading

import numpy as np
import pytest
import requests

import aqml
from aqml_server.broker.ibm.account import IbmAccount
from aqml_server.store.ledger import Account
from tests.broker.fake_ibm_server import KEY
from tests.broker.helpers import (
    compute_exact_values,
    create_broker,
    make_experiment,
    make_request,
    wait_for_settlement,
    wait_until_async,
)

pytestmark = pytest.mark.slow
ADA, ADA_SECOND_JOB, BOB = (
    Account("ada", "one", 500),
    Account("ada", "two", 500),
    Account("bob", "three", 500),
)


def start_call(broker, account, seed=0):
    return asyncio.create_task(broker.run(make_request(make_experiment(seed=seed)), account))


def has_waiter(broker, account):
    return any(account.job in submission.waiting_job_ids for submission in broker.ibm.in_flight.values())


async def test_every_request_has_a_timeout_and_runs_on_an_ibm_thread(ibm, tmp_path, monkeypatch):
    send, calls = requests.adapters.HTTPAdapter.send, []

    def record_and_send(adapter, request, **options):
        calls.append((request.path_url, options["timeout"], threading.current_thread().name))
        return send(adapter, request, **options)

    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", record_and_send)
    ibm.submission_faults.append("accept-drop")
    async with create_broker(tmp_path, ibm, max_sessions=1) as broker:
        await broker.get_noise_profile("ibm:least-busy", ADA, dry_run=False)
        await broker.run(make_request(device="ibm:least-busy", rounds=3), ADA)
        await broker.run(make_request(), ADA_SECOND_JOB)
        broker.finish_job(ADA.job)
        await wait_for_settlement(broker)
    assert len(calls) > 20
    assert [call for call in calls if call[1] not in (30, 60, 300) or call[2] != "aqml-ibm"] == []


async def test_stalled_replies_time_out_and_the_job_is_billed_once(ibm, tmp_path):
    paths = (
        "backends",
        "backends/.*/properties",
        "instances/usage",
        "jobs/job0",
        "jobs/job0/results",
        ".*/metrics",
    )
    ibm.stall_counts.update([*(f"GET /{path}" for path in paths), "POST /jobs"])
    async with create_broker(tmp_path, ibm, timeout_seconds=0.5) as broker:
        result = await broker.run(make_request(), ADA)
        assert (await wait_for_settlement(broker)).settled == pytest.approx(ibm.billed_seconds)
    assert (ibm.stalled_request_count, len(ibm.jobs)) == (7, 1)
    np.testing.assert_allclose(result.values[0], compute_exact_values(make_experiment()), atol=0.16)


@pytest.mark.parametrize("pattern", ["GET /backends", "GET /backends/.*/properties", "POST /jobs"])
async def test_a_stalled_reply_does_not_delay_another_user(pattern, ibm, tmp_path):
    ibm.stall_counts[pattern] = 1
    async with create_broker(tmp_path, ibm, users=("ada", "bob"), timeout_seconds=1000) as broker:
        stalled_call = start_call(broker, ADA)
        await wait_until_async(lambda: ibm.stalled_request_count)
        await broker.run(make_request(), BOB)
        assert not stalled_call.done()
        ibm.stall_release.set()
        await stalled_call


@pytest.mark.parametrize(
    ("corrupt_result", "message"),
    [
        (lambda _: (200, b""), "empty result"),
        (lambda _: (200, b"<html>"), "cannot be decoded"),
        (lambda result: (200, result | {"schema_version": "v9.0"}), "schema version v9.0"),
        (lambda result: (200, result | {"data": []}), "does not have the submitted circuits"),
        (lambda _: (403, {}), "is unavailable"),
    ],
    ids=["empty", "html", "schema", "shape", "forbidden"],
)
async def test_an_invalid_result_is_billed_and_frees_its_pending_slot(corrupt_result, message, ibm, tmp_path):
    ibm.corrupt_result = corrupt_result
    async with create_broker(tmp_path, ibm, max_pending_jobs=1) as broker:
        with pytest.raises(aqml.DeviceError, match=message):
            await broker.run(make_request(), ADA)
        ibm.corrupt_result = None
        await broker.run(make_request(), ADA)
        assert (await wait_for_settlement(broker)).settled == pytest.approx(2 * 3.05)


async def test_a_result_that_is_empty_at_first_is_fetched_again(ibm, tmp_path):
    empty_replies = [(204, b"")] * 2
    ibm.corrupt_result = lambda result: empty_replies.pop() if empty_replies else (200, result)
    async with create_broker(tmp_path, ibm, lookup_timeout_seconds=60) as broker:
        await broker.run(make_request(), ADA)
    assert (empty_replies, len(ibm.jobs)) == ([], 1)


async def test_a_shared_ibm_job_continues_when_the_job_that_submitted_it_is_cancelled(ibm, tmp_path):
    ibm.running.clear()
    async with create_broker(tmp_path, ibm) as broker:
        cancelled_call = start_call(broker, ADA)
        await wait_until_async(lambda: ibm.jobs)
        second_call = start_call(broker, ADA_SECOND_JOB)
        await wait_until_async(lambda: has_waiter(broker, ADA_SECOND_JOB))
        cancelled_call.cancel()
        broker.finish_job(ADA.job)
        await asyncio.sleep(0.3)  # several polls
        ibm.running.set()
        result = await second_call
    assert len(ibm.jobs) == 1
    np.testing.assert_allclose(result.values[0], compute_exact_values(make_experiment()), atol=0.16)


async def test_unsent_shared_work_moves_to_the_remaining_jobs_budget(ibm, tmp_path):
    ibm.running.clear()
    async with create_broker(tmp_path, ibm, users=("ada", "bob"), max_pending_jobs=1) as broker:
        calls = [start_call(broker, BOB)]
        await wait_until_async(lambda: ibm.jobs)
        cancelled_call = start_call(broker, ADA)
        await wait_until_async(lambda: broker.ibm.queued_payloads)
        calls.append(start_call(broker, ADA_SECOND_JOB))
        await wait_until_async(lambda: has_waiter(broker, ADA_SECOND_JOB))
        cancelled_call.cancel()  # `finish_job` comes only once a search has saved its model
        await asyncio.wait([cancelled_call])
        ibm.running.set()
        await asyncio.gather(*calls)
        await wait_for_settlement(broker)
        charges = {entry.job: entry.charged for entry in broker.ledger.list_entries()}
    assert charges == pytest.approx({BOB.job: 3.05, ADA.job: 0, ADA_SECOND_JOB.job: 3.05})


# The dispatcher reads the instance's usage, and the client reads the device's status just before it posts.
@pytest.mark.parametrize("pattern", ["GET /instances/usage", "GET /backends/.*/status"])
async def test_work_that_is_cancelled_during_dispatch_is_not_submitted(pattern, ibm, tmp_path):
    ibm.stall_counts[pattern] = 1
    async with create_broker(tmp_path, ibm) as broker:
        call = start_call(broker, ADA)
        await wait_until_async(lambda: ibm.stalled_request_count)
        broker.finish_job(ADA.job)
        ibm.stall_release.set()
        with pytest.raises(aqml.JobCancelledError):
            await call
        assert (await wait_for_settlement(broker)).settled == 0
        await broker.run(make_request(make_experiment(2)), ADA_SECOND_JOB)
    assert [job["circuits"] for job in ibm.jobs.values()] == [2]


async def test_cancelling_a_call_during_its_reservation_leaks_nothing(ibm, tmp_path, monkeypatch):
    has_reserved, may_return = threading.Event(), threading.Event()
    async with create_broker(tmp_path, ibm) as broker:
        reserve = broker.ledger.reserve

        def reserve_and_block(entries):
            entries = reserve(entries)
            has_reserved.set()
            may_return.wait(60)
            return entries

        monkeypatch.setattr(broker.ledger, "reserve", reserve_and_block)
        call = start_call(broker, ADA)
        await wait_until_async(has_reserved.is_set)
        call.cancel()
        await asyncio.wait([call])
        may_return.set()
        assert (await wait_for_settlement(broker)).settled == 0
    assert not ibm.submission_times


@pytest.mark.parametrize(
    ("store_name", "method_name"),
    [
        ("ledger", "list_unsettled"),
        ("ledger", "mark_sent"),
        ("ledger", "set_ibm_id"),
        ("measurements", "put"),
    ],
)
async def test_an_internal_error_fails_its_waiters_and_the_queue_continues(
    store_name, method_name, ibm, tmp_path, monkeypatch
):
    def raise_error(*_arguments):
        raise RuntimeError("injected")

    async with create_broker(tmp_path, ibm, max_pending_jobs=1) as broker:
        with monkeypatch.context() as patch:
            patch.setattr(getattr(broker, store_name), method_name, raise_error)
            with pytest.raises(aqml.DeviceError, match="failed with RuntimeError"):
                await broker.run(make_request(), ADA)
        result = await broker.run(make_request(), ADA)
    np.testing.assert_allclose(result.values[0], compute_exact_values(make_experiment()), atol=0.16)


def test_a_pickled_device_has_no_api_key(ibm):
    device = IbmAccount(KEY, ibm.environment["AQML_IBM_INSTANCE"], ibm.url).get_device("ibm_small")
    data = pickle.dumps(device)
    assert KEY.encode() not in data
    assert pickle.loads(data).calibration == device.calibration
