"""Retries database calls from the event loop until the database is available."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any

import tenacity

from aqml.errors import ServerUnavailableError
from aqml_server.processes.threads import DATABASE_WRITE_THREADS

_log = logging.getLogger("aqml")


async def retry_database_call[Result](call: Callable[[], Awaitable[Result]]) -> Result:
    """Retry `call` every second while it raises ServerUnavailableError."""

    async def run_attempt() -> Result:
        try:
            return await call()
        except ServerUnavailableError as error:
            _log.warning("waiting for the database", extra={"cause": str(error)})
            raise

    retrying = tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception_type(ServerUnavailableError), wait=tenacity.wait_fixed(1)
    )
    return await retrying(run_attempt)


async def run_database_call[Result](call: Callable[..., Result], *arguments: Any) -> Result:
    """Run the blocking `call` on the database write threads, with `retry_database_call`."""
    loop = asyncio.get_running_loop()
    return await retry_database_call(lambda: loop.run_in_executor(DATABASE_WRITE_THREADS, call, *arguments))
