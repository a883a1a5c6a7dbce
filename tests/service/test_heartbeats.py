"""Idle response streams carry heartbeats."""

import asyncio

import pytest

from aqml_server.service.rpc import heartbeats


@pytest.mark.parametrize(("heartbeat", "expected"), [(None, "first"), ("empty", "empty")])
def test_an_idle_stream_sends_heartbeats_until_the_next_response(monkeypatch, heartbeat, expected):
    monkeypatch.setattr(heartbeats, "HEARTBEAT_INTERVAL_SECONDS", 0.01)

    async def generate_responses(resume):
        yield "first"
        await resume.wait()
        yield "second"

    async def read_stream():
        resume = asyncio.Event()
        stream = heartbeats.add_heartbeats(generate_responses(resume), heartbeat)
        assert [await anext(stream) for _ in range(3)] == ["first", expected, expected]
        resume.set()
        assert [response async for response in stream][-1] == "second"

    asyncio.run(read_stream())
