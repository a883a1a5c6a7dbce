"""Chooses a directory for Unix sockets, whose paths have a length limit."""

import os
import tempfile

_MAX_SOCKET_PATH_BYTES = 103  # on macOS; Linux allows 107


def get_socket_parent_directory(suffix_bytes: int) -> str:
    """Return the default temporary directory, or /tmp if `suffix_bytes` more would exceed the limit."""
    directory = tempfile.gettempdir()
    return directory if len(os.fsencode(directory)) + suffix_bytes <= _MAX_SOCKET_PATH_BYTES else "/tmp"
