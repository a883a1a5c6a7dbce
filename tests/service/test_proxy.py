"""The client behind an nginx gRPC proxy, which resets idle streams."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import aqml
from aqml.formats.execution import EXECUTION_RESULT_FORMAT, ExecutionRequest, ExecutionResult, Usage
from aqml.rpc import converters
from aqml.transport.connection import RETRY_DELAY_SECONDS, Connection
from aqml.transport.credentials import Login
from aqml.transport.devices import run_circuits
from aqml.v1 import device_pb2, search_pb2
from aqml_server.service.rpc.heartbeats import HEARTBEAT_INTERVAL_SECONDS
from tests import support
from tests.nginx import NginxProxy
from tests.servers import SLEEPING_OPTIONS

pytestmark = pytest.mark.slow
X, Y = support.load_iris()


def test_a_search_that_is_queued_past_the_idle_timeout_returns_its_model(server, tmp_path):
    """Heartbeats prevent the long timeout. The short one expires between them, so the client reconnects."""
    token, long_timeout = (
        server.add_user("proxied", "--max-workers", "1"),
        int(HEARTBEAT_INTERVAL_SECONDS) + 4,
    )
    with (
        ThreadPoolExecutor() as pool,
        NginxProxy(tmp_path / "long", server.address, long_timeout) as long_proxy,
        NginxProxy(tmp_path / "short", server.address, idle_timeout=1) as short_proxy,
        aqml.Client(long_proxy.address, token) as long_client,
        aqml.Client(short_proxy.address, token) as short_client,
    ):
        # It takes the user's only worker.
        blocking_job = long_client.submit(X, Y, n_trials=10_000, **SLEEPING_OPTIONS)
        try:
            job = long_client.submit(X, Y, n_trials=3)
            heartbeat_statuses = pool.submit(list, job.watch())
            reconnected_model = pool.submit(short_client.job(job.id).result)
            time.sleep(long_timeout + 2)
            assert long_client.job(job.id).last_status.state == "queued"
        finally:
            # Not through a proxy, whose requests are counted. `delete` would kill the driver and its workers.
            server.create_client(token).job(blocking_job.id).cancel()
        states = [status.state for status in heartbeat_statuses.result()]
        assert (states.count("queued"), states[-1]) == (1, "succeeded")
        support.wait_until(lambda: long_proxy.count_requests("WatchJob"))
        assert (long_proxy.count_requests("WatchJob"), long_proxy.count_timeouts("WatchJob")) == (1, 0)
        assert job.result().score(X, Y) > 0.8
        assert np.array_equal(reconnected_model.result().predict(X), job.result().predict(X))
        assert short_proxy.count_timeouts("WatchJob") >= 2


@contextlib.contextmanager
def serve_mock(**responses):
    """Yield the address of a server that answers each RPC with the messages of `responses[method](context)`."""

    class Handler(grpc.GenericRpcHandler):
        def service(self, details):
            def respond(requests, context):
                list(requests)
                for message in responses[details.method.rpartition("/")[2]](context):
                    yield message.SerializeToString()

            return grpc.stream_stream_rpc_method_handler(respond)

    mock = grpc.server(ThreadPoolExecutor(), [Handler()])
    port = mock.add_insecure_port("127.0.0.1:0")
    mock.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        mock.stop(None).wait()


def stall_first_call(messages):
    """Return a handler whose first call sends one message, then nothing until the proxy resets the stream."""
    is_reset = threading.Event()

    def respond(context):
        yield messages[0]
        if is_reset.is_set():
            yield from messages[1:]
        elif context.add_callback(is_reset.set):
            is_reset.wait()

    return respond


def make_job_handler(state):
    job = search_pb2.Job(id="job123", state=f"JOB_STATE_{state}", has_model=state == "SUCCEEDED")
    return lambda context: [search_pb2.GetJobResponse(job=job)]  # WatchJobResponse has the same encoding


def test_a_model_download_restarts_after_a_reset(wine_model, tmp_path):
    wine_model.save(tmp_path / "model.aqml")
    data = (tmp_path / "model.aqml").read_bytes()
    parts = [search_pb2.GetResultResponse(chunk=chunk) for chunk in (data[:100], data[100:])]
    get_job = make_job_handler("SUCCEEDED")
    with (
        serve_mock(GetJob=get_job, WatchJob=get_job, GetResult=stall_first_call(parts)) as address,
        NginxProxy(tmp_path / "proxy", address, idle_timeout=1) as proxy,
        aqml.Client(proxy.address, "token") as client,
    ):
        assert client.job("job123").result().test_score == wine_model.test_score
        assert proxy.count_timeouts("GetResult") >= 1


def test_a_device_call_is_sent_again_after_a_reset(tmp_path):
    expected_values = np.arange(6.0).reshape(2, 3)
    data = EXECUTION_RESULT_FORMAT.pack(ExecutionResult((expected_values,), Usage(), "simulator"))
    parts = [device_pb2.RunCircuitsResponse(chunk=chunk) for chunk in (data[:100], data[100:])]
    with (
        serve_mock(
            GetCaller=lambda context: [search_pb2.GetCallerResponse()], RunCircuits=stall_first_call(parts)
        ) as address,
        NginxProxy(tmp_path / "proxy", address, idle_timeout=1) as proxy,
        contextlib.closing(Connection(Login(proxy.address, "token"))) as connection,
    ):
        result = run_circuits(connection, ExecutionRequest((), "simulator", 100))
        assert np.array_equal(result.values[0], expected_values)
        assert proxy.count_timeouts("RunCircuits") >= 1


@pytest.mark.parametrize(
    ("code", "reason", "expected_error"),
    [
        (grpc.StatusCode.UNAVAILABLE, "", aqml.ServerUnavailableError),
        (grpc.StatusCode.INTERNAL, "", aqml.ServerError),
        (grpc.StatusCode.UNAUTHENTICATED, "AuthenticationError", aqml.AuthenticationError),
    ],
)
def test_an_error_from_wait_names_the_job(code, reason, expected_error, monkeypatch):
    monkeypatch.setattr("aqml.transport.jobs.RECONNECT_TIMEOUT_SECONDS", RETRY_DELAY_SECONDS)
    handlers = [make_job_handler("QUEUED")]

    def abort_after_first_call(context):
        if handlers:
            return handlers.pop()(context)
        context.set_trailing_metadata([(converters.REASON_KEY, reason)])
        return context.abort(code, "Refused.")

    with (
        serve_mock(GetJob=abort_after_first_call, WatchJob=abort_after_first_call) as address,
        aqml.Client(address, "token") as client,
        pytest.raises(aqml.AqmlError, match=r"Refused.*job123") as raised,
    ):
        client.job("job123").wait()
    assert raised.type is expected_error
