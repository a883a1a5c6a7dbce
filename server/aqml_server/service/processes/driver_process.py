"""Exchanges messages with a job's driver process, and stops it."""

import asyncio
import pickle
from typing import Any

from aqml_server.processes.framing import HEADER_BYTES, encode_frame
from aqml_server.processes.system import kill_process_group
from aqml_server.service.processes.driver_launch import LaunchedDriver


class DriverProcess:
    """The service's handle on a driver. The driver leads a process group, so its workers are killed with it."""

    def __init__(self, launched: LaunchedDriver) -> None:
        self._process, self._socket = launched
        self._writer: asyncio.StreamWriter | None = None
        self._pending_messages: list[object] = []
        self._connect_task = asyncio.create_task(self._connect())

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def send(self, message: object) -> None:
        if self._writer is None:
            self._pending_messages.append(message)
        elif not self._writer.is_closing():
            self._writer.write(encode_frame(message))

    async def _connect(self) -> None:
        self._reader, self._writer = await asyncio.open_connection(sock=self._socket)
        for message in self._pending_messages:
            self.send(message)

    async def receive(self) -> Any:
        """Return the next message, or None if the driver has exited."""
        await asyncio.shield(self._connect_task)
        try:
            size = int.from_bytes(await self._reader.readexactly(HEADER_BYTES))
            return pickle.loads(await self._reader.readexactly(size))
        except asyncio.IncompleteReadError, ConnectionError:
            return None

    def kill(self) -> None:
        kill_process_group(self._process)

    async def close(self) -> int:
        self.kill()
        await asyncio.shield(self._connect_task)
        assert self._writer
        self._writer.close()
        return await asyncio.to_thread(self._process.wait)
