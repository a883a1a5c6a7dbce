"""Writes the chunks that follow a streamed request's header to a file."""

import asyncio
import errno
import os
import shutil
import weakref
from collections import Counter
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from aqml.errors import DataError, LimitError, ServerUnavailableError
from aqml_server.processes.threads import FILE_THREADS

_STALL_TIMEOUT_SECONDS = 120
# Reserved for the database and for the models of jobs that are already accepted.
_RESERVED_DISK_BYTES = 64 << 20
# Each active upload holds one chunk in memory, and gRPC buffers part of each waiting one.
MAX_ACTIVE_UPLOADS_PER_USER = 8
MAX_OPEN_UPLOADS_PER_USER = 64


async def read_next_message[Request](requests: AsyncIterator[Request]) -> Request | None:
    try:
        return await asyncio.wait_for(anext(requests, None), _STALL_TIMEOUT_SECONDS)
    except TimeoutError:
        raise DataError(f"The upload stalled for {_STALL_TIMEOUT_SECONDS} s.") from None


class UploadReceiver:
    """Every limit is per user, so slow uploads delay only their owner's."""

    def __init__(self, max_bytes: int, durable: bool) -> None:
        self._max_bytes, self._durable = max_bytes, durable
        self._open_counts: Counter[str] = Counter()
        self._semaphores: weakref.WeakValueDictionary[str, asyncio.Semaphore] = weakref.WeakValueDictionary()

    async def receive(self, owner: str, requests: AsyncIterator[Any], size: int, path: Path) -> None:
        if size > self._max_bytes:
            raise LimitError(f"The upload is {size >> 20:,} MiB; the limit is {self._max_bytes >> 20:,} MiB.")
        if self._open_counts[owner] >= MAX_OPEN_UPLOADS_PER_USER:  # clients retry after this error
            raise ServerUnavailableError(f"You already have {MAX_OPEN_UPLOADS_PER_USER} uploads in progress.")
        self._open_counts[owner] += 1
        try:
            async with self._semaphores.setdefault(owner, asyncio.Semaphore(MAX_ACTIVE_UPLOADS_PER_USER)):
                await self._write_chunks(owner, requests, size, path)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise LimitError("The server has no disk space for this upload. Tell its admin.") from error
            raise
        finally:
            self._open_counts[owner] -= 1

    async def _write_chunks(self, owner: str, requests: AsyncIterator[Any], size: int, path: Path) -> None:
        path.parent.mkdir(parents=True)
        if shutil.disk_usage(path.parent).free < size + _RESERVED_DISK_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        with path.open("xb") as file:
            while part := await read_next_message(requests):
                if not part.chunk or file.tell() + len(part.chunk) > size:
                    raise DataError(f"The upload does not match the {size:,} bytes that its header declares.")
                await FILE_THREADS.run(owner, file.write, part.chunk)
            if file.tell() < size:
                raise DataError(f"The upload ended after {file.tell():,} of {size:,} bytes.")
            if self._durable:
                file.flush()
                await FILE_THREADS.run(owner, os.fsync, file.fileno())
