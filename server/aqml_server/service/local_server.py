"""Assembles a local service. A user's services share one database, but each runs only its own jobs."""

import asyncio
import os
import secrets
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock

from aqml._utils.directories import get_state_directory
from aqml.errors import JobCancelledError
from aqml_server.broker.broker import Broker
from aqml_server.broker.devices.registry import FREE_DEVICES, Registry
from aqml_server.service.context import ServiceContext
from aqml_server.service.endpoint import Endpoint
from aqml_server.service.jobs.run import JobRun
from aqml_server.service.processes import messages
from aqml_server.service.processes.driver_launch import LaunchedDriver
from aqml_server.service.processes.driver_process import DriverProcess
from aqml_server.socket_paths import get_socket_parent_directory
from aqml_server.store.database import Database, build_sqlite_url
from aqml_server.store.jobs import JobRow
from aqml_server.store.ledger import Allowances, Ledger
from aqml_server.store.measurements import MeasurementStore
from aqml_server.store.users import User

MAX_RETAINED_JOBS = 20
_LOCAL_USER = User("local")


async def serve(
    token: str,
    launch_driver: Callable[[], LaunchedDriver],
    first_driver: LaunchedDriver,
    wait_for_parent: Callable[[], object],
) -> None:
    async def authenticate(secret: str) -> User | None:
        return _LOCAL_USER if secrets.compare_digest(secret.encode(), token.encode()) else None

    directory = get_state_directory()
    database = Database(build_sqlite_url(directory))
    broker = Broker(Registry(FREE_DEVICES), Ledger(database, Allowances()), MeasurementStore(database))
    context = ServiceContext(database, directory, lambda: DriverProcess(launch_driver()), broker)
    context.queue.standby_driver = DriverProcess(first_driver)
    context.queue.resize(1)  # one job at a time, as each uses every core
    with ExitStack() as stack:
        # Liveness locks are taken and probed only under start.lock, so a probe cannot delete a new one.
        with filelock.FileLock(directory / "start.lock"):
            is_other_service_running = stack.enter_context(_hold_liveness_lock(directory))
            database.migrate()
            # Another service's client may not have fetched its results yet.
            if not is_other_service_running():
                await _cancel_jobs(context, context.jobs.list_unfinished_jobs())
                context.remove_orphans()
                broker.measurements.remove_expired()
                context.delete_oldest_jobs(MAX_RETAINED_JOBS)
        endpoint = Endpoint(authenticate, context)
        address = stack.enter_context(_bind_private_address(endpoint))
        await endpoint.start()
        print(address, flush=True)
        await asyncio.to_thread(wait_for_parent)
        await context.queue.close()
        await _cancel_jobs(context, [run.row for run in context.queue.runs.values()])
        await endpoint.stop(grace=0.2)  # with 0, gRPC sends a GOAWAY with an error code, which clients log
    database.close()
    os._exit(0)  # the parent is waiting, and a device's thread cannot be interrupted


async def _cancel_jobs(context: ServiceContext, jobs: list[JobRow]) -> None:
    for row in jobs:
        if not row.status.ended:
            run = JobRun(row, context.jobs, context.directories[row.id], context.broker)
            await run.cancel()
            await run.end(messages.Ended(JobCancelledError.__name__))


@contextmanager
def _bind_private_address(endpoint: Endpoint) -> Iterator[str]:
    """Yield a Unix socket in a directory of mode 0700. Windows has a loopback port, which only the token protects."""
    if sys.platform == "win32":
        yield f"127.0.0.1:{endpoint.server.add_insecure_port('127.0.0.1:0')}"
        return
    socket_parent = get_socket_parent_directory(len("/aqml-12345678/socket"))
    with tempfile.TemporaryDirectory(prefix="aqml-", dir=socket_parent) as directory:
        endpoint.server.add_insecure_port(address := f"unix:{directory}/socket")
        yield address


@contextmanager
def _hold_liveness_lock(directory: Path) -> Iterator[Callable[[], bool]]:
    """Hold this service's liveness lock. Yield a function that returns whether another service holds its own."""
    lock_path = directory / f"service-{os.getpid()}-{secrets.token_hex(4)}.lock"

    def is_held(path: Path) -> bool:
        try:
            with filelock.FileLock(path, timeout=0):
                pass
        except filelock.Timeout:
            return True
        remove_lock_file(path)
        return False

    def remove_lock_file(path: Path) -> None:
        with suppress(OSError):  # Windows cannot delete it while another service has it open
            path.unlink()

    try:
        with filelock.FileLock(lock_path):
            yield lambda: any(is_held(path) for path in directory.glob("service-*.lock") if path != lock_path)
    finally:
        remove_lock_file(lock_path)
