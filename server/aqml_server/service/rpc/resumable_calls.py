"""Work that briefly outlives its RPC, so that a retry with the same request id can attach to it."""

import asyncio
import contextlib
from collections.abc import Coroutine, Iterator
from typing import Any

from aqml.errors import JobCancelledError

# Three times the client's retry delay.
ABANDON_TIMEOUT_SECONDS = 1.5

type CallKey = tuple[str, str]  # the owner and the request id


class ResumableCall[Result]:
    def __init__(self) -> None:
        self.task: asyncio.Task[Result] | None = None
        self.cancel_if_abandoned = True
        self.caller_count = 0
        self.expiry: asyncio.TimerHandle | None = None

    @property
    def is_running(self) -> bool:
        return self.task is not None and not self.task.done()

    def start(self, work: Coroutine[Any, Any, Result]) -> None:
        # Eager, so that the work's `finally` blocks run however soon it is cancelled.
        self.task = asyncio.create_task(work, eager_start=True)
        # Marks an error as retrieved, as no caller may be left to do so.
        self.task.add_done_callback(lambda task: task.cancelled() or task.exception())

    async def wait_for_result(self) -> Result:
        assert self.task
        await asyncio.wait([self.task])
        if self.task.cancelled():
            raise JobCancelledError("The call was cancelled.")
        return self.task.result()


class ResumableCalls[Result]:
    def __init__(self) -> None:
        self._calls: dict[CallKey, ResumableCall[Result]] = {}

    def count_running(self, owner: str) -> int:
        return sum(key[0] == owner and call.is_running for key, call in self._calls.items())

    @contextlib.contextmanager
    def attach(self, key: CallKey) -> Iterator[ResumableCall[Result]]:
        """Yield the call with this key, or a new one that has no task. It is not abandoned within the block."""
        call = self._calls.setdefault(key, ResumableCall())
        call.caller_count += 1
        if call.expiry:
            call.expiry.cancel()
        try:
            yield call
        finally:
            call.caller_count -= 1
            if not call.caller_count:
                (self._schedule_expiry if call.is_running else self._expire)(key, call)

    async def cancel(self, key: CallKey) -> None:
        if (call := self._calls.get(key)) and call.task:
            del self._calls[key]
            call.task.cancel()
            await asyncio.wait([call.task])

    def _schedule_expiry(self, key: CallKey, call: ResumableCall[Result]) -> None:
        call.expiry = asyncio.get_running_loop().call_later(ABANDON_TIMEOUT_SECONDS, self._expire, key, call)

    def _expire(self, key: CallKey, call: ResumableCall[Result]) -> None:
        if call.is_running and not call.cancel_if_abandoned:
            self._schedule_expiry(key, call)
            return
        if self._calls.get(key) is call:
            del self._calls[key]
        if call.task:
            call.task.cancel()
