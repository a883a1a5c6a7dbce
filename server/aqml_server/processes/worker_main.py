"""The main loop of a worker process, and the messages that it sends to the server."""

import contextlib
import gc
import importlib
import os
import pickle
import queue
import socket
import threading
import traceback
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from aqml._utils.error_codes import get_error_code
from aqml.errors import AqmlError, LimitError
from aqml_server.processes.framing import HEADER_BYTES, encode_frame
from aqml_server.processes.system import lower_priority, open_parent_socket

# The niceness of Ray's workers, so that a simulation and a search get equal CPU time.
_NICENESS = 15
_socket: socket.socket
_frames: queue.SimpleQueue[bytes] = queue.SimpleQueue()


@dataclass(frozen=True)
class CallbackRequest:
    """A request to the server, whose reply is the callback's return value."""

    name: str
    arguments: tuple[Any, ...]


@dataclass(frozen=True)
class TaskSuccess:
    value: Any


@dataclass(frozen=True)
class TaskFailure:
    """`reason` names an SDK error class. If it is empty, the error is a bug and `message` is its traceback."""

    reason: str
    message: str


def call_server(name: str, *arguments: Any) -> Any:
    """Call one of the current task's callbacks. A worker has no access to the database except through these."""
    _socket.sendall(encode_frame(CallbackRequest(name, arguments)))
    return pickle.loads(_frames.get())


def main(descriptor: str, *imports: str) -> None:
    """The entry point of a spawned worker."""
    preload_libraries(imports)
    serve_tasks(open_parent_socket(descriptor))


def preload_libraries(names: Iterable[str]) -> None:
    gc.disable()
    for name in names:
        with contextlib.suppress(Exception):  # the task repeats the import, and reports its error
            importlib.import_module(name)
    gc.freeze()  # otherwise a forked worker's first collection would copy every shared page
    gc.enable()


def serve_tasks(server_socket: socket.socket) -> None:
    """Send the process id, then run one task at a time until the server closes the socket."""
    global _socket
    _socket = server_socket
    lower_priority(_NICENESS)
    with contextlib.suppress(OSError):  # Linux only: the OOM killer selects workers before the server
        Path("/proc/self/oom_score_adj").write_text("1000")
    with contextlib.suppress(ConnectionError):
        _socket.sendall(encode_frame(os.getpid()))
        # Only now: on a closed socket this thread's exit would race with that SIGPIPE, which crashes strace.
        threading.Thread(target=_receive_frames, daemon=True).start()
        while True:
            _socket.sendall(_run_task(_frames.get()))


def _receive_frames() -> NoReturn:
    """Read in a thread, so that the worker exits with the server even during a task."""
    try:
        with _socket.makefile("rb") as stream:
            while size := int.from_bytes(stream.read(HEADER_BYTES)):
                _frames.put(stream.read(size))
    finally:
        os._exit(0)


def _run_task(task: bytes) -> bytes:
    try:
        function, arguments = pickle.loads(task)
        return encode_frame(TaskSuccess(function(*arguments)))
    except AqmlError as error:
        return encode_frame(TaskFailure(get_error_code(error), str(error)))
    except MemoryError as error:
        message = f"The request needs more memory than the server has. {error}"
        return encode_frame(TaskFailure(LimitError.__name__, message))
    except Exception:
        return encode_frame(TaskFailure("", traceback.format_exc()))
