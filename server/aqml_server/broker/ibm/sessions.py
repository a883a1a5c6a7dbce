"""Sessions, for iterative work. IBM bills their wall time, so each reserves its whole lifetime."""

import asyncio
import contextlib
import math
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from typing import Any

from aqml.errors import BudgetError
from aqml_server.broker.ibm.job_monitor import IbmJobMonitor
from aqml_server.broker.ibm.reservations import ReservationRange, sum_ranges
from aqml_server.broker.ibm.retry import poll_billed_usage, run_in_thread
from aqml_server.broker.ibm.submissions import DeviceRequest
from aqml_server.broker.ibm.types import BilledUsage, IbmError
from aqml_server.store.ledger import LedgerEntry
from aqml_server.store.retry import run_database_call

_SECONDS_BETWEEN_ROUNDS = 2
_SHUTDOWN_TIMEOUT_SECONDS = 5


@dataclass
class _OpenSession:
    entry: LedgerEntry
    handle: Any
    max_job_seconds: int
    idle_timer: asyncio.TimerHandle | None = None

    def cancel_idle_timer(self) -> None:
        if self.idle_timer:
            self.idle_timer.cancel()


class SessionManager:
    def __init__(
        self,
        monitor: IbmJobMonitor,
        spawn_task: Callable[[Coroutine[Any, Any, None]], object],
        reservation_lock: asyncio.Lock,
    ) -> None:
        self._spawn_task, self._reservation_lock = spawn_task, reservation_lock
        self._account, self._ledger, self._limits = monitor.account, monitor.ledger, monitor.limits
        self._open_sessions: dict[str, _OpenSession] = {}  # by job id
        self._attempted_job_ids: set[str] = set()
        self.session_count = 0  # includes sessions that are opening or closing

    def can_open_session(self, request: DeviceRequest) -> bool:
        """A job gets one attempt to open a session."""
        return (
            request.round_count > 1
            and self.session_count < self._limits.max_sessions
            and request.account.job not in self._attempted_job_ids
        )

    async def open_session(self, request: DeviceRequest, ranges: Sequence[ReservationRange]) -> None:
        """If the plan, the ledger or IBM refuses the session, the job continues in job mode."""
        if request.is_withdrawn or not self.can_open_session(request):
            return
        job = request.account.job
        self._attempted_job_ids.add(job)
        self.session_count += 1
        try:
            with contextlib.suppress(BudgetError, IbmError):
                if await run_in_thread(self._account.supports_sessions):
                    self._open_sessions[job] = await self._create_session(request, ranges)
        finally:
            self.session_count -= job not in self._open_sessions
        if request.is_withdrawn:
            self.close_session(job)

    def acquire_session(self, job: str, ranges: Sequence[ReservationRange]) -> Any:
        """Return the job's session, or None for job mode. One whose reservation is too small is closed."""
        if (session := self._open_sessions.get(job)) is None:
            return None
        session.cancel_idle_timer()
        if max(max_seconds for _, max_seconds in ranges) <= session.max_job_seconds:
            return session.handle
        self.close_session(job)
        return None

    def start_idle_timer(self, job: str) -> None:
        if session := self._open_sessions.get(job):
            session.cancel_idle_timer()
            session.idle_timer = asyncio.get_running_loop().call_later(
                self._limits.idle_session_seconds, self.close_session, job
            )

    def close_session(self, job: str) -> None:
        if session := self._open_sessions.pop(job, None):
            session.cancel_idle_timer()
            self._spawn_task(self._close_and_settle(session.entry))

    def remove_job(self, job: str) -> None:
        self._attempted_job_ids.discard(job)
        self.close_session(job)

    def recover_session(self, entry: LedgerEntry) -> None:
        self.session_count += 1
        self._spawn_task(self._close_and_settle(entry))

    async def close_all(self) -> None:
        """Close the open sessions at shutdown. The next start settles them."""
        ibm_ids = [session.entry.ibm_id for session in self._open_sessions.values()]
        calls = [run_in_thread(self._account.close_session, ibm_id) for ibm_id in ibm_ids]
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*calls, return_exceptions=True), _SHUTDOWN_TIMEOUT_SECONDS)

    async def _create_session(
        self, request: DeviceRequest, ranges: Sequence[ReservationRange]
    ) -> _OpenSession:
        round_seconds = max(
            sum_ranges(ranges).min_seconds + _SECONDS_BETWEEN_ROUNDS,
            self._limits.window_seconds / self._limits.max_submissions,
        )
        lifetime_seconds = math.ceil(request.round_count * round_seconds)
        # IBM lets a running job finish after the session's lifetime, and bills it. Later rounds can be larger.
        max_job_seconds = 2 * max(max_seconds for _, max_seconds in ranges)
        seconds = lifetime_seconds + max_job_seconds
        entry = LedgerEntry(
            **vars(request.account),
            device=request.device.name,
            estimate=seconds,
            reserved=seconds,
            kind="session",
        )
        async with self._reservation_lock:
            [entry] = await run_database_call(self._ledger.reserve, [entry])
        try:
            await run_database_call(self._ledger.mark_sent, entry, tag := f"session-{entry.id}")
            handle = await run_in_thread(self._account.open_session, request.device, lifetime_seconds)
        except BudgetError, IbmError:
            # Billing starts with the first job, so a session whose id never arrived costs nothing.
            await run_database_call(self._ledger.release, [entry])
            raise
        await run_database_call(self._ledger.set_ibm_id, tag, handle.session_id)
        return _OpenSession(entry.__replace__(ibm_id=handle.session_id), handle, max_job_seconds)

    async def _close_and_settle(self, entry: LedgerEntry) -> None:
        usage = BilledUsage(0.0, None)
        if entry.ibm_id:
            usage = await poll_billed_usage(self._limits, self._account.close_session, entry.ibm_id)
        await run_database_call(self._ledger.settle, [entry], *usage)
        self.session_count -= 1
