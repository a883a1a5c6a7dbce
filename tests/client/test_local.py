"""Searches through the local service."""

import os
import re
import shlex
import signal
import stat
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

import aqml
from aqml.transport.local_service import LocalService
from aqml_server.service.local_server import MAX_RETAINED_JOBS
from tests import support

pytestmark = pytest.mark.slow
X, Y = support.load_iris()


def compute_setosa_recall(y_true, y_pred):
    return float(np.mean(y_pred[y_true == "setosa"] == "setosa"))


def test_concurrent_searches_are_deterministic_per_seed():
    def run_search(options):
        return aqml.find_model(X, Y, n_trials=24, verbose=False, **options)

    with ThreadPoolExecutor() as pool:
        first, same_seed, other_seed = pool.map(
            run_search, [{"seed": 5}, {"seed": 5, "n_cores": 1}, {"seed": 6}]
        )
    assert first.leaderboard.equals(same_seed.leaderboard)
    assert np.array_equal(first.predict_proba(X), same_seed.predict_proba(X))
    assert not np.array_equal(first.predict_proba(X), other_seed.predict_proba(X))


def test_find_model_classifies_a_csv_and_prints_progress_to_stderr(capsys):
    model = aqml.find_model(support.get_shared_file("tables/penguins.csv"), "species", n_trials=20)
    assert min(model.test_score, model.baseline_score) > 0.94
    assert set(model.predict(support.get_shared_file("tables/penguins.csv"))) == {
        "Adelie",
        "Chinstrap",
        "Gentoo",
    }
    captured = capsys.readouterr()
    assert not captured.out
    assert "classification into 3 classes" in captured.err
    assert "20/20 trials, best" in captured.err


def test_model_finder_accepts_aqmlator_arguments():
    finder = aqml.ModelFinder(
        task_type=aqml.MLTaskType.CLASSIFICATION,
        features=X.tolist(),
        classes=(Y == 2).astype(int).tolist(),
        n_cores=2,
        n_trials=8,
        n_seeds=2,
        n_epochs=3,
        device=None,
    )
    model = finder.find_model()
    assert set(model.predict(X)) == {0, 1}
    assert model.leaderboard["epochs"].max() == 3


def test_custom_metric_is_used_but_never_imported_from_a_file(tmp_path):
    labels = np.array(["setosa", "versicolor", "virginica"])[Y]
    model = aqml.find_model(X, labels, metric=compute_setosa_recall, n_trials=2, verbose=False)
    assert model.test_score == model.score(X, labels) == 1
    model.save(tmp_path / "m.aqml")
    with pytest.raises(aqml.OptionError, match="Pass it as `metric`"):
        aqml.load(tmp_path / "m.aqml").score(X, labels)


def test_local_service_requires_owner_permissions_and_token():
    service = LocalService()
    socket_directory = Path(service.address.removeprefix("unix:")).parent
    for directory in (socket_directory, Path(os.environ["AQML_HOME"]) / "local"):
        assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    with pytest.raises(aqml.AuthenticationError):
        aqml.Client(service.address, "another").jobs()
    service.stop()
    assert not socket_directory.exists()


def test_jobs_persist_across_local_clients():
    with aqml.Client() as client:
        job = client.submit(X, Y, n_trials=3)
        expected = job.result().predict_proba(X)
    with aqml.Client() as client:
        assert len(client.job(job.id).trials()) == 3
        assert np.array_equal(client.job(job.id).result().predict_proba(X), expected)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_sigint_or_sigkill_terminates_all_child_processes(signal_number):
    command = [*support.AQML, "find", support.WINE, "--target", "cultivar", "--n-trials", "5000"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        support.wait_until(lambda: len(psutil.Process(process.pid).children(recursive=True)) >= 3)
        descendants = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal_number)
        assert "Traceback" not in process.communicate(timeout=30)[1]
    assert process.returncode in (130, -signal.SIGKILL)
    assert not support.wait_for_exit(descendants)
    with aqml.Client() as client:
        assert client.jobs()[0].wait().state == "cancelled"


def wait_for_running_job(client, min_trials):
    def find_job():
        job = next(iter(client.jobs()), None)
        return (
            job if job and job.last_status.trials_done >= min_trials and not job.last_status.ended else None
        )

    return support.wait_until(find_job)


def test_sigint_prints_the_command_that_fetches_the_best_model(tmp_path):
    command = [*support.AQML, "find", support.WINE, "--target", "cultivar", "--n-trials", "5000"]
    with aqml.Client() as client, subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        wait_for_running_job(client, min_trials=12)
        process.send_signal(signal.SIGINT)
        stderr = process.communicate(timeout=90)[1]
    assert process.returncode == 130
    support.run_cli(*shlex.split(re.search("run: aqml (.*)", stderr)[1]), cwd=tmp_path, check=True)
    model = aqml.load(tmp_path / "model.aqml")
    assert 12 <= len(model.leaderboard) < 5000
    assert model.score(support.WINE, "cultivar") > 0.9


def test_second_sigint_raises_keyboard_interrupt():
    script = "import aqml, sys; aqml.find_model(sys.argv[1], 'cultivar', n_trials=5000, verbose=False)"
    command = [sys.executable, "-c", script, support.WINE]
    with aqml.Client() as client, subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        job = wait_for_running_job(client, min_trials=1)
        descendants = psutil.Process(process.pid).children(recursive=True)
        get_worker_process(job).parent().suspend()  # the driver, so that it cannot finish in between
        process.send_signal(signal.SIGINT)
        assert "Ctrl-C again" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[1].endswith("KeyboardInterrupt\n")
    assert not support.wait_for_exit(descendants)


def get_worker_process(job):
    return psutil.Process(int(job.trials()["worker"].iloc[-1].partition(":")[2]))


def test_a_killed_worker_does_not_change_the_model():
    with aqml.Client() as client:
        job = client.submit(X, Y, n_trials=30)
        wait_for_running_job(client, min_trials=1)
        get_worker_process(job).kill()
        model = job.result()
    assert model.leaderboard.equals(support.run_search(X, Y, n_trials=30).leaderboard)


def test_second_client_does_not_evict_jobs_of_an_open_client():
    with aqml.Client() as client:
        job = client.submit(X, Y, n_trials=1)
        job.wait()
        later_jobs = [client.submit(X, Y, n_trials=1) for _ in range(MAX_RETAINED_JOBS + 1)]
        for later_job in reversed(later_jobs):
            later_job.cancel()
        aqml.Client().close()
        assert job.result().score(X, Y) > 0.9


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_full_disk_is_reported(tmp_path, monkeypatch):
    monkeypatch.setenv("AQML_HOME", str(tmp_path))
    with aqml.Client() as client:
        job = client.submit(X, Y, n_trials=5000)
        wait_for_running_job(client, min_trials=1)
        service = get_worker_process(job).parent().parent()
        service.rlimit(psutil.RLIMIT_FSIZE, (0, 0))
        with pytest.raises(aqml.SearchError, match="disk space"):
            job.result()


def test_a_script_needs_no_main_guard_and_may_shadow_a_library(tmp_path):
    (tmp_path / "optuna.py").write_text("raise SystemExit('the wrong module')")
    script = f"""
        import aqml
        print(aqml.find_model({str(support.WINE)!r}, "cultivar", n_trials=1).family)
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    run = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert run.stdout == "wide_kernel\n", run.stderr


def test_close_returns_although_the_channel_waits_for_an_interrupted_call():
    with aqml.Client() as client:
        client.jobs()
        channel, released = client._connection._channel, threading.Event()
        close_channel = channel.close
        channel.close = lambda: released.wait() and close_channel()
        service_process = psutil.Process(client._connection._service._process.pid)
    released.set()
    assert not service_process.is_running()
