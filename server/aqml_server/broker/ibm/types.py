"""The limits, response types and errors of IBM calls."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from aqml.errors import DeviceError


@dataclass(frozen=True)
class IbmLimits:
    max_submissions: int = 5  # per `window_seconds`
    max_pending_jobs: int = 3
    max_sessions: int = 0
    window_seconds: float = 60.0
    # How long to poll for a job whose submission got no clear response, or for a readable result.
    lookup_timeout_seconds: float = 60.0
    # How long other work waits for a pending bill to release its reservation.
    billing_timeout_seconds: float = 300.0
    idle_session_seconds: float = 10.0
    max_backoff_seconds: float = 20.0


class IbmJobState(NamedTuple):
    status: Literal["queued", "running", "completed", "cancelled", "failed"]
    error_code: int | None = None
    reason: str = ""


class BilledUsage(NamedTuple):
    seconds: float | None
    resource_units: float | None


class RemainingQuota(NamedTuple):
    """The remainder of the instance's usage limit. A value is None if IBM reports no limit in that unit."""

    is_exhausted: bool
    seconds: float | None
    resource_units: float | None


class IbmError(DeviceError):
    """A failed call to IBM.

    `outcome` is "refused" if a retry cannot help, "transient" if the call had no effect and can be
    retried, and "unknown" if IBM may have accepted a submission.
    """

    def __init__(
        self, message: str, outcome: Literal["refused", "transient", "unknown"], http_status: int = 0
    ) -> None:
        super().__init__(message)
        self.outcome, self.http_status = outcome, http_status


class InvalidResultError(DeviceError):
    """A completed job's result is empty or cannot be decoded."""


class NotRunError(DeviceError):
    """The work did not run and was not billed, so it can be submitted again."""


class OverrunError(DeviceError):
    """IBM cancelled the job at its `max_execution_time`. It needs over `min_ratio` times its estimate."""

    def __init__(self, message: str, min_ratio: float) -> None:
        super().__init__(message)
        self.min_ratio = min_ratio
