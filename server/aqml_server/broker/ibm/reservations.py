"""How many QPU seconds a job reserves. Its reservation is also its `max_execution_time`.

IBM bills a job that it cancels at that cap, and returns no result. So the cap is well above the
estimate wherever the budget and the allowances permit, and the bill releases the unused part.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from aqml.pipeline.cost import SECONDS_PER_JOB
from aqml_server.broker.packing import MAX_JOB_SECONDS, JobPayload, compute_reservation_seconds
from aqml_server.store.ledger import Capacity

_CAP_PER_ESTIMATED_SECOND = 3
_CAP_PER_CALIBRATED_SECOND = 2


class ReservationRange(NamedTuple):
    min_seconds: int  # the job is refused if this does not fit
    max_seconds: int


def compute_reservation_range(
    payload: JobPayload, billing_ratio: float, overrun_ratio: float
) -> ReservationRange:
    """`overrun_ratio` is the multiple of its estimate at which an earlier attempt was cancelled, or 1."""
    estimate = payload.usage.qpu_seconds
    cap_ratio = max(_CAP_PER_CALIBRATED_SECOND * billing_ratio, _CAP_PER_ESTIMATED_SECOND * overrun_ratio)
    # IBM does not publish how it splits a job, so the cap allows for one sub-job per distinct circuit.
    sub_job_seconds = SECONDS_PER_JOB * (len(payload.pubs) - 1)
    return ReservationRange(
        min(MAX_JOB_SECONDS, compute_reservation_seconds(max(billing_ratio, overrun_ratio) * estimate)),
        min(MAX_JOB_SECONDS, math.ceil(cap_ratio * estimate + sub_job_seconds)),
    )


def sum_ranges(ranges: Sequence[ReservationRange]) -> ReservationRange:
    return ReservationRange(*map(sum, zip(*ranges, strict=True)))


def should_wait_for_settlement(requested: ReservationRange, capacity: Capacity) -> bool:
    """Return True if the full cap does not fit now, and settling open entries is expected to help."""
    return (
        capacity.free_seconds < requested.max_seconds
        and capacity.free_seconds < capacity.expected_seconds
        and requested.min_seconds <= capacity.expected_seconds
    )


def allocate_seconds(ranges: Sequence[ReservationRange], free_seconds: float) -> list[int]:
    """Give each range its minimum, and the same fraction of its remainder from `free_seconds`."""
    total = sum_ranges(ranges)
    if free_seconds >= total.max_seconds:
        return [max_seconds for _, max_seconds in ranges]
    spare_seconds = max(0, math.floor(free_seconds) - total.min_seconds)
    total_width = max(1, total.max_seconds - total.min_seconds)
    return [low + (high - low) * spare_seconds // total_width for low, high in ranges]
