"""The state of paid work between its reservation and its result."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

import msgspec

from aqml_server.broker.ibm.reservations import ReservationRange
from aqml_server.broker.packing import JobPayload
from aqml_server.broker.tiling.manifests import PubManifest
from aqml_server.store.ledger import Account, LedgerEntry
from aqml_server.store.measurements import ShotResult


@dataclass(eq=False)
class DeviceRequest:
    """One call of `PaidExecutor.run`."""

    account: Account
    device: Any
    round_count: int
    overrun_ratio: float = 1.0
    first_seconds: float | None = None  # the estimate of its first attempt that had work to send
    is_withdrawn: bool = False  # its unsent work must not be submitted


class ResultManifest(msgspec.Struct):
    """Maps an entry's results to the cache."""

    calibration: str
    pubs: list[PubManifest]
    in_session: bool = False


@dataclass(eq=False)
class PendingSubmission:
    entry: LedgerEntry
    manifest: ResultManifest
    waiting_job_ids: set[str]  # once this is empty, a job that is still in IBM's queue is cancelled
    result: asyncio.Future[dict[str, ShotResult]] = field(default_factory=asyncio.Future)

    @property
    def keys(self) -> list[str]:
        return [key for pub in self.manifest.pubs for key in pub.keys]

    def set_error(self, error: Exception) -> None:
        if not self.result.done():
            self.result.set_exception(error)
            self.result.exception()  # marks it as retrieved: after a restart there may be no waiter


@dataclass(eq=False)
class QueuedPayload:
    """A submission that has not been sent to IBM."""

    submission: PendingSubmission
    request: DeviceRequest
    payload: JobPayload
    reservation_range: ReservationRange
    session: Any
    rejection_count: int = 0

    @property
    def entry(self) -> LedgerEntry:
        return self.submission.entry

    @property
    def cap_seconds(self) -> int:
        """A job in a session reserves nothing: the session's reservation covers it."""
        return self.reservation_range.max_seconds if self.session else int(self.entry.reserved)

    @property
    def merge_key(self) -> object:
        """Payloads with equal keys can share a job. One that is likely to overrun runs alone."""
        if self.cap_seconds < self.reservation_range.max_seconds or self.request.overrun_ratio > 1:
            return id(self)
        return self.entry.device, self.payload.shots, id(self.session)
