"""Predictions as jobs, on a service in the test's own process, with the real IBM client and a fake of its API."""

import io
import json
import shlex
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import aqml
from aqml.api.prediction import build_prediction_request
from aqml.cli import app
from aqml.options import Options
from aqml.transport.predictions import submit_prediction
from aqml.v1 import search_pb2 as pb
from aqml_server.service.jobs import queue
from aqml_server.store import tables
from aqml_server.store.jobs import JobRow, encode_job_options
from tests import support
from tests.broker.fake_ibm_server import INSTANCE, KEY, FakeIbmServer
from tests.service.in_process import InProcessService

pytestmark = pytest.mark.slow
SAMPLES = support.ROOT / "tests" / "stored"
CLASSIFIER = SAMPLES / "format-1-qnn.aqml"
WINE = pd.read_csv(support.WINE).assign(minute=range(178))
ROWS = WINE[::15]
IBM_DEVICE, FREE_DEVICE = "ibm:ibm_small", "pennylane:lightning.qubit"


@pytest.fixture
def model():
    return aqml.load(CLASSIFIER)


@pytest.fixture
def service(tmp_path):
    with InProcessService(tmp_path).run() as running_service:
        yield running_service


@pytest.fixture
def ibm(tmp_path, monkeypatch):
    with FakeIbmServer(tmp_path) as fake_ibm:
        for name, value in fake_ibm.environment.items():
            monkeypatch.setenv(name, value)
        yield fake_ibm


def start_ibm_service(directory, ibm, address=None):
    settings = {
        "ibm_key": KEY,
        "ibm_instance": INSTANCE,
        "ibm_url": ibm.url,
        "ibm_submissions_per_minute": 1000,
    }
    return InProcessService(directory, address, ["ibm:*"], lab_allowance=1000, **settings).run()


def run_command(service, *arguments):
    flags = "--server", service.address, "--token", "ada"
    return CliRunner().invoke(app, [*map(str, arguments), *flags], catch_exceptions=False)


def test_a_job_survives_its_client_and_a_restart_and_is_paid_for_once(tmp_path, ibm, model):
    options = {"device": IBM_DEVICE, "budget": 60, "shots": 1000}
    ibm.running.clear()
    with start_ibm_service(tmp_path, ibm) as service, service.create_client("ada") as client:
        job_id = client.submit_prediction(model, ROWS, **options).id
        support.wait_until(lambda: ibm.jobs)
        assert client.submit_prediction(model, ROWS, **options).id == job_id
    with start_ibm_service(tmp_path, ibm) as service, service.create_client("ada") as client:
        ibm.running.set()
        [job] = client.jobs()
        assert (job.id, job.last_status.kind) == (job_id, "prediction")
        assert np.mean(job.result() == model.predict(ROWS)) > 0.9
        assert job.usage().jobs == 1
        ibm.calibration_date = "2026-02-01T00:00:00Z"  # this ends the validity of cached measurements
    with start_ibm_service(tmp_path, ibm) as service, service.create_client("ada") as client:
        reloaded_model = aqml.load(CLASSIFIER)
        probabilities = reloaded_model.predict_proba(ROWS, server=service.address, token="ada", **options)
        assert np.array_equal(probabilities, job.predictions().filter(like="probability"))
        assert (len(ibm.jobs), reloaded_model.last_usage.jobs, len(client.jobs())) == (1, 0, 1)
        support.wait_until(lambda: client.budget()["reserved"]["ada"] == 0)
        assert client.budget()["settled"]["ada"] == pytest.approx(ibm.billed_seconds)
    assert [path.name for path in service.context.directories[job_id].path.iterdir()] == ["predictions"]


def test_a_failed_or_cancelled_job_is_resumed_under_its_id(tmp_path, ibm, model):
    options = {"device": IBM_DEVICE, "shots": 1000}
    with start_ibm_service(tmp_path, ibm) as service, service.create_client("ada") as client:
        with pytest.raises(aqml.BudgetError, match="Give a `budget`"):
            client.submit_prediction(model, ROWS, **options)
        job = client.submit_prediction(model, ROWS, budget=1, **options)
        with pytest.raises(aqml.BudgetError, match="the budget has 1"):
            job.result()
        ibm.running.clear()
        assert client.submit_prediction(model, ROWS, budget=60, **options).id == job.id
        support.wait_until(lambda: ibm.jobs)
        assert job.cancel().state == "cancelled"
        with pytest.raises(aqml.JobCancelledError, match="resume"):
            job.result()
        support.wait_until(lambda: client.budget()["reserved"]["ada"] == 0)
        assert ibm.billed_seconds == 0
        ibm.running.set()
        assert client.submit_prediction(model, ROWS, budget=60, **options).id == job.id
        assert len(job.result()) == len(ROWS)
        assert job.status().error_message == ""


def test_a_second_round_past_the_budget_is_resumed_without_repeating_the_first(tmp_path, ibm, model):
    fractions = np.linspace(0, 1, 60)[:, None]  # rows between two classes, some of which are uncertain
    rows = pd.DataFrame(
        fractions * WINE.iloc[0, :13].to_numpy(float) + (1 - fractions) * WINE.iloc[-1, :13].to_numpy(float),
        columns=WINE.columns[:13],
    )
    with start_ibm_service(tmp_path, ibm) as service, service.create_client("ada") as client:
        job = client.submit_prediction(model, rows, device=IBM_DEVICE, budget=6)
        with pytest.raises(aqml.BudgetError, match=r"Round 2.*only this round is paid for"):
            job.result()
        with service.database.begin_transaction() as connection:
            connection.execute(tables.measurements.delete())  # as the cache does after a week
    with start_ibm_service(tmp_path, ibm) as service, service.create_client("ada") as client:
        resumed_job = client.submit_prediction(model, rows, device=IBM_DEVICE, budget=60)
        assert np.mean(resumed_job.result() == model.predict(rows)) > 0.8
        assert (resumed_job.id, resumed_job.usage().jobs, len(ibm.jobs)) == (job.id, 2, 2)


def test_concurrent_submissions_share_one_job_but_users_do_not(service, model):
    def submit(user):
        with service.create_client(user) as client:
            job = client.submit_prediction(model, ROWS, device=FREE_DEVICE)
            return job.id, job.wait().state

    with ThreadPoolExecutor(6) as pool:
        *ada_jobs, bob_job = pool.map(submit, ["ada"] * 5 + ["bob"])
    assert set(ada_jobs) == {(ada_jobs[0][0], "succeeded")}
    assert service.context.directories.list_job_ids() == {ada_jobs[0][0], bob_job[0]}
    assert bob_job[0] != ada_jobs[0][0]


@pytest.mark.parametrize("name", ["format-1-projected-kernel", "format-1-paper", "format-2-series"])
def test_a_job_agrees_with_the_simulator(service, name):
    model, rows = aqml.load(SAMPLES / f"{name}.aqml"), ROWS.sample(frac=1, random_state=0)
    options = {"device": FREE_DEVICE, "shots": 20_000, "seed": 0}
    job = service.create_client("ada").submit_prediction(model, rows, **options)
    compute_values = model.decision_function if model.task == "anomaly" else model.predict
    values, expected = (
        compute_values(rows, server=service.address, token="ada", **options),
        compute_values(rows),
    )
    sampling_error = np.abs(compute_values(rows, shots=20_000, seed=0) - expected).mean()
    assert 0 < np.abs(values - expected).mean() < 3 * sampling_error
    assert np.array_equal(values, job.predictions().iloc[:, -1])
    assert np.array_equal(job.result(), model.predict(rows, server=service.address, token="ada", **options))


def test_no_rows_give_no_predictions_and_no_usage(service, model):
    job = service.create_client("ada").submit_prediction(model, ROWS[:0], device=FREE_DEVICE)
    assert (job.predictions().shape, job.usage().jobs) == ((0, 4), 0)


def test_ctrl_c_cancels_only_a_job_that_the_call_started(service, model, monkeypatch):
    def interrupt(job_id):
        raise KeyboardInterrupt

    monkeypatch.setattr(queue, "MAX_RUNNING_PREDICTIONS_PER_USER", 0)
    client = service.create_client("ada")
    client.submit_prediction(model, ROWS, device=FREE_DEVICE, seed=0)
    for seed in (0, 1):
        with pytest.raises(KeyboardInterrupt):
            model.predict(
                ROWS, device=FREE_DEVICE, seed=seed, server=service.address, token="ada", on_submit=interrupt
            )
    assert [job.last_status.state for job in client.jobs()] == ["cancelled", "queued"]


def test_predictions_past_a_users_limit_wait_and_can_be_cancelled(service, model, monkeypatch):
    monkeypatch.setattr(queue, "MAX_RUNNING_PREDICTIONS_PER_USER", 0)
    client = service.create_client("ada")
    first, second = (client.submit_prediction(model, ROWS, device=FREE_DEVICE, seed=seed) for seed in (1, 2))
    assert (first.status().state, first.cancel().state, second.status().state) == (
        "queued",
        "cancelled",
        "queued",
    )
    monkeypatch.setattr(queue, "MAX_RUNNING_PREDICTIONS_PER_USER", 1)
    client.submit_prediction(model, ROWS, device=FREE_DEVICE, seed=1)
    assert (first.wait().state, second.wait().state) == ("succeeded", "succeeded")


def test_a_client_of_release_0_1_0_lists_only_searches(service, model):
    client = service.create_client("ada")
    service.add_job("ada", "search")
    job = client.submit_prediction(model, ROWS, device=FREE_DEVICE)
    assert [job.id for job in client._connection.call("ListJobs", pb.ListJobsRequest()).jobs] == ["search"]
    assert [job.id for job in client.jobs()] == [job.id, "search"]


def test_predictions_do_not_displace_retained_searches(service):
    for index, kind in enumerate(["search", *["prediction"] * 3]):
        job_id, options = f"{kind}{index}", encode_job_options(kind, Options())
        service.context.jobs.add(
            JobRow(job_id, "ada", job_id, "", options, 0, state="succeeded", ended=index)
        )
    service.context.delete_oldest_jobs(2)
    assert service.context.jobs.list_job_ids() == ["prediction3", "prediction2", "search0"]


def test_invalid_submissions_name_their_cause(service, model):
    client = service.create_client("ada")
    for arguments, error_class, cause in [
        ((model, ROWS, "simulator"), aqml.OptionError, "needs the name of a `device`"),
        ((model, ROWS, "pennylane:lightnin.qubit"), aqml.OptionError, "Did you mean"),
        ((model, ROWS.iloc[:, :2], FREE_DEVICE), aqml.DataError, "The model needs"),
        ((str(CLASSIFIER), ROWS, FREE_DEVICE), aqml.OptionError, "not a str"),
        ((aqml.load(SAMPLES / "format-2-rbm.aqml"), ROWS, FREE_DEVICE), aqml.UnsupportedError, "no circuit"),
    ]:
        with pytest.raises(error_class, match=cause):
            client.submit_prediction(*arguments[:2], device=arguments[2])
    assert (client.jobs(), service.context.directories.list_job_ids()) == ([], set())
    request = build_prediction_request(
        model.record, ROWS, lambda _: np.zeros((3, 1)), {"device": FREE_DEVICE}
    )
    with pytest.raises(aqml.DataError, match="upload is damaged"):
        client.job(submit_prediction(client._connection, request)[0].id).result()


def test_a_detached_prediction_is_fetched_as_the_attached_command_writes_it(service, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    header, *lines = ROWS.to_csv(index=False).splitlines()
    (tmp_path / "rows.csv").write_text("\n".join([header, *lines[:3], "", *lines[3:]]))
    command = "predict", CLASSIFIER, "rows.csv", "--device", FREE_DEVICE, "--probabilities"
    detached = run_command(service, *command, "--detach", "-o", "my predictions.csv")
    [job_id] = detached.stdout.split()
    assert not list(tmp_path.glob("my*")) + list(tmp_path.glob(".*.tmp"))
    run_command(service, *shlex.split(detached.stderr.partition("run: aqml ")[2]))
    attached = run_command(service, *command)
    assert attached.stdout == (tmp_path / "my predictions.csv").read_text()
    assert (attached.stdout.splitlines()[4], pd.read_csv(io.StringIO(attached.stdout)).shape) == ("", (12, 4))
    assert (f"Job {job_id}" in attached.stderr, "Sent nothing" in attached.stderr) == (True, True)
    [row] = json.loads(run_command(service, "jobs", "--json").stdout)
    assert (row["id"], row["kind"], row["state"]) == (job_id, "prediction", "succeeded")


@pytest.mark.parametrize("arguments", [("find", "--target", "cultivar"), ("detect",)], ids=["find", "detect"])
def test_a_detached_search_prints_its_id_and_stays_on_the_server(service, arguments):
    result = run_command(service, *arguments, support.WINE, "--detach", "--json", "-o", "my.aqml")
    [job] = service.create_client("ada").jobs()
    assert (result.exit_code, json.loads(result.stdout), job.last_status.state) == (
        0,
        {"job": job.id},
        "queued",
    )
    assert f"aqml jobs result {job.id} --server {service.address} -o my.aqml" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("find", support.WINE, "--target", "cultivar"), "needs a server"),
        (("detect", support.WINE, "--server", "local"), "needs a server"),
        (("predict", CLASSIFIER, support.WINE, "--device", FREE_DEVICE), "needs a server"),
        (("predict", CLASSIFIER, support.WINE), "give a --device"),
    ],
)
def test_detach_is_refused_if_no_job_could_outlive_the_command(arguments, cause):
    with pytest.raises(aqml.OptionError, match=cause):
        CliRunner().invoke(app, [*map(str, arguments), "--detach"], catch_exceptions=False)
