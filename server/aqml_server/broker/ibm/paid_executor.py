"""Runs one request's circuits on a paid device, so that each distinct circuit is paid for once."""

import asyncio
import weakref
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterable
from typing import Any

from aqml.errors import BudgetError, DeviceError, JobCancelledError
from aqml_server.broker.ibm.queue import IbmQueue
from aqml_server.broker.ibm.submissions import DeviceRequest, PendingSubmission
from aqml_server.broker.ibm.types import NotRunError, OverrunError
from aqml_server.broker.packing import JobPayload, sum_usage
from aqml_server.broker.tiling.faults import MAX_ATTEMPTS, TileCheckError
from aqml_server.store.ledger import Account
from aqml_server.store.measurements import ShotResult

# Takes the keys of circuits in flight. Returns the cached results, and job payloads for the other circuits.
type Planner = Callable[[Iterable[str]], Awaitable[tuple[dict[str, ShotResult], list[JobPayload]]]]


class PaidExecutor:
    def __init__(self, queue: IbmQueue, circuit_counts: Counter[str]) -> None:
        self._queue, self._circuit_counts = queue, circuit_counts
        self._user_locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    async def run(
        self, keys: Collection[str], plan: Planner, device: Any, round_count: int, account: Account
    ) -> dict[str, ShotResult]:
        """Cancelling this call withdraws its unsent work."""
        request = DeviceRequest(account, device, round_count)
        failures: list[DeviceError] = []
        with self._queue.track_request(request):
            while len(failures) < MAX_ATTEMPTS:
                try:
                    if (results := await self._run_attempt(request, keys, plan, failures)) is not None:
                        if not (missing_count := sum(key not in results for key in keys)):
                            return results
                        failures.append(TileCheckError.from_count(missing_count, device.name))
                except (NotRunError, OverrunError) as error:
                    failures.append(error)
                    self._queue.sessions.close_session(account.job)
                    if isinstance(error, OverrunError):
                        request.overrun_ratio = max(request.overrun_ratio, error.min_ratio)
                except BudgetError as error:
                    if failures:
                        raise BudgetError(f"{failures[-1]} A retry does not fit: {error}") from None
                    raise
        raise DeviceError(f"{failures[-1]} This was the last of {MAX_ATTEMPTS} attempts.")

    async def _run_attempt(
        self, request: DeviceRequest, keys: Collection[str], plan: Planner, failures: list[DeviceError]
    ) -> dict[str, ShotResult] | None:
        """Return None if the request must be planned again, with no failure of its own.

        The results lack the keys of any tile that failed its check.
        """
        # One request per user at a time, so that two with the same circuit pay for it once.
        async with self._user_locks.setdefault(request.account.owner, asyncio.Lock()):
            if request.is_withdrawn:
                raise JobCancelledError("The job ended before its circuits were run.")
            shared = self._queue.subscribe_to_in_flight(keys, request.account.job)
            results, payloads = await plan(shared)
            seconds = sum_usage(payloads).qpu_seconds
            request.first_seconds = request.first_seconds or seconds
            if failures and isinstance(failures[-1], TileCheckError):
                failures[-1].check_retry_cost(seconds, request.first_seconds)
            owned = await self._queue.reserve_and_enqueue(request, payloads) if payloads else []
        if owned is None:
            await self._queue.wait_until_admissible(request, payloads)
            return None
        new_results = await self._collect_results(owned, set(shared.values()))
        return None if new_results is None else results | new_results

    async def _collect_results(
        self, owned: list[PendingSubmission], shared: set[PendingSubmission]
    ) -> dict[str, ShotResult] | None:
        """Raise a retryable error only after every submission has ended, so that one retry covers them all."""
        results: dict[str, ShotResult] = {}
        retryable_error: DeviceError | None = None
        is_complete = True
        for submission in (*owned, *shared):
            try:
                results |= await asyncio.shield(submission.result)
            except (NotRunError, OverrunError) as error:
                retryable_error = retryable_error if isinstance(retryable_error, OverrunError) else error
            except BudgetError, JobCancelledError:
                if submission not in shared:
                    raise
                is_complete = False  # the job that was to pay for it has ended, or is out of budget
            else:
                if submission not in shared:
                    self._circuit_counts[submission.entry.device] += submission.entry.circuits
        if retryable_error:
            raise retryable_error
        return results if is_complete else None
