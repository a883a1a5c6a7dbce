"""Authentication and authorization of every RPC."""

import json
import subprocess
import urllib.error
import urllib.request

import grpc
import pytest
from google.protobuf import message_factory
from grpc_reflection.v1alpha import reflection_pb2

import aqml
from aqml.v1 import admin_pb2, device_pb2, search_pb2
from tests import support
from tests.servers import QUICK_OPTIONS, SLEEPING_OPTIONS

pytestmark = pytest.mark.slow
PROTO_MODULES = search_pb2, device_pb2, admin_pb2, reflection_pb2
METHODS = [
    method
    for file in PROTO_MODULES
    for service in file.DESCRIPTOR.services_by_name.values()
    for method in service.methods
]
X, Y = support.load_iris()


def call_rpc(server, method, token, **fields):
    """Return the status code and the response bytes, without the SDK. On the wire, every RPC is a stream."""
    request = message_factory.GetMessageClass(method.input_type)(**fields).SerializeToString()
    with grpc.insecure_channel(server.address) as channel:
        stub = channel.stream_stream(f"/{method.containing_service.full_name}/{method.name}")
        try:
            return grpc.StatusCode.OK, b"".join(
                stub(iter([request]), metadata=[("authorization", f"Bearer {token}")] * bool(token))
            )
        except grpc.RpcError as error:
            return error.code(), b""


@pytest.fixture(scope="module")
def tokens_and_job(server):
    tokens = {name: server.add_user(name) for name in ("ada", "bob", "revoked")}
    support.run_cli("admin", "revoke-token", "--user", "revoked", *server.flags, check=True)
    job = server.create_client(tokens["ada"]).submit(X, Y, n_trials=6, n_seeds=1)
    job.wait()
    return tokens, job


@pytest.mark.parametrize("method", METHODS, ids=lambda method: method.name)
def test_every_rpc_requires_a_valid_token_and_hides_other_users_jobs(method, server, tokens_and_job):
    tokens, job = tokens_and_job
    fields = {"id": job.id} if "id" in method.input_type.fields_by_name else {}
    for token in (None, "guess", tokens["revoked"]):
        assert call_rpc(server, method, token, **fields)[0] == grpc.StatusCode.UNAUTHENTICATED
    code, response_bytes = call_rpc(server, method, tokens["bob"], **fields)
    if method.containing_service.name == "AdminService":
        assert code == grpc.StatusCode.PERMISSION_DENIED
    elif fields:
        assert code == grpc.StatusCode.NOT_FOUND
    assert job.id.encode() not in response_bytes
    assert job.status().has_model


def test_tokens_are_stored_hashed(server, tokens_and_job):
    stored = b"".join(path.read_bytes() for path in [server.log_path, *server.data_dir.glob("aqml.db*")])
    assert not [token for token in tokens_and_job[0].values() if token.encode() in stored]


def test_the_job_quota_is_enforced_until_it_is_reset(server):
    client = server.create_client(server.add_user("busy", "--max-jobs", "1"))
    job = client.submit(X, Y, n_trials=5000, **SLEEPING_OPTIONS)
    with pytest.raises(aqml.LimitError, match="quota is 1"):
        client.submit(X, Y)
    support.run_cli("admin", "set-quota", "busy", "--reset", "max-jobs", *server.flags, check=True)
    client.submit(X, Y).delete()
    job.cancel()  # `delete` would kill the driver and its workers


def test_credentials_persist_from_login_to_logout(server, tokens_and_job, tmp_path, monkeypatch):
    tokens, job = tokens_and_job
    monkeypatch.setenv("AQML_HOME", str(tmp_path))
    assert support.run_cli("login", server.address, input=tokens["revoked"]).returncode == 4
    support.run_cli("login", server.address, input=tokens["ada"], check=True)
    assert [row["id"] for row in json.loads(support.run_cli("jobs", "--json").stdout)] == [job.id]
    support.run_cli("jobs", "result", job.id, "-o", tmp_path / "m.aqml", check=True)
    assert aqml.load(tmp_path / "m.aqml").score(X, Y) > 0.9
    support.run_cli("logout", check=True)
    assert not list(tmp_path.glob("login/*"))


def test_a_non_loopback_listen_address_requires_tls(tmp_path):
    result = support.run_cli("serve", "--listen", "0.0.0.0:0", "--data-dir", tmp_path)
    assert (result.returncode, "needs TLS" in result.stderr) == (2, True)


def test_the_sdk_uses_plaintext_only_on_loopback(monkeypatch):
    channel_kinds, create_channel = [], grpc.insecure_channel
    for kind in ("insecure_channel", "secure_channel"):
        monkeypatch.setattr(
            grpc, kind, lambda *_, kind=kind: channel_kinds.append(kind) or create_channel("127.0.0.1:1")
        )
    for address in ("lab.example.org:1", "192.0.2.1:1", "localhost.example.org:1", "localhost:1"):
        aqml.Client(address, "token").close()
    assert channel_kinds == ["secure_channel"] * 3 + ["insecure_channel"]


def test_the_dashboard_requires_its_key_and_lists_only_the_users_studies(server, tokens_and_job):
    tokens, job = tokens_and_job
    server.create_client(tokens["bob"]).submit(X, Y, n_trials=1, **QUICK_OPTIONS).wait()
    command = [
        *support.AQML,
        "dashboard",
        "--no-browser",
        "--server",
        server.address,
        "--token",
        tokens["ada"],
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            browser = urllib.request.build_opener(
                urllib.request.HTTPCookieProcessor(), urllib.request.ProxyHandler({})
            )
            api = url.partition("?")[0] + "api/studies"
            with pytest.raises(urllib.error.HTTPError, match="403"):
                browser.open(api)
            assert b"Optuna" in browser.open(url).read()
            [summary] = json.load(browser.open(api))["study_summaries"]
            study = json.load(browser.open(f"{api}/{summary['study_id']}"))
        finally:
            process.terminate()
    assert summary["study_name"].startswith(job.id)
    assert study["objective_names"] == ["validation score", "QPU seconds"]
    assert study["trials"][0]["values"] == list(job.trials().loc[0, ["score", "qpu_seconds"]])
    assert {"family", "embedding", "depth"} <= {param["name"] for param in study["trials"][0]["params"]}


def test_grpcurl_lists_and_calls_the_service(server):
    def run_grpcurl(*arguments):
        header = f"authorization: Bearer {server.token}"
        command = [support.find_executable("grpcurl"), "-plaintext", "-H", header, server.address, *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    assert "aqml.v1.SearchService" in run_grpcurl("list").split()
    assert json.loads(run_grpcurl("aqml.v1.SearchService/GetCaller"))["user"] == "admin"


def test_the_protos_pass_buf_lint():
    result = subprocess.run(
        [support.find_executable("buf"), "lint"], cwd=support.ROOT, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout
