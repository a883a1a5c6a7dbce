"""Keeps a response stream from being idle, as an ingress resets idle streams, typically after 60 s."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator

HEARTBEAT_INTERVAL_SECONDS = 5.0


async def add_heartbeats[Response](
    responses: AsyncIterator[Response], heartbeat: Response | None = None
) -> AsyncGenerator[Response]:
    """Yield `responses`, and `heartbeat` after each idle interval. By default, repeat the last response."""
    idle_response = heartbeat
    while True:
        pending = asyncio.ensure_future(anext(responses, None))
        try:
            while not (await asyncio.wait([pending], timeout=HEARTBEAT_INTERVAL_SECONDS))[0]:
                if idle_response is not None:
                    yield idle_response
        finally:
            pending.cancel()
        if (response := pending.result()) is None:
            return
        if heartbeat is None:
            idle_response = response
        yield response
