"""The RPCs of SearchService."""

import itertools
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from aqml._utils.error_codes import get_error_class
from aqml.errors import AqmlError, JobCancelledError, OptionError, ServerUnavailableError
from aqml.formats.limits import MODEL_FORMAT_VERSION
from aqml.formats.model import MODEL_FORMAT, Record
from aqml.formats.upload import UPLOAD_FORMAT, Upload
from aqml.metrics.custom import LOCAL_ONLY_MESSAGE
from aqml.options import Options
from aqml.rpc.converters import JobStatus, decode_status, encode_options, split_into_chunks
from aqml.transport.connection import RECONNECT_TIMEOUT_SECONDS, RETRY_DELAY_SECONDS, Connection
from aqml.v1 import search_pb2 as pb


def submit_job(
    connection: Connection, upload: Upload, options: Options, request_id: str | None = None
) -> JobStatus:
    if upload.metric_pickle and not connection.is_local:
        raise OptionError(LOCAL_ONLY_MESSAGE)
    data = UPLOAD_FORMAT.pack(upload)
    header = pb.SubmitJobRequest.Header(
        options=encode_options(options),
        model_format=MODEL_FORMAT_VERSION,
        upload_bytes=len(data),
        request_id=request_id or secrets.token_hex(),
        title=upload.dataset.title,
    )
    return decode_status(send_upload(connection, "SubmitJob", pb.SubmitJobRequest, header, data).job)


def send_upload(connection: Connection, method: str, request_class: Any, header: Any, data: bytes) -> Any:
    """Stream `header` and `data`, again if the connection drops. The header's request id makes that safe."""
    connection.call_with_retry("GetCaller", pb.GetCallerRequest())  # checks the address and the token first

    def send_messages() -> Any:
        chunks = (request_class(chunk=chunk) for chunk in split_into_chunks(data))
        return connection.call(method, itertools.chain([request_class(header=header)], chunks), timeout=None)

    return connection.retry_call(send_messages, RECONNECT_TIMEOUT_SECONDS)


def get_job_status(connection: Connection, job_id: str) -> JobStatus:
    return decode_status(connection.call_with_retry("GetJob", pb.GetJobRequest(id=job_id)).job)


def list_jobs(connection: Connection) -> Iterator[JobStatus]:
    page_token = ""
    while True:
        request = pb.ListJobsRequest(page_token=page_token, include_predictions=True)
        page = connection.call_with_retry("ListJobs", request)
        yield from map(decode_status, page.jobs)
        if not (page_token := page.next_page_token):
            return


def watch_job(connection: Connection, job_id: str) -> Iterator[JobStatus]:
    """Yield every status received, and open a new stream whenever one ends before the job does."""
    while True:
        with suppress(ServerUnavailableError):
            for response in connection.stream("WatchJob", pb.WatchJobRequest(id=job_id)):
                yield (status := decode_status(response.job))
                if status.ended:
                    return
        # This waits for the server, and makes progress even through a proxy that resets every stream.
        response = connection.retry_call(
            lambda: connection.call("GetJob", pb.GetJobRequest(id=job_id)), RECONNECT_TIMEOUT_SECONDS
        )
        yield (status := decode_status(response.job))
        if status.ended:
            return
        time.sleep(RETRY_DELAY_SECONDS)


def raise_if_failed(status: JobStatus) -> None:
    if status.state == "failed":
        raise get_error_class(status.error_reason)(status.error_message)


@contextmanager
def add_job_id_to_errors(job_id: str) -> Iterator[None]:
    """A caller of `find_model` or `predict` may have no other way to learn the id of a job on the server."""
    hint = f"A server keeps the job: get it later with Client().job({job_id!r})."
    try:
        yield
    except AqmlError as error:
        if job_id not in str(error):
            error.args = (f"{error} {hint}",)
        raise
    except Exception as error:
        error.add_note(hint)
        raise


def download_result(connection: Connection, job_id: str) -> bytes:
    request = pb.GetResultRequest(id=job_id)
    return connection.retry_call(
        lambda: b"".join(response.chunk for response in connection.stream("GetResult", request)),
        RECONNECT_TIMEOUT_SECONDS,
    )


def fetch_record(connection: Connection, status: JobStatus) -> Record:
    """Return the result of a search that has ended with `status`, or raise its error."""
    raise_if_failed(status)
    if not status.has_model:
        raise JobCancelledError(f"Job {status.id} was cancelled before it had a model.")
    with add_job_id_to_errors(status.id):
        return MODEL_FORMAT.unpack(download_result(connection, status.id), f"The result of job {status.id}")


def list_trials(connection: Connection, job_id: str) -> list[pb.ListTrialsResponse]:
    request = pb.ListTrialsRequest(id=job_id)
    return connection.retry_call(lambda: list(connection.stream("ListTrials", request)))


def cancel_job(connection: Connection, job_id: str) -> JobStatus:
    return decode_status(connection.call_with_retry("CancelJob", pb.CancelJobRequest(id=job_id)).job)


def delete_job(connection: Connection, job_id: str) -> None:
    connection.call("DeleteJob", pb.DeleteJobRequest(id=job_id))
