"""Handles a submission: checks its header, stores its upload, validates it in a worker, and queues it."""

import asyncio
import dataclasses
import secrets
import time
import weakref
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

from aqml.errors import LimitError, OptionError, UnsupportedError
from aqml.formats.limits import MAX_UPLOAD_BYTES, MODEL_FORMAT_VERSION
from aqml.options import SIMULATOR, Options
from aqml.rpc import converters
from aqml.v1 import search_pb2 as pb
from aqml_server.broker.broker import Broker
from aqml_server.broker.worker_pool import WorkerTask
from aqml_server.processes.threads import FILE_THREADS, STATUS_THREADS
from aqml_server.service.jobs.queue import JobQueue
from aqml_server.service.jobs.validation import VALIDATION_IMPORTS
from aqml_server.service.rpc.resumable_calls import ResumableCall, ResumableCalls
from aqml_server.service.rpc.uploads import UploadReceiver, read_next_message
from aqml_server.store.job_directories import JobDirectories
from aqml_server.store.jobs import JobRow, JobStore, encode_job_options
from aqml_server.store.users import User

# Raises if the job cannot run, so that it is rejected before it is queued.
type Validator = Callable[[Path, Options], None]

DEFAULT_MAX_JOBS = 1000


class JobSubmissionHandler:
    def __init__(
        self,
        store: JobStore,
        directories: JobDirectories,
        queue: JobQueue,
        broker: Broker,
        validator: Validator | None,
    ) -> None:
        self._store, self._directories, self._queue = store, directories, queue
        self._broker, self._validator = broker, validator
        self._calls = ResumableCalls[JobRow]()
        self._receiver = UploadReceiver(MAX_UPLOAD_BYTES, durable=True)
        self._quota_locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    def preload_validator(self) -> None:
        if self._validator:
            self._broker.workers.preload(*VALIDATION_IMPORTS)

    async def accept(self, user: User, requests: AsyncIterator[pb.SubmitJobRequest]) -> JobRow:
        options = _validate_header(header := await _read_header(requests))
        owner, request_id = user.name, header.request_id or secrets.token_hex()
        with self._calls.attach((owner, request_id)) as call:
            if existing_job := await self._find_job(owner, request_id, "search"):
                return existing_job
            if call.task is None:
                self._check_quota(user)
            if options.device != SIMULATOR:
                await self._broker.check_device(options.device, owner, options.budget, options.dry_run)
            options_json = encode_job_options("search", options)
            job = JobRow(secrets.token_hex(6), owner, request_id, header.title, options_json, time.time())
            is_started_here = False
            try:
                upload_path = self._directories[job.id].upload
                await self._receiver.receive(owner, requests, header.upload_bytes, upload_path)
                if is_started_here := call.task is None:
                    call.start(self._validate_and_enqueue(call, user, job, options))
            finally:
                if not is_started_here:
                    await self._remove_directory(job)
            return await call.wait_for_result()

    async def _validate_and_enqueue(
        self, call: ResumableCall[JobRow], user: User, job: JobRow, options: Options
    ) -> JobRow:
        directory = self._directories[job.id]
        try:
            if self._validator:
                arguments = directory.upload, options
                task = WorkerTask(user.name, "validation", self._validator, arguments, VALIDATION_IMPORTS)
                await self._broker.workers.run(task)
                await FILE_THREADS.run(user.name, directory.write_memory_estimate, task.peak_bytes)
        except BaseException:
            await self._remove_directory(job)
            raise
        # From here on only a shutdown cancels this. The job may be stored by then, so its upload must stay.
        call.cancel_if_abandoned = False
        try:
            async with self._quota_locks.setdefault(user.name, asyncio.Lock()):
                self._check_quota(user)
                stored_job = await self._queue.submit(job)
        except Exception:
            await self._remove_directory(job)
            raise
        if stored_job.id != job.id:
            await self._remove_directory(job)
        return stored_job

    async def accept_prediction(
        self, user: User, requests: AsyncIterator[pb.SubmitPredictionRequest]
    ) -> tuple[JobRow, bool]:
        """Return the job, and whether this call started or resumed it. The job itself validates its upload."""
        header, owner = await _read_header(requests), user.name
        _validate_text("request_id", header.request_id, 100)
        request_id = header.request_id or secrets.token_hex()
        if reusable_job := self._select_reusable(await self._find_job(owner, request_id, "prediction")):
            return reusable_job, False
        self._check_quota(user)
        budget = header.budget if header.HasField("budget") else None
        options = Options.from_keywords({"device": header.device, "budget": budget})
        await self._broker.check_device(options.device, owner, options.budget, dry_run=False)
        _validate_text("title", header.title, 200)
        options_json = encode_job_options("prediction", options)
        job = JobRow(secrets.token_hex(6), owner, request_id, header.title, options_json, time.time())
        try:
            await self._receiver.receive(
                owner, requests, header.upload_bytes, self._directories[job.id].upload
            )
        except BaseException:
            await self._remove_directory(job)
            raise
        return await asyncio.shield(self._enqueue_prediction(user, job))

    async def _enqueue_prediction(self, user: User, job: JobRow) -> tuple[JobRow, bool]:
        try:
            async with self._quota_locks.setdefault(user.name, asyncio.Lock()):
                earlier_job = await self._find_job(user.name, job.request_id, "prediction")
                if reusable_job := self._select_reusable(earlier_job):
                    stored_job = reusable_job
                else:
                    self._check_quota(user)
                    if earlier_job is None:
                        stored_job = await self._queue.submit(job)
                    elif earlier_job.status.ended:
                        stored_job = await self._queue.resume(earlier_job, job)
                    else:  # another local service has it, and may never finish it
                        stored_job = await self._queue.submit(dataclasses.replace(job, request_id=job.id))
        except Exception:
            await self._remove_directory(job)
            raise
        if stored_job.id != job.id:
            await self._remove_directory(job)
        return stored_job, reusable_job is None

    def _select_reusable(self, job: JobRow | None) -> JobRow | None:
        """Return `job` if it has succeeded, or if this service is to finish it."""
        if job and (job.state == "succeeded" or (not job.status.ended and job.id in self._queue.runs)):
            return job
        return None

    async def _find_job(self, owner: str, request_id: str, kind: converters.JobKind) -> JobRow | None:
        job = await STATUS_THREADS.run(owner, self._store.find_by_request_id, owner, request_id)
        if job and job.kind != kind:
            raise OptionError(f"request_id {request_id!r} is that of job {job.id}, which is a {job.kind}.")
        return job

    async def _remove_directory(self, job: JobRow) -> None:
        await asyncio.shield(FILE_THREADS.run(job.owner, self._directories[job.id].remove))

    def _check_quota(self, user: User) -> None:
        quota = DEFAULT_MAX_JOBS if user.max_jobs is None else user.max_jobs
        if self._queue.count_unfinished_jobs(user.name) >= quota:
            raise LimitError(f"Your quota is {quota:,} unfinished jobs. Wait for one to end, or cancel one.")


async def _read_header(requests: AsyncIterator[Any]) -> Any:
    first = await read_next_message(requests)
    if first is None or not first.HasField("header"):
        raise OptionError("A submission must start with its header.")
    return first.header


def _validate_text(name: str, text: str, max_length: int) -> None:
    if len(text) > max_length or not text.isprintable():
        raise OptionError(f"{name} must be at most {max_length} printable characters.")


def _validate_header(header: pb.SubmitJobRequest.Header) -> Options:
    if header.model_format < MODEL_FORMAT_VERSION:
        raise UnsupportedError(
            f"This server writes model format {MODEL_FORMAT_VERSION}, but the client reads only up to "
            f"{header.model_format}. Upgrade aqml on the client."
        )
    _validate_text("request_id", header.request_id, 100)
    _validate_text("title", header.title, 200)
    return converters.decode_options(header.options)
