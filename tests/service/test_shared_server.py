"""Searches through `aqml serve`, on Ray Tune."""

import stat

import grpc
import numpy as np
import pennylane as qml
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

import aqml
from tests import support
from tests.servers import QUICK_OPTIONS, SLEEPING_OPTIONS

pytestmark = pytest.mark.slow
X, Y = support.load_iris()


def shifted_embedding(features, wires):
    for wire in wires:
        qml.RY(features[wire] + 1, wire)


def has_concurrent_trials(job):
    """Return whether the finished trials of two workers overlap in time."""
    trials = job.trials()
    if trials.empty:
        return False
    spans = trials[["worker", "started", "ended"]]
    pairs = spans.merge(spans, how="cross")
    return not pairs.query("worker_x != worker_y and started_x < ended_y and started_y < ended_x").empty


def test_a_search_runs_every_trial_and_returns_its_model(server):
    job = server.create_client().submit(X, Y, n_trials=30)
    states = [status.state for status in job.watch()]
    assert states[-1] == "succeeded"
    assert list(job.trials()["trial"]) == list(range(30))
    assert job.result().score(X, Y) > 0.93


def test_trials_run_concurrently_in_two_ray_workers(server):
    # The job cannot finish before the second worker has started.
    job = server.create_client().submit(X, Y, n_trials=10_000, **SLEEPING_OPTIONS)
    try:
        support.wait_until(lambda: has_concurrent_trials(job))
    finally:
        job.cancel()  # `delete` would kill the driver and its workers


def test_a_server_and_a_local_search_find_the_same_model(server):
    options = {"n_trials": 20, "cv": 3, "n_seeds": 1}
    remote_model = aqml.find_model(
        *support.make_regression_data(), server=server.address, token=server.token, **options
    )
    assert np.array_equal(
        remote_model.predict(X[:, :3]),
        support.run_search(*support.make_regression_data(), **options).predict(X[:, :3]),
    )


def test_a_50_mb_table_is_uploaded_whole(server):
    table = np.random.default_rng(0).normal(size=(330_000, 20))
    options = {"n_trials": 1, "families": "reservoir", "max_qubits": 2}
    model = server.create_client().submit(table, table[:, 3] > 0, **options).result()
    assert table.nbytes > 50e6
    assert model.notes[0].startswith("Read 330,000 rows")


def test_custom_circuits_need_no_code_on_the_server(server):
    options = {
        "embeddings": shifted_embedding,
        "layers": qml.BasicEntanglerLayers,
        "max_qubits": 4,
        "n_trials": 3,
    }
    model = server.create_client().submit(X, Y, **options).result()
    assert (model.settings["embedding"], model.settings["layer_1"]) == (
        "custom:shifted_embedding",
        "custom:BasicEntanglerLayers",
    )
    assert model.score(X, Y) > 0.85


def test_a_clustering_search_recovers_the_clusters(server):
    rows, y_true = support.make_cluster_data()
    clusters = server.create_client().submit(rows, n_clusters=3, n_trials=3, n_seeds=1).result().predict(rows)
    assert len(set(zip(clusters, y_true, strict=True))) == 3


def test_a_metric_import_path_is_rejected(server):
    with pytest.raises(aqml.OptionError, match="runs no code of yours"):
        server.create_client().submit(X, Y, metric="sklearn.metrics:accuracy_score")


def test_a_bad_option_is_refused_before_it_is_queued(server):
    initial_job_count = len(server.create_client().jobs())
    with pytest.raises(aqml.OptionError, match="Did you mean 'qnn'"):
        server.create_client().submit(X, Y, families="qnm")
    assert len(server.create_client().jobs()) == initial_job_count


def test_cancel_keeps_the_best_model_and_delete_removes_it(server):
    client = server.create_client()
    job = client.submit(X, Y, n_trials=5000)
    support.wait_until(lambda: job.status().trials_done >= 5)
    assert job.cancel().state == "cancelled"
    assert client.job(job.id).result().score(X, Y) > 0.9
    assert client.jobs()[0].id == job.id
    job.delete()
    with pytest.raises(aqml.JobNotFoundError):
        job.status()
    assert not list(server.data_dir.glob(f"**/{job.id}"))


def test_submission_is_idempotent_by_request_id(server):
    options = QUICK_OPTIONS | {"n_trials": 1, "request_id": "nightly"}
    first, second = (server.create_client().submit(X, Y, **options) for _ in range(2))
    assert first.id == second.id
    assert second.wait().trials_done == 1


def test_health_needs_no_token_and_reflection_lists_the_services(server):
    with grpc.insecure_channel(server.address) as channel:
        check_health = health_pb2_grpc.HealthStub(channel).Check
        # The status is NOT_SERVING for one interval after a probe times out on a loaded machine.
        serving = health_pb2.HealthCheckResponse.SERVING
        support.wait_until(lambda: check_health(health_pb2.HealthCheckRequest()).status == serving)
        [response] = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo(
            iter([reflection_pb2.ServerReflectionRequest(list_services="")]),
            metadata=[("authorization", f"Bearer {server.token}")],
        )
    assert "aqml.v1.SearchService" in [service.name for service in response.list_services_response.service]


def test_only_the_owner_can_read_the_data_directory(server):
    assert stat.S_IMODE(server.data_dir.stat().st_mode) == 0o700
    assert stat.S_IMODE((server.data_dir / "admin.token").stat().st_mode) == 0o600
