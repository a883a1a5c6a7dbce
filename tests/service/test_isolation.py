"""One user's requests cannot stall `aqml serve` for another."""

import urllib.request

import numpy as np
import psutil
import pytest

import aqml
from aqml.api.submission import build_submission
from aqml.formats.upload import UPLOAD_FORMAT
from tests import support
from tests.broker.helpers import compute_exact_values
from tests.servers import QUICK_OPTIONS, SLEEPING_OPTIONS, Server, find_free_port
from tests.service.workloads import (
    DEVICE,
    RawClient,
    list_busy_workers,
    list_workers,
    make_device_request,
    make_long_device_request,
    send_request,
)

pytestmark = pytest.mark.slow
X, Y = support.load_iris()
SECRETS = {
    "AQML_IBM_KEY": "secret-ibm-key",
    "PGPASSWORD": "secret-password",
    "RAY_AUTH_TOKEN": "secret-token",
}
METRICS_ADDRESS = f"127.0.0.1:{find_free_port()}"


@pytest.fixture(scope="module")
def device_server(tmp_path_factory):
    flags = "--devices", DEVICE, "--metrics-listen", METRICS_ADDRESS
    with Server(tmp_path_factory.mktemp("isolation"), *flags, environment=SECRETS) as server:
        server.other_token = server.add_user("other")
        yield server


def count_tasks(state):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    metrics = opener.open(f"http://{METRICS_ADDRESS}").read().decode()
    return float(metrics.partition(f'aqml_tasks{{state="{state}"}} ')[2].split()[0])


def test_long_calls_and_stalled_uploads_block_no_other_user_and_end_with_their_client(device_server):
    other_client, request = (
        device_server.create_client(device_server.other_token),
        make_device_request(shots=4000),
    )
    with RawClient(device_server.address, device_server.token) as client:
        calls = [client.start_device_request(make_long_device_request(seed)) for seed in range(6)]
        calls += [client.start_device_request(request, stall=True) for _ in range(4)]
        support.wait_until(lambda: count_tasks("running") + count_tasks("waiting") == 6)
        np.testing.assert_allclose(
            send_request(device_server, request, device_server.other_token).values[0],
            compute_exact_values(request.experiments[0]),
            atol=0.08,
        )
        assert other_client.submit(X, Y, n_trials=1, **QUICK_OPTIONS).wait().state == "succeeded"
        assert list_busy_workers(device_server)
        assert not any(call.done() for call in calls)
    support.wait_until(lambda: count_tasks("running") + count_tasks("waiting") == 0)
    support.wait_until(lambda: not list_busy_workers(device_server))
    support.wait_until(lambda: not list(device_server.data_dir.glob("device-calls/*")))


def test_an_abandoned_validation_is_killed_and_queues_no_job(device_server):
    client = device_server.create_client()
    client.submit(X, Y, n_trials=1, **QUICK_OPTIONS).delete()
    workers = list_workers(device_server)
    for worker in workers:  # simulates a slow validation
        worker.suspend()
    with RawClient(device_server.address, device_server.token) as raw_client:
        raw_client.start_submission(UPLOAD_FORMAT.pack(build_submission(X, Y, {}).upload))
        support.wait_until(lambda: count_tasks("running") == 1)
    support.wait_until(lambda: count_tasks("running") == 0)
    support.wait_until(lambda: not all(worker.is_running() for worker in workers))
    for worker in filter(psutil.Process.is_running, workers):
        worker.resume()
    assert client.jobs() == []


def test_a_job_that_loses_its_only_cpu_frees_it_for_another_user(device_server):
    client = device_server.create_client()
    long_jobs = [client.submit(X, Y, n_trials=10_000, **SLEEPING_OPTIONS) for _ in range(2)]
    support.wait_until(lambda: all(job.status().trials_done for job in long_jobs))
    job = device_server.create_client(device_server.other_token).submit(X, Y, n_trials=1, **QUICK_OPTIONS)
    support.wait_until(lambda: job.status().ended)
    assert [submitted.status().state for submitted in (job, *long_jobs)] == [
        "succeeded",
        "running",
        "running",
    ]
    job.delete()
    trial_count = long_jobs[1].status().trials_done
    support.wait_until(lambda: long_jobs[1].status().trials_done > trial_count + 20)
    for long_job in long_jobs:
        long_job.delete()


def test_a_device_request_over_the_limit_is_rejected(device_server):
    with pytest.raises(aqml.LimitError, match="200 circuits at 1,000,000 shots"):
        send_request(device_server, make_device_request(row_count=200, shots=1_000_000))


def test_workers_get_no_credentials(device_server):
    send_request(device_server, make_device_request())
    environments = [worker.environ() for worker in list_workers(device_server)]
    assert environments
    assert not any(SECRETS.keys() & environment.keys() for environment in environments)


def test_sigterm_ends_the_server_and_its_simulations(device_server):
    """It stops the module's server, so it is last."""
    with RawClient(device_server.address, device_server.token) as client:
        for seed in range(6):
            client.start_device_request(make_long_device_request(seed))
        support.wait_until(lambda: count_tasks("running") + count_tasks("waiting") == 6)
        assert not device_server.stop()
    assert device_server.process.returncode == 0
