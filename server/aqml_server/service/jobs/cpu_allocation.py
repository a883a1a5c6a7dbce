"""Allocates job slots and CPUs: equally among users, and then among each user's jobs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

MAX_RUNNING_JOBS = 16
# A driver's memory before it loads a table.
DRIVER_BYTES = 300 << 20


@dataclass(frozen=True)
class JobSlot:
    owner: str
    memory_bytes: int


def can_admit(slot: JobSlot, occupied: Sequence[JobSlot], user_count: int, memory_capacity: int) -> bool:
    """Return whether a job may start, given `occupied` and the number of users with unfinished jobs.

    A job may run for days and is never preempted, so a user below an equal share may exceed MAX_RUNNING_JOBS.
    """
    running_counts = Counter(other.owner for other in occupied)
    if slot.owner not in running_counts:
        return len(running_counts) < MAX_RUNNING_JOBS
    if sum(other.memory_bytes for other in (*occupied, slot)) > memory_capacity:
        return False
    return len(occupied) < MAX_RUNNING_JOBS or running_counts[slot.owner] < MAX_RUNNING_JOBS // user_count


@dataclass(frozen=True)
class CpuDemand:
    job: str
    owner: str
    max_cpus: int  # for this job
    owner_quota: int  # for all jobs of `owner` together


def allocate_cpus(cpu_count: int, demands: Sequence[CpuDemand]) -> dict[str, int]:
    """Return each job's CPU count. If `cpu_count` does not divide evenly, earlier demands have priority."""
    leases = dict.fromkeys((demand.job for demand in demands), 0)
    owner_cpu_counts: Counter[str] = Counter()
    for _ in range(cpu_count):
        unmet = [
            demand
            for demand in demands
            if leases[demand.job] < demand.max_cpus and owner_cpu_counts[demand.owner] < demand.owner_quota
        ]
        if not unmet:
            break
        selected = min(unmet, key=lambda demand: (owner_cpu_counts[demand.owner], leases[demand.job]))
        leases[selected.job] += 1
        owner_cpu_counts[selected.owner] += 1
    return leases
