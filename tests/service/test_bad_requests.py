"""Malformed, truncated and oversized requests are refused, and the server keeps serving."""

import io
import json
import resource
import sys
import urllib.request
import zipfile

import grpc
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import aqml
from aqml.api.prediction import build_prediction_request
from aqml.api.submission import build_submission
from aqml.formats.execution import EXECUTION_REQUEST_FORMAT
from aqml.formats.limits import MODEL_FORMAT_VERSION
from aqml.formats.prediction import PREDICTION_UPLOAD_FORMAT
from aqml.formats.upload import UPLOAD_FORMAT
from aqml.rpc.converters import REASON_KEY
from aqml.v1 import device_pb2
from aqml.v1 import search_pb2 as pb
from aqml_server.service.jobs.prediction_tasks import advance_prediction
from aqml_server.store.job_directories import JobDirectory
from tests import support
from tests.broker.helpers import make_request
from tests.servers import Server, find_free_port
from tests.service.test_access import METHODS

pytestmark = pytest.mark.slow
X, Y = support.load_iris()
UPLOAD = UPLOAD_FORMAT.pack(build_submission(X, Y, {}).upload)
EXECUTION_REQUEST = EXECUTION_REQUEST_FORMAT.pack(make_request(device="pennylane:default.qubit", shots=10))
MODEL = aqml.load(support.ROOT / "tests" / "stored" / "format-1-qnn.aqml")
PREDICTION_UPLOAD = PREDICTION_UPLOAD_FORMAT.pack(
    build_prediction_request(
        MODEL.record, support.WINE, MODEL.record.schema.read, {"device": "fake:manila"}
    ).upload
)
METRICS_ADDRESS = f"127.0.0.1:{find_free_port()}"
EDGE_CASE_VALUES = st.sampled_from(
    [None, -1, 10**30, 2**31, 1e308, "", "x" * 5000, [], {}, True, [[[]]], "arrays/1.npy"]
)


@pytest.fixture(scope="module")
def limited_server(tmp_path_factory):
    flags = (
        "--workers",
        "1",
        "--metrics-listen",
        METRICS_ADDRESS,
        "--retention-days",
        "0.00005",
        "--devices",
        "pennylane:default.qubit",
    )
    with (
        Server(tmp_path_factory.mktemp("limited"), *flags) as server,
        grpc.insecure_channel(server.address) as channel,
    ):
        process = psutil.Process(server.process.pid)
        support.wait_until(
            lambda: any(
                "aqml_server.service.processes.driver" in str(child.cmdline()) for child in process.children()
            )
        )
        if sys.platform == "linux":
            process.rlimit(
                resource.RLIMIT_DATA, (process.memory_info().data + (1 << 30), resource.RLIM_INFINITY)
            )
        server.channel = channel
        yield server


def get_rpc_error(server, path, *messages):
    """Return the RpcError, or None if the call succeeded. Assert that it is not an internal error."""
    parts = [message if isinstance(message, bytes) else message.SerializeToString() for message in messages]
    try:
        list(
            server.channel.stream_stream(path)(iter(parts), 30, [("authorization", f"Bearer {server.token}")])
        )
    except grpc.RpcError as error:
        assert error.code() not in (grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.UNAVAILABLE)
        reason = dict(error.trailing_metadata()).get(REASON_KEY)
        assert reason != "ServerError", server.read_log_events("call failed")[-1]
        assert error.code() != grpc.StatusCode.UNKNOWN, error.details()
        return error
    return None


def submit_upload(server, upload, **header):
    header = {
        "model_format": MODEL_FORMAT_VERSION,
        "upload_bytes": len(upload),
        "options": {"n_trials": 1},
    } | header
    chunks = [pb.SubmitJobRequest(chunk=upload)] * bool(upload)
    return get_rpc_error(
        server, "/aqml.v1.SearchService/SubmitJob", pb.SubmitJobRequest(header=header), *chunks
    )


def mutate_manifest_value(archive, data):
    entries = {
        name: zipfile.ZipFile(io.BytesIO(archive)).read(name)
        for name in zipfile.ZipFile(io.BytesIO(archive)).namelist()
    }
    node = manifest = json.loads(entries["manifest.json"])
    key = "content"
    while isinstance(node[key], dict | list) and node[key] and data.draw(st.integers(0, 5)):
        node = node[key]
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
    node[key] = data.draw(EDGE_CASE_VALUES)
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as mutated_archive:
        for name, content in (entries | {"manifest.json": json.dumps(manifest)}).items():
            mutated_archive.writestr(name, content)
    return buffer.getvalue()


@settings(max_examples=300)
@given(
    method=st.sampled_from(
        [method for method in METHODS if method.containing_service.file.package == "aqml.v1"]
    ),
    data=st.binary(max_size=40)
    | st.text(max_size=9).map(lambda text: pb.GetJobRequest(id=text).SerializeToString()),
)
def test_arbitrary_request_bytes_cause_no_internal_error(limited_server, method, data):
    error = get_rpc_error(limited_server, f"/{method.containing_service.full_name}/{method.name}", data)
    assert error is None or error.details()


@given(length=st.integers(0, len(UPLOAD) - 1), declares_actual_length=st.booleans())
def test_a_truncated_upload_is_rejected(limited_server, length, declares_actual_length):
    error = submit_upload(
        limited_server, UPLOAD[:length], upload_bytes=length if declares_actual_length else len(UPLOAD)
    )
    assert ("damaged" if declares_actual_length else "ended after") in error.details()


@settings(max_examples=150)
@given(data=st.data())
def test_an_upload_with_a_mutated_value_is_rejected(limited_server, data):
    # The unknown family rejects an upload that is still valid, so that no job is queued.
    assert submit_upload(limited_server, mutate_manifest_value(UPLOAD, data), options={"families": ["none"]})


@settings(max_examples=150)
@given(data=st.data())
def test_an_execution_request_with_a_mutated_value_causes_no_internal_error(limited_server, data):
    mutated_request, message = mutate_manifest_value(EXECUTION_REQUEST, data), device_pb2.RunCircuitsRequest
    header = message(header={"request_id": "one", "order_bytes": len(mutated_request)})
    error = get_rpc_error(
        limited_server, "/aqml.v1.DeviceService/RunCircuits", header, message(chunk=mutated_request)
    )
    assert error is None or error.details()


@settings(max_examples=100)
@given(data=st.data())
def test_a_prediction_upload_with_a_mutated_value_causes_no_internal_error(tmp_path_factory, data):
    directory = JobDirectory(tmp_path_factory.mktemp("job"))
    directory.scratch.mkdir()
    directory.upload.write_bytes(mutate_manifest_value(PREDICTION_UPLOAD, data))
    try:
        pending_round = advance_prediction(directory, "fake:manila")
    except aqml.DataError as error:
        assert "upload" in str(error)
    else:
        assert (pending_round.number, directory.round_request.exists()) == (1, True)


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ({"upload_bytes": 1 << 40}, "the limit is 1,024 MiB"),
        ({"upload_bytes": 5}, "does not match"),
        ({"model_format": 0}, "Upgrade aqml"),
        ({"options": {"n_trials": 10**6}}, "n_trials"),
        ({"options": {"max_qubits": 157}}, "max_qubits"),
        ({"options": {"time_limit": float("nan")}}, "time_limit"),
        ({"title": "\x1b[2J"}, "printable"),
    ],
)
def test_an_invalid_header_is_rejected_with_its_cause(limited_server, header, cause):
    assert cause in submit_upload(limited_server, UPLOAD, **header).details()


def test_an_oversized_message_and_a_zip_bomb_are_rejected(limited_server):
    assert submit_upload(limited_server, bytes(5 << 20)).code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as bomb:
        bomb.writestr("manifest.json", bytes(100 << 20))
    assert "the limit is 64 MiB" in submit_upload(limited_server, buffer.getvalue()).details()


def test_the_server_still_runs_jobs_exports_metrics_and_expires_jobs(limited_server):
    assert not list(limited_server.data_dir.glob("jobs/*"))
    job = limited_server.create_client().submit(X, Y, n_trials=2)
    assert job.result().test_score > 0.8
    metrics = (
        urllib.request.build_opener(urllib.request.ProxyHandler({}))
        .open(f"http://{METRICS_ADDRESS}")
        .read()
        .decode()
    )
    assert "aqml_trials_total 2.0" in metrics
    assert 'aqml_budget_qpu_seconds{kind="settled"} 0.0' in metrics
    support.wait_until(lambda: limited_server.read_log_events("job expired"))
    with pytest.raises(aqml.JobNotFoundError):
        job.status()
    assert not list(limited_server.data_dir.glob("jobs/*"))
