"""Bills, execution-time caps and the instance's limit, against the fake IBM server."""

import asyncio

import numpy as np
import pytest

import aqml
from aqml.formats.execution import ExecutionResult
from aqml_server.store.ledger import Account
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
DEVICE = "ibm:ibm_small"
ESTIMATE_SECONDS = 3.05  # of `order()`: 2 s and 3,000 shots


def list_statuses(ibm):
    return [job["state"]["status"] for job in ibm.jobs.values()]


async def test_twenty_jobs_at_1_7_times_the_estimate_are_charged_their_true_time(ibm, tmp_path):
    ibm.time_factor = 1.7
    async with create_broker(tmp_path, ibm, window_seconds=0.01) as broker:
        for index in range(20):
            await broker.run(
                make_request(make_experiment(1 + index % 5, seed=index)), Account("ada", f"job{index}", 30)
            )
        await wait_for_settlement(broker)
        charges = [entry.charged for entry in broker.ledger.list_entries()]
        assert broker.ledger.get_billing_ratios(DEVICE) == pytest.approx((1.7, 1 / 60))
    assert list_statuses(ibm) == ["Completed"] * 20
    assert charges == pytest.approx([job["true_seconds"] for job in ibm.jobs.values()])


async def test_a_bill_without_seconds_costs_its_reservation_and_calibrates_nothing(ibm, tmp_path):
    ibm.reports_usage_details = False
    async with create_broker(tmp_path, ibm) as broker:
        for seed in range(3):
            await broker.run(make_request(make_experiment(seed=seed)), ADA)
            await wait_for_settlement(broker)
        assert [entry.charged for entry in broker.ledger.list_entries()] == [10, 10, 10]
        assert broker.ledger.get_billing_ratios(DEVICE) == (1, None)


async def test_a_job_that_ibm_splits_into_sub_jobs_completes(ibm, tmp_path):
    ibm.executions_per_sub_job = 1000
    async with create_broker(tmp_path, ibm) as broker:
        await broker.run(make_request(), ADA)
        assert (await wait_for_settlement(broker)).settled == pytest.approx(3 * 2 + 1.05)
    assert list_statuses(ibm) == ["Completed"]


async def test_a_job_cancelled_at_its_cap_is_retried_with_a_corrected_estimate(ibm, tmp_path):
    ibm.time_factor = 5
    async with create_broker(tmp_path, ibm) as broker:
        result = await broker.run(make_request(), ADA)
        assert (await wait_for_settlement(broker)).settled == pytest.approx(10 + 5 * ESTIMATE_SECONDS)
        assert broker.ledger.get_billing_ratios(DEVICE)[0] == pytest.approx(5)
        await broker.run(make_request(make_experiment(seed=1)), ADA)
    assert list_statuses(ibm) == ["Cancelled", "Completed", "Completed"]
    np.testing.assert_allclose(result.values[0], compute_exact_values(make_experiment()), atol=0.16)


@pytest.mark.parametrize(
    ("budget", "user_allowance", "lab_allowance"), [(25, 99, 99), (99, 25, 99), (99, 99, 25)]
)
async def test_retries_stop_at_the_budget_and_the_allowances(
    budget, user_allowance, lab_allowance, ibm, tmp_path
):
    ibm.time_factor = 50
    async with create_broker(tmp_path, ibm, lab=lab_allowance, user=user_allowance) as broker:
        with pytest.raises(aqml.BudgetError, match=r"maximum execution time of 15 s.*has 0 of 25 left"):
            await broker.run(make_request(), Account("ada", "one", budget))
        assert (await wait_for_settlement(broker)).settled == ibm.billed_seconds == 25
        assert broker.ledger.get_billing_ratios(DEVICE) == (1, None)


async def test_a_job_is_attempted_three_times_at_most(ibm, tmp_path):
    ibm.time_factor = 50
    async with create_broker(tmp_path, ibm) as broker:
        with pytest.raises(aqml.DeviceError, match="last of 3 attempts"):
            await broker.run(make_request(), ADA)
    assert list_statuses(ibm) == ["Cancelled"] * 3


async def test_work_waits_for_a_bill_instead_of_running_under_a_low_cap(ibm, tmp_path):
    ibm.time_factor, account = 1.7, Account("ada", "one", 14)
    ibm.billing.clear()
    async with create_broker(tmp_path, ibm) as broker:
        await broker.run(make_request(), account)  # reserves 10 s, and the other 4 s would not be enough
        call = asyncio.create_task(broker.run(make_request(make_experiment(seed=1)), account))
        await asyncio.sleep(0.5)
        assert len(broker.ledger.list_entries()) == 1
        ibm.billing.set()
        await call
    assert list_statuses(ibm) == ["Completed"] * 2


async def test_work_stops_waiting_for_an_overdue_bill(ibm, tmp_path):
    ibm.billing.clear()
    async with create_broker(tmp_path, ibm, billing_timeout_seconds=0.3) as broker:
        for seed in range(2):
            await broker.run(make_request(make_experiment(seed=seed)), Account("ada", "one", 14))
    assert [job["cost"] for job in ibm.jobs.values()] == [10, 4]


async def test_a_job_with_a_low_cap_is_not_merged_at_another_users_cost(ibm, tmp_path):
    ibm.time_factor = 1.7
    ibm.running.clear()
    async with create_broker(tmp_path, ibm, users=("ada", "bob"), max_pending_jobs=1) as broker:
        calls = [asyncio.create_task(broker.run(make_request(), ADA))]
        await wait_until_async(lambda: ibm.jobs)
        for account in (ADA, Account("bob", "two", 4)):
            calls.append(asyncio.create_task(broker.run(make_request(make_experiment(seed=1)), account)))
        await wait_until_async(lambda: len(broker.ibm.queued_payloads) == 2)
        ibm.running.set()
        outcomes = await asyncio.gather(*calls, return_exceptions=True)
        await wait_for_settlement(broker)
        charges = {balance.name: balance.settled for balance in broker.ledger.get_balances()[1]}
    assert list(map(type, outcomes)) == [ExecutionResult, ExecutionResult, aqml.BudgetError]
    assert charges == pytest.approx({"ada": 2 * 1.7 * ESTIMATE_SECONDS, "bob": 4})


async def test_work_on_a_slow_device_is_split_to_fit_the_maximum_execution_time(ibm, tmp_path):
    async with create_broker(tmp_path, ibm) as broker:
        request = make_request(make_experiment(20), device="ibm:ibm_slow", shots=200_000, dry_run=True)
        usage = (await broker.run(request, ADA)).usage
    assert (usage.jobs, usage.qpu_seconds) == pytest.approx((5, 5 * 2 + 20 * 820))


async def test_an_instance_runs_past_its_allocation(ibm, tmp_path):
    ibm.allocation_seconds = 1
    async with create_broker(tmp_path, ibm) as broker:
        for seed in range(2):
            await broker.run(make_request(make_experiment(seed=seed)), ADA)
            await wait_for_settlement(broker)
    assert list_statuses(ibm) == ["Completed"] * 2


async def test_caps_fit_the_instances_limit_without_refusing_work_that_fits(ibm, tmp_path):
    async with create_broker(tmp_path, ibm) as broker:
        await broker.run(make_request(), ADA)
        await wait_for_settlement(broker)
        ibm.limit_seconds = ibm.billed_seconds + 8.5
        await asyncio.gather(*(broker.run(make_request(shots=shots), ADA) for shots in (998, 999)))
    assert [job["cost"] for job in ibm.jobs.values()] == [10, 8, 5]
    assert list_statuses(ibm) == ["Completed"] * 3


async def test_least_busy_uses_current_queue_lengths_and_avoids_slow_devices(ibm, tmp_path):
    async def select_device(**queue_lengths):
        ibm.queue_lengths = queue_lengths
        return (await broker.run(make_request(device="ibm:least-busy", dry_run=True), ADA)).device

    async with create_broker(tmp_path, ibm, timeout_seconds=1) as broker:
        ibm.stall_counts["GET /backends/ibm_large/configuration"] = 1
        assert await select_device(ibm_small=9, ibm_large=2) == "ibm:ibm_small"
        assert await select_device(ibm_small=9, ibm_large=2, ibm_slow=0) == "ibm:ibm_large"
        assert await select_device(ibm_small=1, ibm_large=50, ibm_slow=0) == "ibm:ibm_small"
        assert await select_device(ibm_slow=7) == "ibm:ibm_slow"
        with pytest.raises(aqml.DeviceError, match=r"No enabled IBM device .* is online"):
            await select_device()
