"""Jobs survive failures of the server, its database and its workers."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

import aqml
from aqml_server.service.processes.ray_node_process import RayNodeProcess
from tests import support
from tests.servers import QUICK_OPTIONS, SLEEPING_OPTIONS, Server

pytestmark = pytest.mark.slow
X, Y = support.load_iris()


def wait_for_trials(job, trial_count):
    support.wait_until(lambda: job.status().trials_done >= trial_count)
    return job.trials()


def find_children(server, module):
    return [child for child in psutil.Process(server.process.pid).children() if module in read_command(child)]


def read_command(process):
    try:
        return " ".join(process.cmdline())
    except psutil.NoSuchProcess:
        return ""


def assert_all_trials_complete(job, trial_count, *snapshots):
    assert (job.wait().state, job.last_status.trials_done) == ("succeeded", trial_count)
    trials = job.trials().set_index("trial")
    assert list(trials.index) == list(range(trial_count))
    assert "failed" not in set(trials["state"])
    for snapshot in snapshots:  # no trial was run again
        assert list(trials.loc[snapshot["trial"], "ended"]) == list(snapshot["ended"])


def assert_running(job, trial_count):
    """Assert that the job has trials left, so that a fault injected next to this call interrupts it."""
    status = job.status()
    assert (status.state, status.trials_done < trial_count) == ("running", True)


def read_documented_commands(heading, database_url):
    """Return the shell commands under `heading` in docs/deployment.md that apply to this database."""
    excluded_comment = "# SQLite only" if database_url else "# PostgreSQL only"
    return [
        line for line in support.read_deployment_example(heading).splitlines() if excluded_comment not in line
    ]


def make_shell_environment(server, backup_directory):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return server.process_environment | {
        "DATA": str(server.data_dir),
        "BACKUP": str(backup_directory),
        "PATH": path,
    }


def back_up_server(server, backup_directory):
    backup_directory.mkdir()
    commands = read_documented_commands("Backup", server.environment["AQML_DATABASE_URL"])
    support.find_executable(commands[0].split()[0])
    environment = make_shell_environment(server, backup_directory)
    subprocess.run(["sh", "-ec", "\n".join(commands)], env=environment, check=True)


def create_restored_server(directory, backup_directory, database_url):
    server = Server(directory, environment={"AQML_DATABASE_URL": database_url})
    server.data_dir.mkdir(parents=True)
    server.environment = make_shell_environment(server, backup_directory)
    *commands, serve = read_documented_commands("Restore", database_url)
    server.command = [
        "sh",
        "-ec",
        "\n".join([*commands, f"exec {serve} --listen {server.address} --workers 1"]),
    ]
    return server


def test_a_killed_server_resumes_its_jobs_and_its_backup_restores(database_url, tmp_path, request):
    # With two workers both jobs run at once. With one, the second stays queued through both restarts.
    flags = "--workers", "1" if database_url else "2"
    with (
        ThreadPoolExecutor() as pool,
        Server(tmp_path, *flags, environment={"AQML_DATABASE_URL": database_url}) as server,
        server.create_client(ada_token := server.add_user("ada")) as client,
    ):
        job = client.submit(X, Y, n_trials=60, **SLEEPING_OPTIONS)
        queued_job = client.submit(X, Y, n_trials=3, **QUICK_OPTIONS)
        result_future = pool.submit(client.job(job.id).result)  # the client must reconnect automatically
        first = wait_for_trials(job, 10)
        assert not server.stop(kill=True)
        server.start()
        second = wait_for_trials(job, job.status().trials_done + 10)
        assert not server.stop()
        assert server.process.returncode == 0
        server.start()
        assert_all_trials_complete(job, 60, first, second)
        # The job was running at SIGKILL and at SIGTERM: each restart resumed it with trials left.
        start_counts = [
            event["trials"] for event in server.read_log_events("job started") if event["job"] == job.id
        ]
        assert len(start_counts) == 3
        assert 0 == start_counts[0] < start_counts[1] < start_counts[2] < 60
        assert_all_trials_complete(queued_job, 3)
        predictions = result_future.result().predict(X)

        second_server = subprocess.run(
            [
                *server.command,
                "--listen",
                "127.0.0.1:0",
                *(["--data-dir", tmp_path / "other"] * bool(database_url)),
            ],
            env=server.process_environment,
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert (second_server.returncode, "Another aqml server" in second_server.stderr) == (4, True)

        back_up_server(server, tmp_path / "backup")
        support.run_cli("admin", "revoke-token", "--user", "ada", *server.flags, check=True)
    restored_url = database_url and request.getfixturevalue("postgres").create_database()
    with create_restored_server(tmp_path / "restored", tmp_path / "backup", restored_url) as restored:
        for old_token in (ada_token, server.token):
            with pytest.raises(aqml.AuthenticationError):
                restored.create_client(old_token).jobs()
        new_token = support.run_cli("admin", "issue-token", "ada", *restored.flags, check=True).stdout.strip()
        restored_job = restored.create_client(new_token).job(job.id)
        assert np.array_equal(restored_job.result().predict(X), predictions)
        assert_all_trials_complete(restored_job, 60, first)


def test_ray_starts_after_a_timeout_and_a_failure_with_a_long_tmpdir(tmp_path):
    (temp_directory := tmp_path / ("t" * 48)).mkdir()
    server = Server(tmp_path, "--workers", "1", environment={"TMPDIR": str(temp_directory)})
    launcher = f"""
import {RayNodeProcess.__module__} as module
from aqml.cli import main
module._START_TIMEOUTS_SECONDS = (0.01, *module._START_TIMEOUTS_SECONDS)
main()
"""
    server.command[: len(support.AQML)] = [sys.executable, "-c", launcher]
    with server:
        support.wait_until(lambda: server.read_log_events("ray did not start"))
        [node] = support.wait_until(lambda: find_children(server, "service.processes.ray_node"))
        support.wait_until(node.children)
        node.suspend()
        node_directory = node.cmdline()[-1]
        abandoned_processes = node.children(recursive=True)
        job = server.create_client().submit(X, Y, n_trials=2, **QUICK_OPTIONS)
        assert job.status().state == "queued"
        node.kill()
        assert_all_trials_complete(job, 2)
        causes = [event["cause"] for event in server.read_log_events("ray did not start")]
        assert causes[:2] == ["timeout after 0.01 s", "the node exited"]
        assert not support.wait_for_exit(abandoned_processes)
        assert not Path(node_directory).exists()


def test_a_server_killed_while_its_driver_joins_ray_leaves_no_process(tmp_path):
    server = Server(tmp_path).start()
    support.wait_until(lambda: find_children(server, "service.processes.driver"))
    assert not server.stop(kill=True)


def test_a_job_survives_a_postgresql_restart(postgres, tmp_path):
    environment = {"AQML_DATABASE_URL": postgres.create_database()}
    with Server(tmp_path, "--workers", "1", environment=environment) as server:
        job = server.create_client().submit(X, Y, n_trials=40, **SLEEPING_OPTIONS)
        snapshot = wait_for_trials(job, 10)
        postgres.run_pg_ctl("stop")
        try:  # only a running job logs this
            support.wait_until(lambda: server.read_log_events("waiting for the database"))
        finally:
            postgres.run_pg_ctl("start")
        assert_all_trials_complete(job, 40, snapshot)


def test_a_killed_worker_loses_no_finished_trial(server):
    job = server.create_client().submit(X, Y, n_trials=60, **SLEEPING_OPTIONS)
    snapshot = wait_for_trials(job, 10)
    psutil.Process(int(snapshot["worker"].iloc[-1].partition(":")[2])).kill()
    assert_running(job, 60)
    assert_all_trials_complete(job, 60, snapshot)


def test_a_killed_driver_fails_only_its_job(server):
    client = server.create_client()
    job = client.submit(X, Y, n_trials=5000, **SLEEPING_OPTIONS)
    wait_for_trials(job, 3)
    assert_running(job, 5000)
    for driver in find_children(server, "service.processes.driver"):
        driver.kill()
    with pytest.raises(aqml.SearchError, match="lack of memory"):
        job.result()
    assert_all_trials_complete(client.submit(X, Y, n_trials=2, **QUICK_OPTIONS), 2)


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_model_write_error_fails_only_its_job(server):
    client = server.create_client()
    job = client.submit(X, Y, n_trials=40, **SLEEPING_OPTIONS)
    wait_for_trials(job, 1)
    for driver in find_children(server, "service.processes.driver"):
        driver.rlimit(psutil.RLIMIT_FSIZE, (1000, 1000))
    assert_running(job, 40)
    with pytest.raises(aqml.SearchError, match="disk space"):
        job.result()
    assert_all_trials_complete(client.submit(X, Y, n_trials=2, **QUICK_OPTIONS), 2)


def test_a_second_users_job_gets_a_worker_from_a_running_job(server):
    long_job = server.create_client().submit(X, Y, n_trials=10_000, **SLEEPING_OPTIONS)
    support.wait_until(lambda: len(set(long_job.trials().get("worker", ()))) == 2)
    second_client = server.create_client(server.add_user("second-user"))
    assert_all_trials_complete(second_client.submit(X, Y, n_trials=3, **QUICK_OPTIONS), 3)
    assert long_job.status().state == "running"
    long_job.cancel()
