"""Leases memory to worker processes, fairly among users."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass, field


@dataclass(eq=False)
class MemoryLease:
    owner: str
    queue: str
    size: int  # in bytes
    granted: asyncio.Event = field(default_factory=asyncio.Event)


class MemoryLeases:
    """A user's first lease in each queue needs only free memory, so it never waits for a CPU that others hold.

    A further lease needs an idle CPU and half of the capacity free, which keeps memory for other users' first.
    """

    def __init__(self, capacity: int, cpu_count: int) -> None:
        self.capacity, self.user_limit = capacity, capacity * 3 // 4
        self._cpu_count = cpu_count
        self.active: list[MemoryLease] = []
        self.waiting: list[MemoryLease] = []

    @contextlib.asynccontextmanager
    async def acquire(self, owner: str, queue: str, size: int) -> AsyncIterator[MemoryLease]:
        self.waiting.append(lease := MemoryLease(owner, queue, min(size, self.user_limit)))
        try:
            self._grant_waiting()
            await lease.granted.wait()
            yield lease
        finally:
            (self.active if lease.granted.is_set() else self.waiting).remove(lease)
            self._grant_waiting()

    def try_resize(self, lease: MemoryLease, size: int) -> bool:
        if is_resized := self._has_free_bytes(lease.owner, size - lease.size):
            lease.size = size
        return is_resized

    def count_leased_bytes(self, owner: str | None = None) -> int:
        return sum(lease.size for lease in self.active if owner in (None, lease.owner))

    def _has_free_bytes(self, owner: str, size: int) -> bool:
        return (
            self.count_leased_bytes() + size <= self.capacity
            and self.count_leased_bytes(owner) + size <= self.user_limit
        )

    def _grant_waiting(self) -> None:
        while lease := self._select_next_lease():
            self.waiting.remove(lease)
            self.active.append(lease)
            lease.granted.set()
            # Round robin: the owner's other requests go behind those of every other user.
            self.waiting.sort(key=lambda other: other.owner == self.active[-1].owner)

    def _select_next_lease(self) -> MemoryLease | None:
        oldest: dict[tuple[str, str], MemoryLease] = {}
        for lease in self.waiting:
            oldest.setdefault((lease.owner, lease.queue), lease)
        busy_queues = {(lease.owner, lease.queue) for lease in self.active}
        eligible = [lease for key, lease in oldest.items() if key not in busy_queues]
        if not eligible and len(self.active) < self._cpu_count:
            free_bytes = self.capacity // 2 - self.count_leased_bytes()
            eligible = [lease for lease in oldest.values() if lease.size <= free_bytes]
        return min(
            (lease for lease in eligible if self._has_free_bytes(lease.owner, lease.size)),
            key=lambda lease: self.count_leased_bytes(lease.owner),
            default=None,
        )
