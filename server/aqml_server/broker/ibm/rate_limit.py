"""Limits the rate of job submissions to IBM."""

import asyncio
from collections.abc import Iterable

from aqml_server.broker.ibm.types import IbmLimits


class RateLimit:
    """A sliding window. A slot is held until one window after the response, so IBM never counts too many."""

    def __init__(self, limits: IbmLimits, submission_ages: Iterable[float]) -> None:
        ages = sorted(submission_ages)[: limits.max_submissions]
        self._window_seconds = limits.window_seconds
        self._slots = asyncio.Semaphore(limits.max_submissions - len(ages))
        for age in ages:
            self.schedule_release(age)

    async def wait_for_slot(self) -> None:
        async with self._slots:
            pass

    async def acquire_slot(self) -> None:
        await self._slots.acquire()

    def schedule_release(self, elapsed_seconds: float = 0.0) -> None:
        asyncio.get_running_loop().call_later(self._window_seconds - elapsed_seconds, self._slots.release)
