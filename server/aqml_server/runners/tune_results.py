"""Writes a job's Tune results where `ray.tune.Result.from_path` reads them."""

import contextlib
import json
from pathlib import Path
from typing import Any

from ray.air.constants import EXPR_RESULT_FILE
from ray.tune.utils.util import SafeFallbackEncoder

MAX_RESULT_FILE_BYTES = 32 << 20


def append_result(directory: Path, result: dict[str, Any]) -> None:
    """Append one trial's result as a JSON line, unless the file would exceed MAX_RESULT_FILE_BYTES.

    One Tune experiment serves many jobs, so Tune's own loggers cannot write to each job's directory.
    """
    line = json.dumps(result, cls=SafeFallbackEncoder).encode() + b"\n"
    # The job does not depend on this file, so a full disk only omits the line.
    with contextlib.suppress(OSError):
        directory.mkdir(exist_ok=True)
        with (directory / EXPR_RESULT_FILE).open("ab", buffering=0) as file:
            size = file.tell()
            if size + len(line) <= MAX_RESULT_FILE_BYTES and file.write(line) < len(line):
                file.truncate(size)
