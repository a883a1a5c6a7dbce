"""The server's handle on one worker process."""

import asyncio
import contextlib
import pickle
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import psutil

from aqml._utils.error_codes import get_error_class
from aqml.errors import ServerError
from aqml_server.processes.framing import HEADER_BYTES, encode_frame
from aqml_server.processes.worker_main import CallbackRequest, TaskFailure
from aqml_server.processes.worker_start import start_worker

type Callback = Callable[..., Awaitable[Any]]
type Callbacks = Mapping[str, Callback]


class WorkerDiedError(ServerError):
    def __init__(self) -> None:
        super().__init__("The worker process for this request was killed, most likely for lack of memory.")


class WorkerProcess:
    def __init__(self, imports: frozenset[str]) -> None:
        self.imports = imports
        self.is_idle = False  # true only after a task's final message, when the socket has no unread data
        self._socket = start_worker(sorted(imports))
        self._socket.setblocking(False)
        self._process: psutil.Process | None = None
        self._initial_rss = 0

    @property
    def is_alive(self) -> bool:
        return self._process is not None and self._process.is_running()

    def measure_memory(self) -> int:
        """Return the resident bytes that the process has gained since it started."""
        with contextlib.suppress(psutil.NoSuchProcess):
            if self._process:
                return self._process.memory_info().rss - self._initial_rss
        return 0

    async def call(
        self, function: Callable[..., Any], arguments: tuple[Any, ...], callbacks: Callbacks
    ) -> Any:
        self.is_idle = False
        if self._process is None:
            try:
                self._process = psutil.Process(await self._receive_message())
            except psutil.NoSuchProcess:
                raise WorkerDiedError from None
            self._initial_rss = self.measure_memory()
        await self._send_message((function, arguments))
        while isinstance(message := await self._receive_message(), CallbackRequest):
            await self._send_message(await callbacks[message.name](*message.arguments))
        self.is_idle = True
        if isinstance(message, TaskFailure):
            raise (get_error_class(message.reason) if message.reason else RuntimeError)(message.message)
        return message.value

    def kill(self) -> None:
        self.is_idle = False
        with contextlib.suppress(psutil.NoSuchProcess):
            if self._process:
                self._process.kill()

    def close(self) -> None:
        """A worker that has not yet sent its process id has no task, and exits on the closed socket."""
        self.kill()
        self._socket.close()

    async def _send_message(self, message: object) -> None:
        try:
            await asyncio.get_running_loop().sock_sendall(self._socket, encode_frame(message))
        except ConnectionError:
            raise WorkerDiedError from None

    async def _receive_message(self) -> Any:
        return pickle.loads(
            await self._receive_bytes(int.from_bytes(await self._receive_bytes(HEADER_BYTES)))
        )

    async def _receive_bytes(self, byte_count: int) -> bytearray:
        unfilled = memoryview(buffer := bytearray(byte_count))
        with contextlib.suppress(ConnectionError):
            while unfilled and (
                size := await asyncio.get_running_loop().sock_recv_into(self._socket, unfilled)
            ):
                unfilled = unfilled[size:]
        if unfilled:
            raise WorkerDiedError
        return buffer
