"""The RPCs of a client that reads only model format 1, on a data directory that release 0.1.0 wrote."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import aqml
from aqml.transport.connection import Connection
from aqml.transport.local_service import LocalService
from aqml.v1 import search_pb2 as pb

pytestmark = pytest.mark.slow
SAMPLE_DIRECTORY = Path(__file__).parent
MODEL_PATH = SAMPLE_DIRECTORY / "format-1-projected-kernel.aqml"
JOB_ID = "0123456789ab"


@pytest.fixture(scope="module")
def connection(tmp_path_factory):
    """A local service has the servicers of a shared server, and starts without Ray."""
    home_directory = tmp_path_factory.mktemp("home")
    job_directory = home_directory / "local" / "jobs" / JOB_ID
    job_directory.mkdir(parents=True)
    shutil.copy(MODEL_PATH, job_directory / "model.aqml")
    with closing(sqlite3.connect(home_directory / "local" / "aqml.db")) as database, database:
        database.executescript((SAMPLE_DIRECTORY / "database-0003.sql").read_text())
        database.execute(
            "UPDATE jobs SET owner = 'local', state = 'succeeded', has_model = 1, ended = created"
        )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AQML_HOME", str(home_directory))
        service = LocalService()
    with closing(Connection.from_target(service)) as opened_connection:
        yield opened_connection


def test_finished_job_is_listed_with_its_trials(connection):
    [job] = connection.call("ListJobs", pb.ListJobsRequest()).jobs
    assert (job.id, job.state, job.has_model) == (JOB_ID, pb.JOB_STATE_SUCCEEDED, True)
    [trial] = connection.stream("ListTrials", pb.ListTrialsRequest(id=JOB_ID))
    assert json.loads(trial.candidate)["settings"]["family"] == "projected_kernel"


def test_stored_result_is_sent_without_a_format_upgrade(connection):
    responses = connection.stream("GetResult", pb.GetResultRequest(id=JOB_ID))
    assert b"".join(response.chunk for response in responses) == MODEL_PATH.read_bytes()


def test_submission_is_rejected_before_its_upload(connection):
    header = pb.SubmitJobRequest.Header(model_format=1, upload_bytes=1000)
    with pytest.raises(aqml.UnsupportedError, match="Upgrade aqml on the client"):
        connection.call("SubmitJob", iter([pb.SubmitJobRequest(header=header)]))
    assert [job.id for job in connection.call("ListJobs", pb.ListJobsRequest()).jobs] == [JOB_ID]
