"""The real qiskit-ibm-runtime client against the fake IBM server."""

import asyncio
import math
from collections import Counter

import numpy as np
import pytest

import aqml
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
ADA = Account("ada", "one", 500)


async def test_a_job_is_capped_tagged_and_settled_from_the_final_bill(ibm, tmp_path):
    ibm.billing.clear()
    ibm.time_factor = 0.5
    async with create_broker(tmp_path, ibm) as broker:
        await broker.run(make_request(make_experiment(50)), ADA)
        await asyncio.sleep(0.3)
        [job], [entry] = ibm.jobs.values(), broker.ledger.list_unsettled()
        assert (job["circuits"], job["cost"], entry.reserved) == (50, *[math.ceil(3 * 19.5)] * 2)
        assert entry.tag in job["tags"]
        ibm.billing.set()
        lab_balance = await wait_for_settlement(broker)
    assert (lab_balance.settled, lab_balance.reserved, lab_balance.resource_units) == pytest.approx(
        (9.75, 0, 9.75 / 60)
    )


async def test_the_layout_is_not_trivial_and_readout_is_corrected(ibm, tmp_path):
    async with create_broker(tmp_path, ibm) as broker:
        result = await broker.run(
            make_request(make_experiment(4), device="ibm:least-busy", shots=100_000), ADA
        )
    circuit = ibm.jobs["job0"]["items"][0].circuit
    assert result.device == "ibm:ibm_large"
    assert [circuit.find_bit(step.qubits[0]).index for step in circuit.data if step.clbits] != [0, 1, 2]
    np.testing.assert_allclose(result.values[0], compute_exact_values(make_experiment(4)), atol=0.015)


async def test_a_request_is_split_at_ibms_execution_limit(ibm, tmp_path):
    async with create_broker(tmp_path, ibm, lab=10_000) as broker:
        result = await broker.run(make_request(make_experiment(25), shots=1_000_000, dry_run=True), ADA)
    assert (result.usage.jobs, len(ibm.submission_times)) == (3, 0)


async def test_hardware_requires_a_budget_and_an_enabled_device(ibm, tmp_path):
    async with create_broker(tmp_path, ibm, enabled=["ibm:ibm_small", "pennylane:*"]) as broker:
        with pytest.raises(aqml.BudgetError, match="Give a `budget`"):
            await broker.run(make_request(), Account("ada", "one"))
        with pytest.raises(aqml.PermissionDeniedError, match="not enabled"):
            await broker.run(make_request(device="ibm:ibm_large"), ADA)
        with pytest.raises(aqml.OptionError, match="Unknown device"):
            await broker.run(make_request(device="pennylane:qiskit.remote"), ADA)
        assert (
            await broker.run(make_request(device="ibm:least-busy", dry_run=True), ADA)
        ).device == "ibm:ibm_small"
    assert not ibm.submission_times


@pytest.mark.parametrize(
    "faults",
    [[429, 429], ["accept-500"], ["accept-drop"], ["drop"], [500], [429, 503, "accept-500"]],
    ids=str,
)
async def test_a_request_is_billed_once_despite_submission_faults(faults, ibm, tmp_path):
    ibm.submission_faults.extend(faults)
    ibm.failing_read_count = 6
    async with create_broker(tmp_path, ibm) as broker:
        result = await broker.run(make_request(), ADA)
        assert (await wait_for_settlement(broker)).settled == pytest.approx(ibm.billed_seconds)
    assert len(ibm.jobs) == result.usage.jobs == 1
    np.testing.assert_allclose(result.values[0], compute_exact_values(make_experiment()), atol=0.16)


@pytest.mark.parametrize(
    ("fault", "cause"), [(401, "401"), (409, "409"), ("system-error", "9999. Internal error")]
)
async def test_a_permanent_error_is_not_retried_and_has_no_fallback(fault, cause, ibm, tmp_path):
    ibm.submission_faults.append(fault)
    async with create_broker(tmp_path, ibm) as broker:
        with pytest.raises(aqml.DeviceError, match=cause) as raised:
            await broker.run(make_request(), ADA)
        assert (await wait_for_settlement(broker)).settled == 0
    assert len(ibm.submission_times) == 1
    assert KEY not in str(raised.value)


@pytest.mark.parametrize("fault", [None, "accept-drop"])
async def test_a_job_resumes_after_a_restart_between_submission_and_settlement(fault, ibm, tmp_path):
    ibm.running.clear()
    ibm.submission_faults.append(fault)
    ibm.failing_read_count = 10**6 * bool(fault)  # so that the broker never receives the job id
    async with create_broker(tmp_path, ibm) as broker:
        request_task = asyncio.create_task(broker.run(make_request(), ADA))
        await wait_until_async(lambda: ibm.jobs)
        request_task.cancel()
    ibm.failing_read_count, ibm.calibration_date = 0, "2026-01-02T00:00:00Z"
    ibm.running.set()
    async with create_broker(tmp_path, ibm) as broker:
        await broker.run(make_request(), ADA)
        assert (await wait_for_settlement(broker)).settled == pytest.approx(ibm.billed_seconds)
        assert len(ibm.jobs) == 1
        await broker.run(make_request(), Account("ada", "another job", 500))
        assert len(ibm.jobs) == 2  # another job cannot use results from the previous calibration


@pytest.mark.parametrize("time_factor", [1.0, 1.15, 1.7])
async def test_twenty_clients_that_request_three_times_the_allowance_stay_within_it(
    time_factor, ibm, tmp_path
):
    ibm.time_factor, names, completed_counts = (
        time_factor,
        [f"user{number}" for number in range(20)],
        Counter(),
    )

    async def run_client(broker, name):
        for call in range(12):  # 12 × 4.1 s each, against 16 s
            try:
                await broker.run(
                    make_request(make_experiment(2, seed=call), shots=3000 + int(name[4:]) % 4),
                    Account(name, f"{name}-{call}", 50),
                )
                completed_counts[name] += 1
            except aqml.BudgetError:
                await asyncio.sleep(0.05)

    async with create_broker(tmp_path, ibm, users=names, lab=320, max_pending_jobs=2) as broker:
        await asyncio.gather(*(run_client(broker, name) for name in names))
        lab_balance, entries = await wait_for_settlement(broker), broker.ledger.list_entries()
    for entry in entries:
        # The user's committed seconds when the entry was reserved, including the entry itself.
        earlier_entries = [other for other in entries if other.owner == entry.owner and other.id <= entry.id]
        assert (
            sum(
                other.charged if other.settled < entry.created else other.reserved
                for other in earlier_entries
            )
            <= 16
        )
    assert lab_balance.settled == pytest.approx(ibm.billed_seconds)
    assert lab_balance.settled <= 320
    assert set(completed_counts) == set(names)
    assert len(ibm.jobs) < sum(completed_counts.values())  # waiting requests were merged
    assert ibm.max_pending_count <= 2
    assert np.min(np.subtract(ibm.submission_times[5:], ibm.submission_times[:-5])) >= 0.3


async def test_an_overshoot_is_recorded_and_blocks_further_work(ibm, tmp_path):
    ibm.time_factor, ibm.overshoot_seconds = 10, 30
    async with create_broker(tmp_path, ibm, lab=20) as broker:
        await broker.run(make_request(), ADA)
        assert (await wait_for_settlement(broker)).remaining_seconds < 0
        with pytest.raises(aqml.BudgetError, match="has 0 of 20 left"):
            await broker.run(make_request(make_experiment(seed=1)), ADA)


async def test_a_users_backlog_does_not_delay_another_user(ibm, tmp_path):
    ibm.running.clear()
    async with create_broker(tmp_path, ibm, users=("ada", "bob"), max_pending_jobs=1) as broker:
        calls = [asyncio.create_task(broker.run(make_request(shots=100 + n), ADA)) for n in range(6)]
        await wait_until_async(lambda: len(broker.ibm.queued_payloads) == 5)
        calls.append(asyncio.create_task(broker.run(make_request(shots=99), Account("bob", "two", 50))))
        await wait_until_async(lambda: len(broker.ibm.queued_payloads) == 6)
        ibm.running.set()
        await asyncio.gather(*calls)
    assert ibm.jobs["job1"]["params"]["quantum_program"]["shots"] == 99


@pytest.mark.parametrize("remaining_seconds", [0, 2])
async def test_work_that_exceeds_the_instance_limit_is_rejected(remaining_seconds, ibm, tmp_path):
    async with create_broker(tmp_path, ibm) as broker:
        await broker.run(make_request(), ADA)
        await wait_for_settlement(broker)
        ibm.limit_seconds = ibm.billed_seconds + remaining_seconds
        with pytest.raises(aqml.BudgetError, match="instance"):
            await broker.run(make_request(make_experiment(seed=1)), ADA)
    assert len(ibm.jobs) == 1


async def test_work_still_queued_at_ibm_is_cancelled_with_its_job(ibm, tmp_path):
    ibm.running.clear()
    async with create_broker(tmp_path, ibm) as broker:
        request_task = asyncio.create_task(broker.run(make_request(), ADA))
        await wait_until_async(lambda: ibm.jobs)
        request_task.cancel()
        broker.finish_job(ADA.job)
        assert (await wait_for_settlement(broker)).settled == 0


@pytest.mark.parametrize(
    ("plan", "rounds", "expected_session_count"), [("Premium", 3, 1), ("Premium", 1, 0), ("Open", 3, 0)]
)
async def test_a_session_opens_only_for_iterative_work_on_a_supporting_plan(
    plan, rounds, expected_session_count, ibm, tmp_path
):
    ibm.plan = plan
    async with create_broker(tmp_path, ibm, max_sessions=1, idle_session_seconds=1) as broker:
        for seed in range(2):
            await broker.run(make_request(make_experiment(seed=seed), rounds=rounds), ADA)
        assert (await wait_for_settlement(broker)).settled == pytest.approx(
            7 if expected_session_count else ibm.billed_seconds
        )
    assert [session["state"] for session in ibm.sessions.values()] == ["closed"] * expected_session_count
    assert sum("session_id" in job for job in ibm.jobs.values()) == 2 * expected_session_count


async def test_work_continues_in_job_mode_after_its_session_expires(ibm, tmp_path):
    async with create_broker(tmp_path, ibm, max_sessions=1) as broker:
        await broker.run(make_request(rounds=3), ADA)
        ibm.sessions["session0"]["state"] = "closed"
        await broker.run(make_request(make_experiment(seed=1), rounds=2), ADA)
        assert (await wait_for_settlement(broker)).settled == pytest.approx(
            7 + ibm.jobs["job1"]["billed_seconds"]
        )
    assert (len(ibm.jobs), len(ibm.sessions), "session_id" in ibm.jobs["job1"]) == (2, 1, False)


async def test_a_job_that_could_exceed_the_session_reservation_runs_in_job_mode(ibm, tmp_path):
    async with create_broker(tmp_path, ibm, max_sessions=1) as broker:
        await broker.run(make_request(rounds=3), ADA)
        [session_entry] = broker.ledger.list_entries(kind="session")
        await broker.run(make_request(make_experiment(30, seed=1)), ADA)
        await wait_for_settlement(broker)
    assert session_entry.reserved >= ibm.sessions["session0"]["max_ttl"] + ibm.jobs["job0"]["cost"]
    assert ["session_id" in job for job in ibm.jobs.values()] == [True, False]


async def test_a_session_is_closed_after_a_crash(ibm, tmp_path):
    async with create_broker(tmp_path, ibm, max_sessions=1) as broker:
        await broker.run(make_request(rounds=3), ADA)
    ibm.sessions["session0"]["state"] = "active"  # as if the server had crashed before closing it
    async with create_broker(tmp_path, ibm, max_sessions=1) as broker:
        assert (await wait_for_settlement(broker)).settled == 7
    assert ibm.sessions["session0"]["state"] == "closed"
