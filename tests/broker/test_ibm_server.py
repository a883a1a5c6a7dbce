"""IBM through a real `aqml serve`."""

import contextlib
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import psutil
import pytest

import aqml
from tests import support
from tests.broker.fake_ibm_server import KEY, FakeIbmServer
from tests.network import trace_network_calls
from tests.servers import Server

pytestmark = pytest.mark.slow
X, Y = support.load_iris()
FLAGS = "--devices", "ibm:*", "--lab-allowance", "2000", "--ibm-submissions-per-minute", "100"
FLAGS += "--workers", "1"


@pytest.fixture(scope="module")
def ibm_deployment(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lab")
    with FakeIbmServer(directory) as ibm, Server(directory, *FLAGS, environment=ibm.environment) as server:
        yield ibm, server, {"server": server.address, "token": server.token, "device": "ibm:ibm_small"}


@pytest.fixture(scope="module")
def model():
    return support.run_search(X, Y, n_trials=1, max_qubits=5)


def test_the_ibm_client_stays_on_loopback(tmp_path):
    output, calls = trace_network_calls(tmp_path, sys.executable, "-m", "tests.broker.run_ibm_job", tmp_path)
    assert (output, [call for call in calls if not call[1].is_loopback]) == ("1\n", [])


def test_predicting_fifty_rows_uses_one_ibm_job(ibm_deployment, model):
    ibm, _, execution_options = ibm_deployment
    initial_job_count, quote = len(ibm.jobs), model.quote(X[::3], **execution_options)
    assert (quote.jobs, quote.circuits, len(ibm.jobs)) == (1, 50, initial_job_count)
    with pytest.raises(aqml.BudgetError, match="budget"):
        model.predict(X[::3], **execution_options)
    assert np.mean(model.predict(X[::3], budget=30, **execution_options) == Y[::3]) > 0.9
    assert (model.last_usage.jobs, len(ibm.jobs)) == (1, initial_job_count + 1)


def test_a_search_stays_within_its_budget_and_does_not_leak_the_api_key(ibm_deployment, tmp_path):
    ibm, server, execution_options = ibm_deployment
    initial_seconds = ibm.billed_seconds
    model = aqml.find_model(X, Y, n_trials=12, budget=100, **execution_options)
    assert model.test_score == model.measured_score > 0.85
    assert model.device_usage.qpu_seconds == pytest.approx(ibm.billed_seconds - initial_seconds, rel=0.01)
    assert ibm.billed_seconds - initial_seconds < 100
    ibm.submission_faults.append(401)
    with pytest.raises(aqml.DeviceError, match="refused for …"):
        model.predict(X[:1] + 0.01, budget=9, **execution_options)
    model.save(tmp_path / "m.aqml")
    files = [
        server.log_path,
        tmp_path / "m.aqml",
        *filter(lambda path: path.is_file(), server.data_dir.rglob("*")),
    ]
    assert not [file for file in files if KEY.encode() in file.read_bytes()]
    for process in server.list_descendants():
        with contextlib.suppress(psutil.Error):
            assert KEY not in str(process.environ()) + str(process.cmdline())


def test_searches_are_measured_on_a_device_that_takes_1_7_times_the_estimate(ibm_deployment, monkeypatch):
    ibm, _, execution_options = ibm_deployment
    monkeypatch.setattr(ibm, "time_factor", 1.7)
    for seed in range(2):  # the first search has no bill from this device to plan with
        earlier_job_count = len(ibm.jobs)
        options = execution_options | {"device": "ibm:ibm_large", "seed": seed}
        model = aqml.find_model(X, Y, n_trials=4, budget=120, **options)
        jobs = list(ibm.jobs.values())[earlier_job_count:]
        assert model.measured_score > 0.85, model.notes
        assert {job["state"]["status"] for job in jobs} == {"Completed"}
        assert sum(job["billed_seconds"] for job in jobs) <= 120


def test_a_search_with_too_small_a_budget_names_the_smallest(ibm_deployment):
    ibm, _, execution_options = ibm_deployment
    initial_job_count = len(ibm.jobs)
    with pytest.raises(aqml.BudgetError, match=r"budget=5 is too small.*would do is \d+ QPU s"):
        aqml.find_model(X, Y, n_trials=4, budget=5, **execution_options)
    assert len(ibm.jobs) == initial_job_count


def test_a_prediction_survives_sigkill_between_submission_and_settlement(ibm_deployment, model):
    ibm, server, execution_options = ibm_deployment
    initial_job_count = len(ibm.jobs)
    ibm.running.clear()
    with ThreadPoolExecutor() as pool:
        result = pool.submit(model.predict, X[1::30], budget=30, **execution_options)
        support.wait_until(lambda: len(ibm.jobs) > initial_job_count)
        assert not server.stop(kill=True)
        ibm.running.set()
        server.start()
        assert np.array_equal(result.result(), Y[1::30])
    support.wait_until(lambda: server.create_client().budget()["reserved"]["(lab)"] == 0)
    assert len(ibm.jobs) == initial_job_count + 1
    assert server.create_client().budget()["settled"]["admin"] == pytest.approx(ibm.billed_seconds)


def test_the_commands_show_and_export_the_budget(ibm_deployment, tmp_path):
    ibm, server, _ = ibm_deployment
    assert "ibm:least-busy" in support.run_cli("devices", *server.flags, check=True).stdout
    assert "admin" in support.run_cli("budget", *server.flags, check=True).stdout
    support.run_cli("budget", "--export", tmp_path / "ledger.csv", *server.flags, check=True)
    assert pd.read_csv(tmp_path / "ledger.csv")["charged"].sum() == pytest.approx(ibm.billed_seconds)
