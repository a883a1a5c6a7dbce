"""Starts a driver. This imports little, as the driver's own imports are most of a local search's start-up."""

import socket
import subprocess
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from aqml_server.processes.launch import build_child_environment, start_module

# WorkItem.execute sets this too, but only once scikit-learn is loaded. A result must not depend on that.
_DRIVER_VARIABLES = {"SKLEARN_ASSUME_FINITE": "1"}


class LaunchedDriver(NamedTuple):
    process: subprocess.Popen[bytes]
    socket: socket.socket


def launch_driver(arguments: Sequence[str], environment: Mapping[str, str]) -> LaunchedDriver:
    child_environment = build_child_environment({**environment, **_DRIVER_VARIABLES})
    return LaunchedDriver(*start_module("aqml_server.service.processes.driver", arguments, child_environment))
