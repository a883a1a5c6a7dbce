"""Forks worker processes from a process that has their libraries imported, which takes milliseconds.

The fork server of `multiprocessing` would inherit the server's environment, and with it the credentials.
It only imports: once a library has started its thread pool, as Qiskit does on first use, a fork can deadlock.
"""

import contextlib
import os
import signal
import socket
import subprocess
import traceback
from collections.abc import Iterable

from aqml_server.processes.launch import build_worker_environment, start_module
from aqml_server.processes.system import exit_with_process_group, open_parent_socket
from aqml_server.processes.worker_main import preload_libraries, serve_tasks

# A request is a space-padded list of module names, with the worker's socket attached.
_REQUEST_BYTES = 512


class _ForkServer:
    """Starts on first use, and again if it has died. It exits with its workers when this process does."""

    _socket: socket.socket

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def fork_worker(self, imports: Iterable[str]) -> socket.socket:
        """Return the socket of a new worker, without waiting for it to start."""
        if self._process is None or self._process.poll() is not None:
            self._start()
        server_socket, worker_socket = socket.socketpair()
        with worker_socket:
            request = " ".join(imports).encode().ljust(_REQUEST_BYTES)
            socket.send_fds(self._socket, [request], [worker_socket.fileno()])
        return server_socket

    def _start(self) -> None:
        if self._process:
            self._socket.close()
        self._process, self._socket = start_module(__name__, [], build_worker_environment())


FORK_SERVER = _ForkServer()


def main(descriptor: str) -> None:
    control_socket = open_parent_socket(descriptor)
    try:
        while True:
            request, descriptors, _, _ = socket.recv_fds(control_socket, _REQUEST_BYTES, 1)
            if not request:
                return
            with socket.socket(fileno=descriptors[0]) as worker_socket:
                _import_modules(request.decode().split())
                if os.fork() == 0:
                    control_socket.close()
                    _run_worker(worker_socket)
    except Exception:
        traceback.print_exc()
    finally:
        exit_with_process_group()


def _import_modules(names: list[str]) -> None:
    # An import may wait for a subprocess, which needs the default disposition.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    preload_libraries(names)
    # From here on the kernel reaps workers. Those that exited during the imports are reaped now.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _run_worker(worker_socket: socket.socket) -> None:
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        serve_tasks(worker_socket)
    finally:
        os._exit(0)
