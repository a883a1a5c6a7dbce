"""Worker processes stay within their memory leases, can be killed, and are scheduled fairly."""

import asyncio
import contextlib
import os

import psutil
import pytest

import aqml
from aqml_server.broker.memory import MemoryLeases
from aqml_server.broker.worker_pool import WorkerPool, WorkerTask
from aqml_server.processes.worker import WorkerDiedError
from tests import support
from tests.broker.helpers import wait_until_async

MIB = 1 << 20
IMPORTS = "import os, time; from aqml_server.processes.worker_main import call_server"


def create_pool(capacity_mib=400):
    return WorkerPool(MemoryLeases(capacity_mib * MIB, cpu_count=2))


def create_task(code, owner="ada", lease_mib=20, **callbacks):
    arguments = f"{IMPORTS}\n{code}", {}
    return WorkerTask(owner, "simulation", exec, arguments, callbacks=callbacks, lease_bytes=lease_mib * MIB)


async def start_infinite_task(pool):
    process_ids = asyncio.Queue()
    task = create_task("call_server('report', os.getpid())\nwhile True: pass", report=process_ids.put)
    running_task = asyncio.create_task(pool.run(task))
    return running_task, psutil.Process(await process_ids.get())


async def test_a_worker_is_reused_and_reports_errors():
    pool = create_pool()
    task = WorkerTask("ada", "planning", eval, ("__import__('os').getpid()",))
    process_id = await pool.run(task)
    with pytest.raises(aqml.DataError, match="bad column"):
        await pool.run(create_task("import aqml; raise aqml.DataError('bad column')"))
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        await pool.run(create_task("1 / 0"))
    assert await pool.run(task) == process_id != os.getpid()


async def test_a_task_over_the_user_limit_is_killed():
    pool = create_pool()
    with pytest.raises(aqml.LimitError, match="more than 300 MiB of memory"):
        await pool.run(create_task("data = b'x' * (350 << 20); time.sleep(600)"))
    assert pool.leases.count_leased_bytes() == 0


async def test_a_task_whose_lease_cannot_grow_restarts_when_memory_is_free():
    pool = create_pool()

    async def has_large_lease():
        return pool.leases.count_leased_bytes("ada") > 150 * MIB

    code = "data = b'x' * (200 << 20)\nwhile not call_server('has_large_lease'): time.sleep(0.01)"
    async with pool.leases.acquire("bob", "simulation", 300 * MIB):
        running_task = asyncio.create_task(pool.run(create_task(code, has_large_lease=has_large_lease)))
        await wait_until_async(lambda: pool.leases.waiting)
        assert pool.leases.count_leased_bytes("ada") == 0
    await running_task


async def test_cancellation_kills_the_worker():
    pool = create_pool()
    running_task, process = await start_infinite_task(pool)
    running_task.cancel()
    await asyncio.wait([running_task])
    assert not support.wait_for_exit([process])
    assert not pool.leases.active


async def test_a_killed_worker_and_fork_server_fail_only_their_task():
    pool = create_pool()
    running_task, process = await start_infinite_task(pool)
    (fork_server := process.parent()).kill()
    process.kill()
    with pytest.raises(WorkerDiedError):
        await running_task
    assert not support.wait_for_exit([fork_server])
    assert await pool.run(WorkerTask("ada", "planning", sum, ([1, 2],))) == 3


async def test_a_users_backlog_delays_neither_other_users_nor_other_queues():
    leases = MemoryLeases(1000, cpu_count=2)

    async def hold_lease(owner, queue):
        async with leases.acquire(owner, queue, 100):
            await asyncio.Event().wait()

    requests = [("ada", "simulation")] * 6 + [("bob", "simulation"), ("ada", "validation")]
    holders = [asyncio.create_task(hold_lease(*request)) for request in requests]
    await asyncio.sleep(0)
    assert [(lease.owner, lease.queue) for lease in leases.active] == requests[:2] + requests[-2:]
    for holder in holders:
        holder.cancel()
    await asyncio.wait(holders)
    assert (leases.active, leases.waiting) == ([], [])


async def test_scarce_memory_is_granted_round_robin_by_user():
    leases, grants = MemoryLeases(150, cpu_count=8), []

    async def use_lease(owner):
        async with leases.acquire(owner, "validation", 100):
            grants.append(owner)
            await asyncio.sleep(0)

    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(leases.acquire("eve", "validation", 100))
        users = asyncio.gather(*map(use_lease, ["ada"] * 3 + ["bob"] * 2))
        await asyncio.sleep(0)
    await users
    assert grants == ["ada", "bob", "ada", "bob", "ada"]
