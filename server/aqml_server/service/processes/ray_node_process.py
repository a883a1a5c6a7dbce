"""Starts and stops the server's Ray node, with settings that disable Ray's outbound requests."""

import asyncio
import contextlib
import json
import logging
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from collections.abc import AsyncGenerator
from pathlib import Path

import tenacity

from aqml.errors import ServerError
from aqml_server.cgroups import get_available_cpu_count
from aqml_server.processes.launch import build_child_environment, build_module_command
from aqml_server.socket_paths import get_socket_parent_directory

_log = logging.getLogger("aqml")
_START_TIMEOUTS_SECONDS = (120, 240, 480, 480, 480)  # one for each attempt
_RETRY_DELAY_SECONDS = 2
_STOP_TIMEOUT_SECONDS = 15
_SOCKET_SUFFIX_BYTES = len("/ray12345678/session_YYYY-MM-DD_hh-mm-ss_ffffff_1234567/sockets/plasma_store")


def create_ray_environment(home: Path, address: str | None) -> dict[str, str]:
    """Return the variables for a process that starts or joins Ray. `address` is an external cluster's."""
    home.mkdir(exist_ok=True)
    shutil.rmtree(home / "tune", ignore_errors=True)
    # Without this file, Ray queries three clouds' metadata addresses, even with usage statistics disabled.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    environment = {
        "HOME": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "none",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_worker_niceness": "0",
    }
    if address is None:
        environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # despite its name: use loopback only
        return environment | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
    saved_token = Path.home() / ".ray" / "auth_token"
    if saved_token.exists() and not os.environ.keys() & {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"}:
        environment["RAY_AUTH_TOKEN_PATH"] = str(saved_token)
    return environment


class _NodeStartError(Exception):
    """The node timed out or exited during its start. Ray's own timeouts make it exit."""


class RayNodeProcess:
    def __init__(self, data_dir: Path, address: str | None, cpu_count: int | None) -> None:
        self.environment = create_ray_environment(data_dir / "ray-home", address)
        self._arguments = (
            ["--join", address] if address else ["--own", str(cpu_count or get_available_cpu_count())]
        )
        self.address, self.cpu_count = "", 0
        self._process: asyncio.subprocess.Process | None = None

    async def watch_cpu_count(self) -> AsyncGenerator[int]:
        """Start the node, then yield the cluster's CPU count at first and after each change."""
        await self._start_with_retry()
        yield self.cpu_count
        while await self._read_state():
            yield self.cpu_count
        raise ServerError("Ray stopped. The log above has the cause.")

    async def stop(self) -> None:
        """Stop the node, if there is one. A node that is still starting does not read its input."""
        if (process := self._process) is None:
            return
        assert process.stdin
        process.stdin.close()
        if self.address:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), _STOP_TIMEOUT_SECONDS)
        # Even if the node has exited: a failed start leaves Ray's processes in its group.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
        shutil.rmtree(self._temp_directory, ignore_errors=True)
        self._process = None

    async def _start_with_retry(self) -> None:
        max_attempts = len(_START_TIMEOUTS_SECONDS)
        try:
            async for attempt in tenacity.AsyncRetrying(
                retry=tenacity.retry_if_exception_type(_NodeStartError),
                stop=tenacity.stop_after_attempt(max_attempts),
                wait=tenacity.wait_fixed(_RETRY_DELAY_SECONDS),
            ):
                with attempt:
                    await self._start_node(attempt.retry_state.attempt_number)
        except tenacity.RetryError:
            raise ServerError(
                f"Ray did not start in {max_attempts} attempts. The log above has the cause."
            ) from None

    async def _start_node(self, attempt_number: int) -> None:
        timeout_seconds = _START_TIMEOUTS_SECONDS[attempt_number - 1]
        await self._spawn_node()
        try:
            if await asyncio.wait_for(self._read_state(), timeout_seconds):
                return
            cause = "the node exited"
        except TimeoutError:
            cause = f"timeout after {timeout_seconds} s"
        await self.stop()
        _log.warning("ray did not start", extra={"attempt": attempt_number, "cause": cause})
        raise _NodeStartError

    async def _spawn_node(self) -> None:
        # Not under the data directory, as Ray's sockets go here.
        self._temp_directory = tempfile.mkdtemp(
            prefix="ray", dir=get_socket_parent_directory(_SOCKET_SUFFIX_BYTES)
        )
        self._process = await asyncio.create_subprocess_exec(
            *build_module_command(
                "aqml_server.service.processes.ray_node", *self._arguments, self._temp_directory
            ),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=build_child_environment(self.environment),
            process_group=0,
        )

    async def _read_state(self) -> bool:
        """Wait for the node's next state line. Return False if the node has exited."""
        assert self._process and self._process.stdout
        if line := await self._process.stdout.readline():
            state = json.loads(line)
            self.address, self.cpu_count = state["address"], state["cpus"]
        return bool(line)
