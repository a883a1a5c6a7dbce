"""The shared queue for IBM work. It reserves in the ledger, and recovers open entries after a restart."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Coroutine, Iterable, Iterator
from typing import Any

import msgspec

from aqml_server.broker.ibm.dispatcher import Dispatcher
from aqml_server.broker.ibm.job_monitor import IbmJob, IbmJobMonitor
from aqml_server.broker.ibm.rate_limit import RateLimit
from aqml_server.broker.ibm.reservations import (
    ReservationRange,
    allocate_seconds,
    compute_reservation_range,
    should_wait_for_settlement,
    sum_ranges,
)
from aqml_server.broker.ibm.retry import generate_backoff_delays
from aqml_server.broker.ibm.sessions import SessionManager
from aqml_server.broker.ibm.submissions import DeviceRequest, PendingSubmission, QueuedPayload, ResultManifest
from aqml_server.broker.packing import JobPayload
from aqml_server.store.ledger import Capacity, LedgerEntry
from aqml_server.store.retry import run_database_call


class IbmQueue:
    def __init__(self, monitor: IbmJobMonitor) -> None:
        self._monitor, self._ledger, self._limits = monitor, monitor.ledger, monitor.limits
        # Makes reading the capacity and reserving from it atomic. No IBM call runs under it.
        self._reservation_lock = asyncio.Lock()
        self._dispatcher = Dispatcher(monitor, self._spawn_task)
        self.sessions = SessionManager(monitor, self._spawn_task, self._reservation_lock)
        self.faulty_qubits = monitor.faulty_qubits
        self.in_flight: dict[str, PendingSubmission] = {}  # by measurement key
        self._requests: set[DeviceRequest] = set()
        self._tasks: set[asyncio.Task[Any]] = set()

    @property
    def queued_payloads(self) -> list[QueuedPayload]:
        return self._dispatcher.queued

    @property
    def pending_job_count(self) -> int:
        return self._dispatcher.pending_job_count

    async def start(self) -> None:
        """Resume the jobs and sessions that an earlier run of the server left open."""
        entries = await run_database_call(self._ledger.list_unsettled)
        await run_database_call(
            self._ledger.release, [entry for entry in entries if entry.state == "reserved"]
        )
        submissions_by_tag: defaultdict[str, list[PendingSubmission]] = defaultdict(list)
        for entry in entries:
            if entry.state == "sent" and entry.kind == "session":
                self.sessions.recover_session(entry)
            elif entry.state == "sent":
                manifest = msgspec.json.decode(entry.manifest, type=ResultManifest)
                submissions_by_tag[entry.tag].append(self._register_submission(entry, manifest))
        for tag, submissions in submissions_by_tag.items():
            cap_seconds = sum(submission.entry.reserved for submission in submissions)
            self._dispatcher.resume_job(IbmJob(submissions, tag, cap_seconds, submissions[0].entry.ibm_id))
        submission_ages = await run_database_call(
            self._ledger.list_submission_ages, self._limits.window_seconds
        )
        self._spawn_task(self._dispatcher.run_forever(RateLimit(self._limits, submission_ages)))

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self.sessions.close_all()

    @contextlib.contextmanager
    def track_request(self, request: DeviceRequest) -> Iterator[None]:
        """On exit, withdraw the request's unsent work. Its IBM jobs continue, as they must over a restart."""
        self._requests.add(request)
        try:
            yield
        finally:
            self._requests.remove(request)
            request.is_withdrawn = True
            self._dispatcher.drop_withdrawn()
            self.sessions.start_idle_timer(request.account.job)

    def withdraw_job(self, job: str) -> None:
        """Withdraw an ended job's unsent work, and cancel its queued IBM jobs unless another job needs them."""
        self.sessions.remove_job(job)
        for request in self._requests:
            request.is_withdrawn |= request.account.job == job
        for submission in self.in_flight.values():
            submission.waiting_job_ids.discard(job)
        self._dispatcher.drop_withdrawn()

    def subscribe_to_in_flight(self, keys: Iterable[str], job: str) -> dict[str, PendingSubmission]:
        """Return the submissions that already cover some of `keys`, and record that `job` waits for them."""
        submissions = {key: self.in_flight[key] for key in keys if key in self.in_flight}
        for submission in submissions.values():
            submission.waiting_job_ids.add(job)
        return submissions

    async def reserve_and_enqueue(
        self, request: DeviceRequest, payloads: list[JobPayload]
    ) -> list[PendingSubmission] | None:
        """Reserve all of `payloads` or raise BudgetError. Return None if `wait_until_admissible` must run first."""
        # Shielded: cancelling the caller between the two steps would leak the reservation.
        return await asyncio.shield(self._spawn_task(self._reserve_and_enqueue(request, payloads)))

    async def wait_until_admissible(self, request: DeviceRequest, payloads: list[JobPayload]) -> None:
        """Open the request's session if it can have one, or else wait for open entries to release capacity."""
        ranges = await self._compute_ranges(request, payloads)
        if self.sessions.can_open_session(request):
            await asyncio.shield(self._spawn_task(self.sessions.open_session(request, ranges)))
            return
        delays = generate_backoff_delays(self._limits)
        while not request.is_withdrawn and should_wait_for_settlement(
            sum_ranges(ranges), await self._get_capacity(request)
        ):
            await asyncio.sleep(next(delays))

    async def _reserve_and_enqueue(
        self, request: DeviceRequest, payloads: list[JobPayload]
    ) -> list[PendingSubmission] | None:
        if self.sessions.can_open_session(request):
            return None
        ranges = await self._compute_ranges(request, payloads)
        session = self.sessions.acquire_session(request.account.job, ranges)
        async with self._reservation_lock:
            if session:
                reservations = [0] * len(ranges)
            elif should_wait_for_settlement(
                sum_ranges(ranges), capacity := await self._get_capacity(request)
            ):
                return None
            else:
                reservations = allocate_seconds(ranges, capacity.free_seconds)
            entries = [
                LedgerEntry(
                    **vars(request.account),
                    device=request.device.name,
                    estimate=payload.usage.qpu_seconds,
                    reserved=seconds,
                    circuits=payload.usage.circuits,
                    shots=payload.shots,
                )
                for payload, seconds in zip(payloads, reservations, strict=True)
            ]
            entries = await run_database_call(self._ledger.reserve, entries)
        items = []
        for entry, payload, reservation_range in zip(entries, payloads, ranges, strict=True):
            pubs = [pub.manifest for pub in payload.pubs]
            manifest = ResultManifest(request.device.calibration, pubs, session is not None)
            submission = self._register_submission(entry, manifest)
            items.append(QueuedPayload(submission, request, payload, reservation_range, session))
        self._dispatcher.enqueue(items)
        return [item.submission for item in items]

    async def _compute_ranges(
        self, request: DeviceRequest, payloads: list[JobPayload]
    ) -> list[ReservationRange]:
        billing_ratio, _ = await run_database_call(self._ledger.get_billing_ratios, request.device.name)
        return [
            compute_reservation_range(payload, billing_ratio, request.overrun_ratio) for payload in payloads
        ]

    async def _get_capacity(self, request: DeviceRequest) -> Capacity:
        overdue_ids = list(self._monitor.overdue_entry_ids)
        return await run_database_call(self._ledger.get_capacity, request.account, overdue_ids)

    def _register_submission(self, entry: LedgerEntry, manifest: ResultManifest) -> PendingSubmission:
        submission = PendingSubmission(entry, manifest, {entry.job})

        def unregister_submission(_result: object) -> None:
            for key in submission.keys:
                if self.in_flight.get(key) is submission:
                    del self.in_flight[key]

        # A withdrawn request can register late, and must not replace another request's submission.
        for key in submission.keys:
            self.in_flight.setdefault(key, submission)
        submission.result.add_done_callback(unregister_submission)
        return submission

    def _spawn_task[Result](self, coroutine: Coroutine[Any, Any, Result]) -> asyncio.Task[Result]:
        self._tasks.add(task := asyncio.create_task(coroutine))
        task.add_done_callback(self._tasks.discard)
        return task
