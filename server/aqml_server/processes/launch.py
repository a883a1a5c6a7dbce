"""Starts child processes. No child inherits the server's credentials."""

import os
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence

from aqml.errors import OptionError
from aqml_server.processes.system import start_with_socket

_SECRET_PREFIXES = ("AQML_", "QISKIT_IBM_", "IBM_", "PG")
# Each worker has one core, so more library threads would only contend for it.
_SINGLE_THREAD_VARIABLES = {
    f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "RAYON")
} | {"VECLIB_MAXIMUM_THREADS": "1"}
_START_METHOD_VARIABLE = "AQML_START_METHOD"
# The default is first. A forked worker shares the table and the loaded libraries, but only Linux forks safely.
_START_METHODS = ("fork", "spawn") if sys.platform == "linux" else ("spawn",)


def get_start_method() -> str:
    """Return how workers start, as a start method of `multiprocessing`."""
    method = os.getenv(_START_METHOD_VARIABLE) or _START_METHODS[0]
    if method not in _START_METHODS:
        raise OptionError(
            f"{_START_METHOD_VARIABLE} must be {' or '.join(_START_METHODS)} on this system, not {method!r}."
        )
    return method


def build_child_environment(extra: Mapping[str, str]) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_SECRET_PREFIXES)}
    return inherited | _SINGLE_THREAD_VARIABLES | {_START_METHOD_VARIABLE: get_start_method(), **extra}


def build_worker_environment() -> dict[str, str]:
    environment = build_child_environment({})
    environment.pop("RAY_AUTH_TOKEN", None)  # only drivers connect to Ray
    return environment


def build_module_command(module: str, *arguments: str) -> list[str]:
    """Return a command that calls `module.main(*arguments)`. Garbage collection is off during imports."""
    imports = f"import gc, sys; gc.disable(); from {module} import main; gc.freeze(); gc.enable()"
    return [sys.executable, "-P", "-c", f"{imports}; main(*sys.argv[1:])", *arguments]


def start_module(
    module: str, arguments: Sequence[str], environment: Mapping[str, str]
) -> tuple[subprocess.Popen[bytes], socket.socket]:
    """Run `module.main(descriptor, *arguments)` in a child. Return it, and the peer of the socket `descriptor`."""
    parent_socket, child_socket = socket.socketpair()
    with child_socket:
        command = build_module_command(module, str(child_socket.fileno()), *arguments)
        return start_with_socket(command, environment, child_socket), parent_socket
