"""The SearchService RPCs."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from aqml.errors import JobNotFoundError, OptionError, SearchError
from aqml.rpc import converters
from aqml.v1 import search_pb2 as pb
from aqml_server.processes.threads import FILE_THREADS, STATUS_THREADS
from aqml_server.service.jobs.queue import JobQueue
from aqml_server.service.rpc.heartbeats import add_heartbeats
from aqml_server.service.rpc.interceptors import caller
from aqml_server.service.rpc.submission import JobSubmissionHandler
from aqml_server.store.job_directories import JobDirectories
from aqml_server.store.jobs import JobRow, JobStore

_PAGE_SIZE = 200


class SearchServicer:
    def __init__(
        self,
        store: JobStore,
        directories: JobDirectories,
        queue: JobQueue,
        submission_handler: JobSubmissionHandler,
    ) -> None:
        self._store, self._directories, self._queue, self._submission_handler = (
            store,
            directories,
            queue,
            submission_handler,
        )

    async def GetCaller(self, request: pb.GetCallerRequest, context: Any) -> pb.GetCallerResponse:
        return pb.GetCallerResponse(user=caller.get().name, is_admin=caller.get().is_admin)

    async def SubmitJob(
        self, requests: AsyncIterator[pb.SubmitJobRequest], context: Any
    ) -> pb.SubmitJobResponse:
        return pb.SubmitJobResponse(
            job=_encode_job(await self._submission_handler.accept(caller.get(), aiter(requests)))
        )

    async def SubmitPrediction(
        self, requests: AsyncIterator[pb.SubmitPredictionRequest], context: Any
    ) -> pb.SubmitPredictionResponse:
        row, is_started = await self._submission_handler.accept_prediction(caller.get(), aiter(requests))
        return pb.SubmitPredictionResponse(job=_encode_job(row), started=is_started)

    async def GetJob(self, request: pb.GetJobRequest, context: Any) -> pb.GetJobResponse:
        return pb.GetJobResponse(job=_encode_job(await self._get_own_job(request.id)))

    async def ListJobs(self, request: pb.ListJobsRequest, context: Any) -> pb.ListJobsResponse:
        token = request.page_token
        if token and not (token.isascii() and token.isdigit() and len(token) < 10):
            raise OptionError("page_token must be a next_page_token from this server.")
        owner = caller.get().name
        rows = await STATUS_THREADS.run(
            owner, self._store.list_jobs, owner, int(token) if token else None, _PAGE_SIZE
        )
        next_page_token = str(rows[-1].number) if len(rows) == _PAGE_SIZE else ""
        rows = [row for row in rows if request.include_predictions or row.kind == "search"]
        return pb.ListJobsResponse(jobs=map(_encode_job, rows), next_page_token=next_page_token)

    def WatchJob(self, request: pb.WatchJobRequest, context: Any) -> AsyncIterator[pb.WatchJobResponse]:
        return add_heartbeats(self._stream_status_changes(request.id))

    async def _stream_status_changes(self, job_id: str) -> AsyncIterator[pb.WatchJobResponse]:
        sent_status = None
        async for row in self._queue.watch(await self._get_own_job(job_id)):
            if row.status != sent_status:
                sent_status = row.status
                yield pb.WatchJobResponse(job=_encode_job(row))
        if not (sent_status and sent_status.ended):
            raise JobNotFoundError(f"Job {job_id} has been deleted.")

    async def CancelJob(self, request: pb.CancelJobRequest, context: Any) -> pb.CancelJobResponse:
        row = await asyncio.shield(self._queue.cancel(await self._get_own_job(request.id)))
        return pb.CancelJobResponse(job=_encode_job(row))

    async def DeleteJob(self, request: pb.DeleteJobRequest, context: Any) -> pb.DeleteJobResponse:
        await asyncio.shield(self._queue.delete(await self._get_own_job(request.id)))
        return pb.DeleteJobResponse()

    async def GetResult(
        self, request: pb.GetResultRequest, context: Any
    ) -> AsyncIterator[pb.GetResultResponse]:
        row = await self._get_own_job(request.id)
        directory, is_search = self._directories[row.id], row.kind == "search"
        if not (row.has_model or row.state == "succeeded"):
            raise SearchError(f"Job {row.id} has no {'model' if is_search else 'result'}: it is {row.state}.")
        with (directory.model if is_search else directory.predictions).open("rb") as file:
            while chunk := await FILE_THREADS.run(row.owner, file.read, converters.CHUNK_BYTES):
                yield pb.GetResultResponse(chunk=chunk)

    async def ListTrials(
        self, request: pb.ListTrialsRequest, context: Any
    ) -> AsyncIterator[pb.ListTrialsResponse]:
        row, last_number = await self._get_own_job(request.id), -1
        while page := await STATUS_THREADS.run(
            row.owner, self._store.list_trials, row.id, last_number, _PAGE_SIZE
        ):
            for trial in page:
                start, end = (
                    converters.encode_timestamp(trial.started),
                    converters.encode_timestamp(trial.ended),
                )
                yield pb.ListTrialsResponse(
                    candidate=trial.candidate, worker=trial.worker, start_time=start, end_time=end
                )
            last_number = page[-1].number

    async def _get_own_job(self, id: str) -> JobRow:
        """Raise the same JobNotFoundError for another user's job as for one that does not exist."""
        row = None
        if run := self._queue.runs.get(id):
            row = run.row
        elif id.isalnum():
            row = await STATUS_THREADS.run(caller.get().name, self._store.get, id)
        if row is None or row.owner != caller.get().name:
            raise JobNotFoundError(f"You have no job with the id {id[:100]!r}.")
        return row


def _encode_job(row: JobRow) -> pb.Job:
    return converters.encode_status(row.status)
