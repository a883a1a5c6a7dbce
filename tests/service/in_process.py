"""A service with real servicers, store and broker in the test's own process. It runs no search."""

import asyncio
import contextlib
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import aqml
from aqml_server.broker.devices.registry import FREE_DEVICES
from aqml_server.service import endpoint
from aqml_server.service.brokers import create_broker
from aqml_server.service.config import ServerConfig
from aqml_server.service.context import ServiceContext
from aqml_server.service.jobs.cpu_allocation import DRIVER_BYTES
from aqml_server.service.rpc.admin_servicer import AdminServicer
from aqml_server.store.database import Database, build_sqlite_url
from aqml_server.store.jobs import JobRow
from aqml_server.store.users import User, UserStore
from tests.servers import find_free_port


class IdleDriver:
    """A driver that never reports, so that dozens of jobs can hold slots without 300 MB each."""

    is_alive = True

    def send(self, message):
        pass

    async def receive(self):
        await asyncio.Event().wait()

    async def close(self):
        return 0


class InProcessService:
    """Its event loop runs on a thread. A token is its user's name. `settings` are those of ServerConfig."""

    def __init__(self, directory, address=None, devices=FREE_DEVICES, **settings):
        self.address, self.is_database_stalled = address or f"127.0.0.1:{find_free_port()}", False
        self.database = Database(build_sqlite_url(directory))
        self.database.migrate()
        self.users = UserStore(self.database)
        for name in {"ada", "bob"} - self.users.list_users().keys():
            self.users.add(User(name))
        broker = create_broker(
            ServerConfig(self.address, directory, devices=devices, **settings), self.database
        )
        broker.driver_memory_bytes = 100 * DRIVER_BYTES
        self.context = ServiceContext(self.database, directory, IdleDriver, broker)
        self._started = threading.Event()

    async def _authenticate(self, token):
        while self.is_database_stalled:
            await asyncio.sleep(0.01)
        return User(token, is_admin=token == "admin")

    async def serve(self):
        self._loop, self._stopping = asyncio.get_running_loop(), asyncio.Event()
        queue, broker = self.context.queue, self.context.broker
        await self.context.start()
        server = endpoint.Endpoint(self._authenticate, self.context, AdminServicer(self.users, queue, broker))
        server.server.add_insecure_port(self.address)
        await server.start()
        self._started.set()
        await self._stopping.wait()
        await self.context.stop()
        await server.stop(0)

    def call_on_loop(self, function, *arguments):
        async def call():
            return function(*arguments)

        return asyncio.run_coroutine_threadsafe(call(), self._loop).result()

    def create_client(self, user):
        return aqml.Client(self.address, user)

    def add_job(self, owner, job_id, **fields):
        row = self.context.jobs.add(JobRow(job_id, owner, job_id, "", "{}", time.time(), **fields))
        self.call_on_loop(self.context.queue.add, row)

    def count_leases(self):
        """Return the number of jobs with CPUs, and the number of CPUs, by owner."""
        runs = self.call_on_loop(lambda: [run for run in self.context.queue.searches.values() if run.lease])
        cpu_counts = sum((Counter({run.row.owner: run.lease}) for run in runs), Counter())
        return Counter(run.row.owner for run in runs), cpu_counts

    @contextlib.contextmanager
    def run(self):
        with contextlib.closing(self.database), ThreadPoolExecutor(1) as pool:
            serving = pool.submit(asyncio.run, self.serve())
            assert self._started.wait(60), serving.result(0)
            try:
                yield self
            finally:
                self._loop.call_soon_threadsafe(self._stopping.set)
