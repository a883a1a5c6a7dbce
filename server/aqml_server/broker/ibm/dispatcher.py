"""Merges reserved work into IBM jobs, and submits them round-robin by user within IBM's limits."""

import asyncio
import itertools
import logging
import math
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine
from typing import Any

import msgspec

from aqml.errors import AqmlError, BudgetError, DeviceError, JobCancelledError
from aqml_server.broker.ibm.job_monitor import IbmJob, IbmJobMonitor
from aqml_server.broker.ibm.rate_limit import RateLimit
from aqml_server.broker.ibm.reservations import ReservationRange, should_wait_for_settlement
from aqml_server.broker.ibm.retry import generate_backoff_delays, retry_transient_errors, run_in_thread
from aqml_server.broker.ibm.submissions import QueuedPayload
from aqml_server.broker.ibm.types import IbmError, NotRunError
from aqml_server.broker.packing import MAX_JOB_SECONDS
from aqml_server.store.ledger import Capacity
from aqml_server.store.retry import run_database_call

_log = logging.getLogger("aqml")
_MAX_REJECTIONS = 30
_WITHDRAWN_MESSAGE = "The job ended before this work was submitted."


class Dispatcher:
    def __init__(
        self, monitor: IbmJobMonitor, spawn_task: Callable[[Coroutine[Any, Any, None]], object]
    ) -> None:
        self._monitor, self._spawn_task = monitor, spawn_task
        self._account, self._ledger, self._limits = monitor.account, monitor.ledger, monitor.limits
        self.queued: list[QueuedPayload] = []
        self.pending_job_count = 0  # being submitted, or queued or running at IBM
        self._last_dispatch_indices: dict[str, int] = {}  # by owner
        self._dispatch_counter = itertools.count(1)
        self._changed = asyncio.Event()
        self._backoff_delays = generate_backoff_delays(self._limits)
        self._resume_time = 0.0

    def enqueue(self, items: list[QueuedPayload]) -> None:
        self.queued += items
        self.drop_withdrawn()
        self._changed.set()

    def drop_withdrawn(self) -> None:
        if withdrawn := [item for item in self.queued if item.request.is_withdrawn]:
            self._reject_batch(withdrawn, JobCancelledError(_WITHDRAWN_MESSAGE))

    def resume_job(self, job: IbmJob) -> None:
        """Monitor a job that was submitted before a restart."""
        self.pending_job_count += 1
        self._spawn_task(self._monitor_job(job))

    async def run_forever(self, rate_limit: RateLimit) -> None:
        while True:
            await rate_limit.wait_for_slot()
            if not self.queued or self.pending_job_count >= self._limits.max_pending_jobs:
                self._changed.clear()
                await self._changed.wait()
            elif (delay := self._resume_time - time.monotonic()) > 0:
                await asyncio.sleep(delay)
            else:
                await self._dispatch_batch(rate_limit)

    async def _dispatch_batch(self, rate_limit: RateLimit) -> None:
        batch = self._sort_round_robin()[:1]
        try:
            [first] = batch
            capacity = await self._get_instance_capacity(first.entry.device)
            if first not in self.queued:  # withdrawn during that request
                return
            min_seconds = min(first.reservation_range.min_seconds, int(first.entry.reserved))
            if should_wait_for_settlement(ReservationRange(min_seconds, int(first.entry.reserved)), capacity):
                self._back_off()
                return
            if min_seconds > capacity.free_seconds:
                raise BudgetError(
                    f"This needs {min_seconds:,} QPU s with its margin, but the usage limit of the lab's "
                    f"IBM instance has {max(0, capacity.free_seconds):,.0f} left."
                )
            max_seconds = int(min(MAX_JOB_SECONDS, math.inf if first.session else capacity.free_seconds))
            batch, tag = self._take_batch(first, max_seconds), f"aqml-{secrets.token_hex(12)}"
            if batch := [item for item in batch if await self._mark_sent(item, tag)]:
                cap_seconds = min(max_seconds, sum(item.cap_seconds for item in batch))
                job = IbmJob([item.submission for item in batch], tag, cap_seconds)
                await rate_limit.acquire_slot()
                self.pending_job_count += 1
                self._spawn_task(self._submit_and_monitor(job, batch, rate_limit))
        except Exception as error:
            self._reject_batch(batch, _convert_to_aqml_error(error))

    def _sort_round_robin(self) -> list[QueuedPayload]:
        """Order by index within each user's queue, and then by the user who was served least recently."""
        user_indices: defaultdict[str, itertools.count[int]] = defaultdict(itertools.count)
        return sorted(
            self.queued,
            key=lambda item: (
                next(user_indices[item.entry.owner]),
                self._last_dispatch_indices.get(item.entry.owner, 0),
            ),
        )

    def _take_batch(self, first: QueuedPayload, max_seconds: int) -> list[QueuedPayload]:
        batch, load, cap_seconds = [first], first.payload.load, first.cap_seconds
        for item in self._sort_round_robin():
            if (
                item is not first
                and item.merge_key == first.merge_key
                and load + item.payload.load <= 1
                and cap_seconds + item.cap_seconds <= max_seconds
                and not first.session  # a session reserves for one payload at a time
            ):
                batch.append(item)
                load, cap_seconds = load + item.payload.load, cap_seconds + item.cap_seconds
        for item in batch:
            self.queued.remove(item)
            self._last_dispatch_indices[item.entry.owner] = next(self._dispatch_counter)
        # A restart reads the entries back in this order.
        return sorted(batch, key=lambda item: item.entry.id)

    async def _get_instance_capacity(self, device: str) -> Capacity:
        """IBM accepts jobs past the instance's usage limit, and leaves them queued."""
        # Read first, so that a job that is billed between the two reads counts twice, not zero times.
        sent_entries = [
            entry for entry in await run_database_call(self._ledger.list_unsettled) if entry.state == "sent"
        ]
        quota = await retry_transient_errors(self._account.get_remaining_quota)
        if quota.is_exhausted:
            raise BudgetError("The lab's IBM instance has reached its usage limit.")
        _, units_per_second = await run_database_call(self._ledger.get_billing_ratios, device)
        seconds = math.inf if quota.seconds is None else quota.seconds
        if quota.resource_units is not None and (units_per_second or quota.resource_units <= 0):
            seconds = min(seconds, quota.resource_units / (units_per_second or 1))
        # IBM may already count an open job, so work is refused only after such jobs have been settled.
        overdue_ids = self._monitor.overdue_entry_ids
        long_lived = [entry for entry in sent_entries if entry.kind == "session" or entry.id in overdue_ids]
        return Capacity(
            seconds - sum(entry.reserved for entry in sent_entries),
            seconds - sum(entry.reserved for entry in long_lived),
        )

    async def _mark_sent(self, item: QueuedPayload, tag: str) -> bool:
        manifest = msgspec.json.encode(item.submission.manifest).decode()
        try:
            await run_database_call(self._ledger.mark_sent, item.entry, tag, manifest)
        except BudgetError as error:
            self._reject_batch([item], error)
            return False
        return True

    async def _submit_and_monitor(
        self, job: IbmJob, batch: list[QueuedPayload], rate_limit: RateLimit
    ) -> None:
        try:
            should_monitor = await self._submit_job(job, batch, rate_limit)
        except Exception as error:
            self._reject_batch(batch, _convert_to_aqml_error(error))
            should_monitor = False
        if should_monitor:
            batch.clear()  # frees the parameter tables while the job is in IBM's queue
            await self._monitor_job(job)
        else:
            self._release_pending_slot()

    async def _submit_job(self, job: IbmJob, batch: list[QueuedPayload], rate_limit: RateLimit) -> bool:
        """Return True if IBM may have accepted the job, and False if `batch` is back in the queue."""

        def check_not_withdrawn() -> None:
            if any(item.request.is_withdrawn for item in batch):
                raise JobCancelledError(_WITHDRAWN_MESSAGE)

        first = batch[0]
        try:
            job.ibm_id = await run_in_thread(
                self._account.submit_job,
                first.session or first.request.device.backend,
                [pub for item in batch for pub in item.payload.pubs],
                first.payload.shots,
                job.tag,
                job.cap_seconds,
                check_not_withdrawn,
            )
            self._backoff_delays = generate_backoff_delays(self._limits)
            return True
        except JobCancelledError:
            pass
        except IbmError as error:
            details = {"tag": job.tag, "outcome": error.outcome, "cause": str(error)}
            _log.warning("IBM submission failed", extra=details)
            if error.outcome == "unknown":
                return True
            first.rejection_count += 1
            if error.outcome == "refused" or first.rejection_count >= _MAX_REJECTIONS:
                raise (NotRunError if first.session else DeviceError)(str(error)) from None
            self._back_off(factor=5)
        finally:
            rate_limit.schedule_release()
        await run_database_call(self._ledger.mark_unsent, job.tag)
        self.queued[:0] = batch
        self.drop_withdrawn()
        return False

    async def _monitor_job(self, job: IbmJob) -> None:
        monitor = self._monitor
        try:
            try:
                state = await monitor.wait_for_final_state(job)
            finally:
                self._release_pending_slot()
            if state is None:
                return
            loop = asyncio.get_running_loop()
            overdue_timer = loop.call_later(self._limits.billing_timeout_seconds, monitor.mark_overdue, job)
            try:
                await monitor.deliver_results(job, state)
            except Exception as error:
                job.set_error(_convert_to_aqml_error(error))
            await monitor.settle_bill(job, state)
            overdue_timer.cancel()
        except Exception as error:
            # IBM may still bill the job, so its entries stay reserved until a restart resumes it.
            monitor.mark_overdue(job)
            job.set_error(_convert_to_aqml_error(error))

    def _release_pending_slot(self) -> None:
        self.pending_job_count -= 1
        self._changed.set()

    def _back_off(self, factor: float = 1) -> None:
        self._resume_time = time.monotonic() + factor * next(self._backoff_delays)

    def _reject_batch(self, batch: list[QueuedPayload], error: Exception) -> None:
        """Release the reservations of unsubmitted work, and then raise `error` in its waiters."""

        async def release_and_fail() -> None:
            try:
                await run_database_call(self._ledger.release, [item.entry for item in batch])
            except Exception:
                _log.exception("reservations were not released")
                self._monitor.overdue_entry_ids.update(item.entry.id for item in batch)
            for item in batch:
                item.submission.set_error(error)

        self.queued = [item for item in self.queued if item not in batch]
        self._spawn_task(release_and_fail())


def _convert_to_aqml_error(error: Exception) -> AqmlError:
    if isinstance(error, AqmlError):
        return error
    _log.error("IBM dispatcher failed", exc_info=error)
    return DeviceError(
        f"The IBM dispatcher failed with {type(error).__name__}. The server's log has the cause."
    )
