"""The README's first command, from a bare checkout on Python 3.15. It needs a package index."""

import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.common import main
from tests.packaging.checkout import copy_checkout, run_first_command


def first_command(arguments):
    """The caches start empty. The download is what the machine received, so other traffic adds to it."""
    with tempfile.TemporaryDirectory() as name:
        copy_checkout(directory := Path(name))
        caches = {
            variable: f"{name}/{variable}" for variable in ("AQML_HOME", "PIP_CACHE_DIR", "UV_CACHE_DIR")
        }
        for run_name in ("first", "second"):
            started, initial_bytes = time.time(), _count_received_bytes()
            run_first_command(directory, **caches).check_returncode()
            (directory / "wine.aqml").unlink()
            yield {
                "run": run_name,
                "seconds": time.time() - started,
                "downloaded MB": (_count_received_bytes() - initial_bytes) / 1e6,
                "installed MB": sum(path.lstat().st_size for path in directory.glob(".venv*/**/*")) / 1e6,
            }


def _count_received_bytes():
    counters = psutil.net_io_counters(pernic=True)
    return sum(
        counter.bytes_recv for interface, counter in counters.items() if not interface.startswith("lo")
    )


if __name__ == "__main__":
    main(__doc__, (first_command,))
