import asyncio
import inspect

import pytest


@pytest.fixture
def ibm(tmp_path, monkeypatch):
    from tests.broker.fake_ibm_server import FakeIbmServer

    with FakeIbmServer(tmp_path) as fake_ibm:
        for name, value in fake_ibm.environment.items():
            monkeypatch.setenv(name, value)
        yield fake_ibm


@pytest.fixture
def wide_ibm(ibm, monkeypatch):
    """The fake IBM server, with Kingston's 156 qubits as ibm_wide."""
    from tests.broker import fake_ibm_server

    monkeypatch.setitem(fake_ibm_server.SNAPSHOTS, "ibm_wide", fake_ibm_server.fake_provider.FakeKingston)
    monkeypatch.setitem(fake_ibm_server.REPETITION_DELAY_MICROSECONDS, "ibm_wide", 250)
    ibm.queue_lengths["ibm_wide"] = 0
    return ibm


def pytest_pyfunc_call(pyfuncitem):
    if inspect.iscoroutinefunction(test := pyfuncitem.obj):
        arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
        asyncio.run(asyncio.wait_for(test(**arguments), 200))
        return True
    return None
