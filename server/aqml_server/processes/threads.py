"""One thread pool for each kind of blocking call, so that a backlog of one kind delays no other.

The pools that use the database have 12 threads in all, within SQLAlchemy's default of 15 connections.
"""

import asyncio
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any


class FairThreadPool:
    """One user's calls occupy at most half of the threads, and the rest of them wait outside the pool's queue."""

    def __init__(self, name: str, thread_count: int) -> None:
        self._executor = ThreadPoolExecutor(thread_count, f"aqml-{name}")
        self._threads_per_user = thread_count // 2
        self._semaphores: weakref.WeakValueDictionary[str, asyncio.Semaphore] = weakref.WeakValueDictionary()

    async def run[Result](self, user: str, function: Callable[..., Result], *arguments: Any) -> Result:
        async with self._semaphores.setdefault(user, asyncio.Semaphore(self._threads_per_user)):
            return await asyncio.get_running_loop().run_in_executor(self._executor, function, *arguments)


# Token lookups and job status. These only read, so they never wait for a database lock.
STATUS_THREADS = FairThreadPool("status", 4)
# The measurement cache, budget statements and device profiles.
DEVICE_THREADS = FairThreadPool("device", 2)
# Uploads, downloads and directory removal.
FILE_THREADS = FairThreadPool("file", 4)
# Job progress and the ledger.
DATABASE_WRITE_THREADS = ThreadPoolExecutor(6, "aqml-database")
