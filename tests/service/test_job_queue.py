"""Job slots, concurrent cancellation, restoring and health, on a service in the test's own process."""

import contextlib
import functools
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import aqml
from aqml.api.submission import build_submission
from aqml.formats.upload import UPLOAD_FORMAT
from aqml_server.service import endpoint
from aqml_server.service.jobs.cpu_allocation import DRIVER_BYTES
from aqml_server.service.rpc import heartbeats
from aqml_server.store.jobs import JobRow
from tests import support
from tests.service.in_process import InProcessService
from tests.service.workloads import RawClient, make_long_device_request

X, Y = support.load_iris()


@pytest.fixture
def service(tmp_path, monkeypatch):
    monkeypatch.setattr(endpoint, "HEALTH_PROBE_INTERVAL_SECONDS", 0.05)
    monkeypatch.setattr(endpoint, "HEALTH_PROBE_TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(heartbeats, "HEARTBEAT_INTERVAL_SECONDS", 0.05)
    with InProcessService(tmp_path).run() as running:
        yield running


def test_a_second_user_gets_half_of_the_cpus_from_sixteen_running_jobs(service):
    service.call_on_loop(service.context.queue.resize, 64)
    for index in range(20):
        service.add_job("ada", f"a{index}")
    assert service.count_leases() == ({"ada": 16}, {"ada": 64})
    service.add_job("bob", "b")
    assert service.count_leases() == ({"ada": 16, "bob": 1}, {"ada": 32, "bob": 32})
    for index in range(20):
        service.add_job("bob", f"b{index}")
    assert service.count_leases() == ({"ada": 16, "bob": 8}, {"ada": 32, "bob": 32})


def test_memory_admission_delays_only_the_same_users_jobs(service):
    service.call_on_loop(service.context.queue.resize, 64)
    for job_id in ("a0", "a1", "a2", "b0"):
        directory = service.context.directories[job_id]
        directory.scratch.mkdir(parents=True)
        directory.write_memory_estimate(45 * DRIVER_BYTES)
        service.add_job("ada" if job_id.startswith("a") else "bob", job_id)
    assert service.count_leases()[0] == {"ada": 2, "bob": 1}


@pytest.mark.parametrize("cpu_count", [0, 64])
def test_concurrent_cancels_and_deletes_find_the_job_or_find_it_deleted(service, cpu_count):
    def attempt_call(call):
        with contextlib.suppress(aqml.JobNotFoundError):
            call()
            return True
        return False

    service.call_on_loop(service.context.queue.resize, cpu_count)
    client = service.create_client("ada")
    with ThreadPoolExecutor(6) as pool:
        for _ in range(8):
            job = client.submit(X, Y)
            cancel = functools.partial(job.cancel, wait=False)
            assert sum(list(pool.map(attempt_call, [cancel, job.delete] * 3))[1::2]) == 1
        job = client.submit(X, Y)
        assert all(pool.map(attempt_call, [functools.partial(job.cancel, wait=False)] * 6))
    job.delete()
    assert (client.jobs(), service.context.queue.runs, service.context.directories.list_job_ids()) == (
        [],
        {},
        set(),
    )


def test_a_job_of_another_local_service_is_not_cancelled(service):
    service.context.jobs.add(JobRow("other", "ada", "other", "", "{}", time.time()))
    with pytest.raises(aqml.ServerError, match="run by another program"):
        service.create_client("ada").job("other").cancel()


@pytest.mark.parametrize(
    ("fields", "expected_state"), [({}, "succeeded"), ({"cancelling": True}, "cancelled")]
)
def test_a_job_that_ended_between_the_backup_copies_keeps_its_model(
    service, wine_model, fields, expected_state
):
    directory = service.context.directories["restored"]
    directory.path.mkdir()
    wine_model.save(directory.model)
    service.add_job("ada", "restored", state="running", trials_done=2, **fields)
    job = service.create_client("ada").job("restored")
    assert job.result().test_score == wine_model.test_score
    assert (job.status().state, job.status().trials_done) == (expected_state, 6)
    assert list(job.trials()["trial"]) == list(range(6))


def test_a_restored_job_with_a_truncated_model_fails_with_the_cause(service, wine_model):
    directory = service.context.directories["restored"]
    directory.path.mkdir()
    wine_model.save(directory.model)
    directory.model.write_bytes(directory.model.read_bytes()[:100])
    service.add_job("ada", "restored", state="running")
    with pytest.raises(aqml.ModelFileError, match="restored model file is damaged"):
        service.create_client("ada").job("restored").result()


def test_readiness_but_not_liveness_fails_while_tokens_cannot_be_checked(service):
    with grpc.insecure_channel(service.address) as channel:
        statuses = health_pb2.HealthCheckResponse

        def get_health(name=""):
            return (
                health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=name)).status
            )

        assert get_health() == statuses.SERVING
        service.is_database_stalled = True
        support.wait_until(lambda: get_health() == statuses.NOT_SERVING)
        assert get_health(endpoint.LIVENESS_SERVICE) == statuses.SERVING
        service.is_database_stalled = False
        support.wait_until(lambda: get_health() == statuses.SERVING)


@pytest.mark.slow
def test_a_device_call_sends_heartbeats_and_a_retry_joins_it(service):
    leases = service.context.broker.workers.leases

    def list_simulations():
        return [lease for lease in leases.active + leases.waiting if lease.queue == "simulation"]

    with RawClient(service.address, "ada") as client:
        first_call = client.start_device_request(make_long_device_request(), "same")
        [lease] = support.wait_until(list_simulations)
        retry = client.start_device_request(make_long_device_request(), "same")
        assert [next(retry).chunk for _ in range(3)] == [b""] * 3
        first_call.cancel()
        assert [next(retry).chunk for _ in range(40)] == [b""] * 40  # past the abandon timeout
        assert list_simulations() == [lease]
        client.cancel_device_request("same")
        assert list_simulations() == []
        with pytest.raises(grpc.RpcError, match="was cancelled"):
            list(retry)


def test_a_users_stalled_uploads_delay_no_other_user(service):
    upload = UPLOAD_FORMAT.pack(build_submission(X, Y, {}).upload)
    with RawClient(service.address, "ada") as client:
        for _ in range(12):
            client.start_submission(upload, stall=True)
        support.wait_until(lambda: len(service.context.directories.list_job_ids()) == 8)
        job = service.create_client("bob").submit(X, Y)
    support.wait_until(lambda: service.context.directories.list_job_ids() == {job.id})
