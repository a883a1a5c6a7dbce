"""Atomic file writes."""

import os
import secrets
from collections.abc import Iterable
from pathlib import Path


def write_atomically(path: Path, data: bytes | Iterable[bytes], mode: int = 0o666) -> None:
    """Leave either the old file or the whole new one, whatever interrupts the write."""
    temporary_path = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        temporary_path.touch(mode, exist_ok=False)
        with temporary_path.open("wb") as file:
            file.writelines([data] if isinstance(data, bytes) else data)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
