"""Starts a worker process: by the fork server, or where forking is unsafe, as a new interpreter."""

import socket
import threading
from collections.abc import Sequence

from aqml_server.processes import worker_main
from aqml_server.processes.fork_server import FORK_SERVER
from aqml_server.processes.launch import build_worker_environment, get_start_method, start_module


def start_worker(imports: Sequence[str]) -> socket.socket:
    """Return the socket of a new worker that has the modules `imports` loaded, without waiting for it to start."""
    if get_start_method() == "fork":
        return FORK_SERVER.fork_worker(imports)
    process, server_socket = start_module(worker_main.__name__, imports, build_worker_environment())
    threading.Thread(target=process.wait, daemon=True).start()  # reaps it
    return server_socket


def preload_modules(imports: Sequence[str]) -> None:
    """Have the fork server import these ahead of the first task. Spawned workers share no imports."""
    if get_start_method() == "fork":
        FORK_SERVER.fork_worker(imports).close()
