"""The RPCs of a prediction job."""

import contextlib
import hashlib
from collections.abc import Callable

from aqml._utils.arrays import Floats
from aqml.errors import AqmlError, JobCancelledError
from aqml.formats.execution import Usage
from aqml.formats.prediction import (
    PREDICTION_RESULT_FORMAT,
    PREDICTION_UPLOAD_FORMAT,
    PredictionRequest,
    PredictionResult,
)
from aqml.rpc.converters import JobStatus, decode_status
from aqml.transport import jobs
from aqml.transport.connection import Connection
from aqml.transport.local_service import resolve_target
from aqml.v1 import search_pb2 as pb

_CANCEL_TIMEOUT_SECONDS = 3


def submit_prediction(connection: Connection, request: PredictionRequest) -> tuple[JobStatus, bool]:
    """Return the job, and whether this call started it.

    The request id is a hash of the work, so a repeated call gets the earlier job and pays nothing. The budget
    is not hashed: a job that failed for lack of it is resumed with the new one.
    """
    data = PREDICTION_UPLOAD_FORMAT.pack(request.upload)
    digest = hashlib.sha256(data)
    digest.update(request.device.encode())
    header = pb.SubmitPredictionRequest.Header(
        device=request.device,
        budget=request.budget,
        upload_bytes=len(data),
        request_id=f"prediction-{digest.hexdigest()}",
        title=request.title,
    )
    response = jobs.send_upload(connection, "SubmitPrediction", pb.SubmitPredictionRequest, header, data)
    return decode_status(response.job), response.started


def fetch_prediction(connection: Connection, status: JobStatus) -> PredictionResult:
    """Return the result of a job that has ended, or raise the cause of its failure."""
    jobs.raise_if_failed(status)
    if status.state == "cancelled":
        raise JobCancelledError(f"Job {status.id} was cancelled. Submit the same prediction to resume it.")
    with jobs.add_job_id_to_errors(status.id):
        data = jobs.download_result(connection, status.id)
    return PREDICTION_RESULT_FORMAT.unpack(data, f"The result of job {status.id}")


def run_prediction(
    request: PredictionRequest, server: str | None, token: str | None, on_submit: Callable[[str], object]
) -> tuple[Floats, Usage]:
    """Wait for the job's scores. The usage is zero if the job had already succeeded."""
    with contextlib.closing(Connection.from_target(resolve_target(server, token))) as connection:
        first_status, is_started = submit_prediction(connection, request)
        try:
            on_submit(first_status.id)
            with jobs.add_job_id_to_errors(first_status.id):
                *_, status = jobs.watch_job(connection, first_status.id)
        except KeyboardInterrupt:
            if is_started:  # otherwise the job is that of an earlier call, which may have detached
                with contextlib.suppress(AqmlError):
                    connection.call(
                        "CancelJob", pb.CancelJobRequest(id=first_status.id), _CANCEL_TIMEOUT_SECONDS
                    )
            raise
        result = fetch_prediction(connection, status)
    return result.scores, Usage() if first_status.ended else result.usage
