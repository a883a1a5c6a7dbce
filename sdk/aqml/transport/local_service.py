"""Starts and stops the local service, which runs searches when no server is configured."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import tempfile
import weakref
from functools import cached_property
from typing import IO

from aqml import _server_bridge
from aqml.errors import ServerError
from aqml.transport.credentials import Login, resolve_login

_CREATION_FLAGS = 0
if sys.platform == "win32":
    _CREATION_FLAGS = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW


class LocalService:
    """A child process that starts in the background, and exits when its stdin closes or this process dies."""

    def __init__(self, called_at: float | None = None) -> None:
        """The first job's time_limit counts from `called_at`, a time.time(), if that is given."""
        command = _server_bridge.get_local_service_command()
        self.token = secrets.token_urlsafe()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        # In a session or console of its own, so that Ctrl-C reaches only the client, which then stops it in order.
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            start_new_session=True,
            creationflags=_CREATION_FLAGS,
            bufsize=0,
        )
        self.stop = weakref.finalize(self, _stop_process, self._process, self._log, os.getpid())
        # The import path lets the search find the user's own metric function.
        import_path = [os.path.abspath(entry) for entry in sys.path]  # noqa: PTH100
        startup_message = {"token": self.token, "import_path": import_path, "called_at": called_at}
        assert self._process.stdin
        with contextlib.suppress(OSError):  # the service has exited, and `address` raises the cause
            self._process.stdin.write(json.dumps(startup_message).encode() + b"\n")

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    @cached_property
    def address(self) -> str:
        """Blocks until the service listens."""
        assert self._process.stdout
        if address := self._process.stdout.readline().decode().strip():
            return address
        self._log.seek(0)
        cause = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        raise ServerError(f"The local search service did not start: {cause}")


def _stop_process(process: subprocess.Popen[bytes], log: IO[bytes], owner_pid: int) -> None:
    if os.getpid() != owner_pid:  # a forked copy of the user's program is exiting
        return
    log.close()
    try:
        # A line as well as the end of input, as a forked copy may hold the pipe open.
        process.communicate(b"\n", timeout=10)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def resolve_target(
    server: str | None, token: str | None, called_at: float | None = None
) -> Login | LocalService:
    """Return the login that the arguments or the environment select, or else start a local service."""
    return resolve_login(server, token) or LocalService(called_at)
