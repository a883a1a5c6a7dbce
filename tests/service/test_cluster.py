import time

import psutil
import pytest

from tests import support
from tests.network import run_in_network_namespace
from tests.ray_cluster import RayCluster
from tests.servers import QUICK_OPTIONS, SLEEPING_OPTIONS, Server


@pytest.mark.slow
@run_in_network_namespace
def test_a_search_runs_on_two_nodes_and_continues_after_one_fails(tmp_path):
    with RayCluster(hidden_directory=tmp_path / "data") as cluster:
        head_node, worker_node = cluster.add_node(1), cluster.add_node(1)
        with Server(tmp_path, "--ray-address", cluster.address, environment=cluster.environment) as server:
            # Too many trials to finish, so the job is running however long the second worker takes to start.
            client = server.create_client()
            job = client.submit(*support.load_iris(), n_trials=10_000, **SLEEPING_OPTIONS)

            def has_run_trial(node):
                pids = {str(process.pid) for process in psutil.Process(node.pid).children(recursive=True)}
                return any(worker.partition(":")[2] in pids for worker in job.trials().get("worker", ()))

            support.wait_until(lambda: has_run_trial(head_node) and has_run_trial(worker_node))
            cluster.kill_node(worker_node)
            killed_at = time.time()

            def has_trial_after_kill():
                """Trials are recorded in order, so this follows the retry of the one on the killed node."""
                trials = job.trials()
                return sum(started.timestamp() > killed_at for started in trials["started"]) >= 5

            support.wait_until(has_trial_after_kill)
            trials = job.trials()
            assert list(trials["trial"]) == list(range(len(trials)))
            assert "failed" not in set(trials["state"])
            assert job.cancel().has_model
            next_job = client.submit(*support.load_iris(), n_trials=3, **QUICK_OPTIONS)
            assert next_job.wait().state == "succeeded"
