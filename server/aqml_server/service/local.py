"""The entry point of the local service, which runs searches when no server is configured.

It reads one JSON line from its parent, prints its address, and exits when its standard input closes.
"""

import functools
import gc
import json
import os
import sys
from pathlib import Path
from typing import BinaryIO

from aqml_server.processes.system import lead_process_group
from aqml_server.service.processes.driver_launch import launch_driver


def main() -> None:
    lead_process_group()
    parent_pipe = _detach_standard_input()
    startup_message = json.loads(parent_pipe.readline())
    os.umask(0o077)
    environment = {"AQML_IMPORT_PATH": os.pathsep.join(startup_message["import_path"])}
    launch_next_driver = functools.partial(launch_driver, [], environment)
    # A local driver runs one job, so only the first job's clock starts at the call.
    first_driver = launch_driver(
        [], environment | {"AQML_CALLED_AT": str(startup_message["called_at"] or "")}
    )
    # These load while the driver loads its own libraries.
    gc.disable()
    import asyncio

    from aqml_server.service.local_server import serve

    gc.freeze()
    gc.enable()
    asyncio.run(serve(startup_message["token"], launch_next_driver, first_driver, parent_pipe.readline))


def _detach_standard_input() -> BinaryIO:
    """On Windows, loading a DLL queries the standard input, which blocks while another thread reads it."""
    pipe = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
    with Path(os.devnull).open("rb") as null_device:
        os.dup2(null_device.fileno(), sys.stdin.fileno())
    return pipe


if __name__ == "__main__":
    main()
