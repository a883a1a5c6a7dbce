"""Runs work whose size a user chooses in worker processes, each under a memory lease."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from aqml.errors import LimitError
from aqml_server.broker.memory import MemoryLease, MemoryLeases
from aqml_server.processes.worker import Callbacks, WorkerProcess
from aqml_server.processes.worker_start import preload_modules

INITIAL_LEASE_BYTES = 256 << 20
# One thread faults in about 2 GB a second, so a worker overshoots its lease by about 100 MB at most.
_MEMORY_POLL_SECONDS = 0.05
# Idle workers keep their loaded devices and transpiled circuits. One above the byte limit is closed.
_MAX_IDLE_WORKERS = 4
_MAX_IDLE_WORKER_BYTES = 200 << 20


@dataclass
class WorkerTask[Result]:
    owner: str
    queue: str  # an owner's tasks in one queue do not wait for those in another
    function: Callable[..., Result]
    arguments: tuple[Any, ...] = ()
    imports: tuple[str, ...] = ()  # modules that `function` imports lazily, for the fork server to preload
    callbacks: Callbacks = field(default_factory=dict)
    lease_bytes: int = INITIAL_LEASE_BYTES  # doubled whenever the worker exceeds it
    peak_bytes: int = 0  # set by the pool


class _LeaseUnavailableError(Exception):
    """The task needs a larger lease than is free now."""


class WorkerPool:
    def __init__(self, leases: MemoryLeases) -> None:
        self.leases = leases
        self._idle_workers: list[WorkerProcess] = []  # the most recently used last

    def preload(self, *imports: str) -> None:
        preload_modules(imports)

    async def run[Result](self, task: WorkerTask[Result]) -> Result:
        """Cancelling this kills the worker. The task must be idempotent, as it may be restarted."""
        while True:
            async with self.leases.acquire(task.owner, task.queue, task.lease_bytes) as lease:
                worker = self._take_worker(frozenset((task.function.__module__, *task.imports)))
                try:
                    return await self._run_within_lease(task, worker, lease)
                except _LeaseUnavailableError:
                    continue
                finally:
                    self._release_worker(worker)

    async def _run_within_lease[Result](
        self, task: WorkerTask[Result], worker: WorkerProcess, lease: MemoryLease
    ) -> Result:
        initial_bytes = worker.measure_memory()
        call = asyncio.create_task(worker.call(task.function, task.arguments, task.callbacks))
        try:
            while not (await asyncio.wait([call], timeout=_MEMORY_POLL_SECONDS))[0]:
                task.peak_bytes = max(task.peak_bytes, worker.measure_memory() - initial_bytes)
                if task.peak_bytes > lease.size:
                    self._extend_lease(task, lease)
            return call.result()
        finally:
            if call.cancel():
                worker.kill()
                await asyncio.wait([call])  # it must unregister the socket before that is closed

    def _extend_lease(self, task: WorkerTask[Any], lease: MemoryLease) -> None:
        limit = self.leases.user_limit
        if task.peak_bytes > limit:
            raise LimitError(
                f"This request needs more than {limit >> 20:,} MiB of memory, which is this server's limit "
                "for one user. Use fewer rows, columns, qubits or shots."
            )
        task.lease_bytes = min(limit, max(2 * lease.size, task.peak_bytes))
        if not self.leases.try_resize(lease, task.lease_bytes):
            raise _LeaseUnavailableError

    def _take_worker(self, imports: frozenset[str]) -> WorkerProcess:
        for worker in self._idle_workers[::-1]:
            if imports <= worker.imports and worker.is_alive:
                self._idle_workers.remove(worker)
                return worker
        return WorkerProcess(imports)

    def _release_worker(self, worker: WorkerProcess) -> None:
        if not worker.is_idle or worker.measure_memory() > _MAX_IDLE_WORKER_BYTES:
            worker.close()
            return
        self._idle_workers.append(worker)
        if len(self._idle_workers) > _MAX_IDLE_WORKERS:
            self._idle_workers.pop(0).close()
