"""User sessions for test_systems.py. They import only what aqml[local] installs, and write to result.json.

Usage: python sessions.py FUNCTION
"""

import json
import sys
import time
from pathlib import Path

import psutil

import aqml
from aqml import cli

WINE_TABLE = Path(__file__).parents[2] / "examples" / "wine.csv"
# Text outside Windows's default code page, which fails wherever a file is opened without an encoding.
LABELS = {"first": "żółty", "second": "κόκκινο", "third": "白"}


def _write_result(**result):
    Path("result.json").write_text(json.dumps(result | {"platform": sys.platform}))


def _get_error_name(call):
    try:
        call()
    except aqml.AqmlError as error:
        return type(error).__name__


def _wait_for_trial(job, excluded_worker=""):
    """Return the worker of the job's latest trial."""
    while not len(trials := job.trials()) or trials["worker"].iloc[-1] == excluded_worker:
        assert not job.status().ended
        time.sleep(0.2)
    return trials["worker"].iloc[-1]


def search_and_use_model():
    """Search where the environment says. Then save, load, predict and report."""
    text = WINE_TABLE.read_text()
    for original, replacement in LABELS.items():
        text = text.replace(original, replacement)
    (table := Path("table.csv")).write_text(text, encoding="utf-8")
    aqml.find_model(table, "cultivar", n_trials=6, n_cores=2).save("model.aqml")
    aqml.load("model.aqml").save("model.aqml")
    cli.app(["predict", "model.aqml", "table.csv", "-o", "labels.csv"], standalone_mode=False)
    cli.app(["report", "model.aqml"], standalone_mode=False)
    _write_result(probabilities=aqml.load("model.aqml").predict_proba(table).tolist())


def control_local_service():
    """Kill a worker, cancel its job and use a wrong token. Then kill this process during a second job."""
    client = aqml.Client()
    address, token = client._connection.address, client._connection._service.token
    job_options = {"n_trials": 5000, "n_cores": 1, "families": "reservoir"}
    job = client.submit(WINE_TABLE, "cultivar", **job_options)
    first_worker = _wait_for_trial(job)
    worker_process = psutil.Process(int(first_worker.partition(":")[2]))
    worker_command = worker_process.cmdline()
    worker_process.kill()
    _wait_for_trial(job, excluded_worker=first_worker)
    job.cancel()
    model = job.result()
    _write_result(
        address=address,
        worker_command=worker_command,
        cancelled_state=job.wait().state,
        cancelled_score=model.score(WINE_TABLE, "cultivar"),
        token_error=_get_error_name(aqml.Client(address, "another token").jobs),
        # A broker worker parses the request before the device is looked up.
        device_error=_get_error_name(
            lambda: model.expectations(WINE_TABLE, device="unknown:device", server=address, token=token)
        ),
    )
    _wait_for_trial(client.submit(WINE_TABLE, "cultivar", **job_options))
    psutil.Process().kill()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
