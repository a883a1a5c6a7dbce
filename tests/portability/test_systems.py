"""A Windows Python under Wine, and on Linux the spawn start method, which macOS and Windows use."""

import asyncio
import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import trustme

import aqml
from aqml_server.broker.memory import MemoryLeases
from aqml_server.broker.worker_pool import WorkerPool, WorkerTask
from aqml_server.processes.launch import get_start_method
from aqml_server.runners import local
from tests import support
from tests.portability import sessions
from tests.runners.work_items import GetPid
from tests.servers import Server

pytestmark = pytest.mark.slow
WINE_DIRECTORY = support.ROOT / ".venv-wine"
MIB = 1 << 20


def run_program(command, directory, **variables):
    """Return the exit code and the output."""
    process = subprocess.run(
        command,
        cwd=directory,
        env=os.environ | {"AQML_HOME": "home"} | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=300,
    )
    return process.returncode, process.stdout.decode(errors="replace")


def run_session(python, name, directory, **variables):
    _, output = run_program([*python, sessions.__file__, name], directory, **variables)
    assert "Traceback" not in output, output
    assert (directory / "result.json").exists(), output
    return json.loads((directory / "result.json").read_text())


def list_processes_in(directory):
    """Wine's processes are not children of the one that started them, but they keep its working directory."""
    return [process for process in psutil.process_iter(["cwd"]) if process.info["cwd"] == str(directory)]


@pytest.fixture(scope="module")
def windows_python(tmp_path_factory):
    if not (WINE_DIRECTORY / "numba").exists():
        (pytest.fail if os.getenv("CI") else pytest.skip)("scripts/install-wine has not been run")
    wine, directory = support.ROOT / "scripts" / "wine", tmp_path_factory.mktemp("wine")
    run_detached = functools.partial(
        subprocess.run,
        cwd=directory,
        env=os.environ | {"WINEPREFIX": str(WINE_DIRECTORY / "prefix")},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    # Wine's own services start once, so that they hold neither a test's pipe nor its directory.
    run_detached(["wineserver", "--persistent"])
    run_detached([wine, "cmd", "/c", "exit"], check=True)
    yield [wine, WINE_DIRECTORY / "venv" / "Scripts" / "python.exe"]
    run_detached(["wineserver", "--kill"])


@pytest.fixture(params=["win32", "linux"])
def python(request, monkeypatch):
    """Return the command of a Python that spawns its workers."""
    if request.param == "win32":
        return request.getfixturevalue("windows_python")
    monkeypatch.setenv("AQML_START_METHOD", "spawn")
    return [sys.executable]


def check_model_files(result, directory):
    """The session's model predicts here as it did there, and its files hold the labels."""
    model = aqml.load(directory / "model.aqml")
    assert model.test_score > 0.9
    assert not model.leaderboard["state"].eq("failed").any()
    assert np.allclose(model.predict_proba(directory / "table.csv"), result["probabilities"])
    labels = (directory / "labels.csv").read_text(encoding="utf-8").splitlines()[1:]
    assert labels == list(model.predict(directory / "table.csv"))
    report = (directory / "report.html").read_text(encoding="utf-8")
    assert all(label in report for label in sessions.LABELS.values())


def test_a_local_search_saves_loads_predicts_and_reports(python, request, tmp_path):
    result = run_session(python, "search_and_use_model", tmp_path)
    assert result["platform"] == request.node.callspec.params["python"]
    assert not support.wait_for_exit(list_processes_in(tmp_path))
    check_model_files(result, tmp_path)


def test_the_local_service_replaces_workers_checks_tokens_and_exits_with_its_parent(python, tmp_path):
    result = run_session(python, "control_local_service", tmp_path)
    assert result["address"].startswith({"win32": "127.0.0.1:", "linux": "unix:"}[result["platform"]])
    assert "spawn_main" in str(result["worker_command"])
    assert (result["cancelled_state"], result["cancelled_score"] > 0.8) == ("cancelled", True)
    assert (result["token_error"], result["device_error"]) == ("AuthenticationError", "OptionError")
    assert not support.wait_for_exit(list_processes_in(tmp_path))


def test_windows_searches_on_a_server_over_tls(windows_python, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        pem := tmp_path / "tls.pem"
    )
    with Server(tmp_path, "--tls-cert", pem, "--tls-key", pem, "--workers", "1") as server:
        variables = {"AQML_SERVER": server.address, "AQML_TOKEN": server.token, "AQML_CA_CERT": "ca.pem"}
        result = run_session(windows_python, "search_and_use_model", tmp_path, **variables)
        assert len(server.read_log_events("job started")) == 1
    assert result["platform"] == "win32"
    check_model_files(result, tmp_path)


def test_a_spawned_broker_worker_has_no_credentials_and_is_killed_over_its_lease(monkeypatch):
    monkeypatch.setenv("AQML_START_METHOD", "spawn")
    monkeypatch.setenv("AQML_IBM_KEY", "secret")
    pool = WorkerPool(MemoryLeases(200 * MIB, cpu_count=1))

    def evaluate(code):
        return asyncio.run(pool.run(WorkerTask("ada", "planning", eval, (code, {}), lease_bytes=20 * MIB)))

    worker = psutil.Process(evaluate("__import__('os').getpid()"))
    assert worker.ppid() == os.getpid()
    assert "AQML_IBM_KEY" not in worker.environ()
    with pytest.raises(aqml.LimitError, match="more than 150 MiB"):
        evaluate("b'x' * (200 << 20), __import__('time').sleep(600)")
    assert not support.wait_for_exit([worker])


def test_a_busy_spawned_broker_worker_exits_with_the_server(tmp_path):
    script = """if True:
        import asyncio
        from aqml_server.processes.worker import WorkerProcess
        code = "import os, pathlib; pathlib.Path('started').touch(); os.kill(os.getppid(), 9)\\nwhile True: pass"
        asyncio.run(WorkerProcess(frozenset()).call(exec, (code, {}), {}))
    """
    run_program([sys.executable, "-c", script], tmp_path, AQML_START_METHOD="spawn")
    assert Path(tmp_path, "started").exists()
    assert not support.wait_for_exit(list_processes_in(tmp_path))


def test_an_unknown_start_method_is_refused(monkeypatch):
    monkeypatch.setenv("AQML_START_METHOD", "forkserver")
    with pytest.raises(aqml.OptionError, match="AQML_START_METHOD must be fork or spawn"):
        get_start_method()


def test_a_search_fails_if_spawned_workers_cannot_start(monkeypatch):
    monkeypatch.setenv("AQML_START_METHOD", "spawn")
    monkeypatch.setattr(local, "MAX_ATTEMPTS", 1)
    adapter = support.create_adapter(*support.load_iris(), n_cores=1)
    monkeypatch.setattr(type(adapter), "__reduce__", lambda _: (int, ("raises when it is unpickled",)))
    with local.LocalRunner(adapter) as runner:
        runner.wait_for_workers()
        with pytest.raises(aqml.SearchError, match="exited during start-up"):
            runner.submit(GetPid()).result()
