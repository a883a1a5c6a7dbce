"""The process that runs a job's search. It is started ahead of the job, to have its libraries loaded.

On Ray it may run another job after a successful one, which reuses its workers.

Arguments: SOCKET_FD [RAY_ADDRESS]
"""

import contextlib
import errno
import functools
import gc
import itertools
import math
import os
import pickle
import queue
import sys
import threading
import time
import traceback
from typing import TYPE_CHECKING, Any

from aqml._utils.error_codes import get_error_class, get_error_code
from aqml._utils.files import write_atomically
from aqml.errors import AqmlError, SearchError
from aqml.formats.execution import ExecutionRequest, ExecutionResult
from aqml.formats.model import MODEL_FORMAT
from aqml_server.processes.framing import HEADER_BYTES, encode_frame
from aqml_server.processes.system import (
    exit_with_process_group,
    lead_process_group,
    lower_priority,
    open_parent_socket,
)
from aqml_server.runners.base import Runner
from aqml_server.runners.local import LocalRunner
from aqml_server.search.history import FinishedTrial
from aqml_server.search.progress import Progress
from aqml_server.search.search import Search
from aqml_server.service.processes import messages
from aqml_server.simulators.numba.simulator import compile_kernels
from aqml_server.tasks.base import TaskAdapter
from aqml_server.tasks.registry import create_task_adapter

if TYPE_CHECKING:
    from aqml_server.runners.tune import TuneRunner

# A new process bounds the memory that the libraries accumulate. Tune keeps every trial.
_MAX_JOBS_PER_DRIVER = 50
_MAX_TRIALS_PER_DRIVER = 5000
_WORKER_POLL_SECONDS = 0.02
_TUNE_DIRECTORY_NAME = "tune"  # beside the model file, so that it is deleted with the job
# The minimum that a slow start-up leaves of time_limit, unless that is more than half of it.
_MIN_SEARCH_SECONDS = 2


class _ServiceConnection:
    """The socket to the service. This process exits when it closes."""

    def __init__(self, descriptor: str) -> None:
        self._socket = open_parent_socket(descriptor)
        self._stream = self._socket.makefile("rb")

    def receive_message(self) -> Any:
        try:
            return pickle.loads(self._stream.read(int.from_bytes(self._stream.read(HEADER_BYTES))))
        except EOFError, OSError, pickle.UnpicklingError:
            exit_with_process_group()

    def send_message(self, message: object) -> None:
        try:
            self._socket.sendall(encode_frame(message))
        except OSError:
            exit_with_process_group()

    def report_progress(self, started: float, progress: Progress, finished: FinishedTrial | None) -> None:
        row = None
        if finished:
            candidate, result = finished
            row = (candidate.trial, *finished.to_json(), result.worker, result.started, result.ended)
        self.send_message(messages.Report(progress, row, time.time() - started))


class _Driver:
    def __init__(self, service: _ServiceConnection) -> None:
        self._service = service
        self._start_messages: queue.SimpleQueue[messages.Start] = queue.SimpleQueue()
        self._device_replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._stop_event = threading.Event()
        self._search: Search | None = None
        self._tune_runner: TuneRunner | None = None
        self._lease, self._lease_lock = 0, threading.Lock()

    def run_local_job(self) -> None:
        compile_kernels()
        start = self._service.receive_message()
        called_at = float(os.getenv("AQML_CALLED_AT") or time.time())
        adapter = create_task_adapter(start.upload, start.options, start.profile)
        runner = LocalRunner(adapter)
        threading.Thread(target=self._handle_messages, daemon=True).start()
        runner.wait_for_workers()
        # Start-up counts against time_limit, as the caller waits for it.
        time_limit = start.options.time_limit or math.inf
        max_startup_seconds = max(time_limit / 2, time_limit - _MIN_SEARCH_SECONDS)
        self._run_search(start, adapter, runner, max(called_at, time.time() - max_startup_seconds))
        self._service.send_message(messages.Ended())

    def run_tune_jobs(self, ray_address: str) -> None:
        # First, as this thread also detects a dead service, and Ray would wait for its cluster for minutes.
        threading.Thread(target=self._handle_messages, daemon=True).start()
        from aqml_server.runners.tune import TuneRunner  # Ray is not installed with aqml[local]

        gc.freeze()  # otherwise each full collection would traverse Ray's modules
        runner = TuneRunner(ray_address)
        with self._lease_lock:
            self._tune_runner = runner
            runner.set_lease(self._lease)
        for job_count in itertools.count(1):
            start = self._start_messages.get()
            adapter = create_task_adapter(start.upload, start.options, start.profile)
            runner.start_job(adapter, start.model.with_name(_TUNE_DIRECTORY_NAME))
            self._wait_for_worker(start, runner)
            self._run_search(start, adapter, runner, time.time())
            runner.end_job()
            del adapter
            is_reusable = (
                job_count < _MAX_JOBS_PER_DRIVER
                and runner.trial_count < _MAX_TRIALS_PER_DRIVER
                and runner.is_idle()
            )
            self._service.send_message(messages.Ended(reusable=is_reusable))
            if not is_reusable:
                return

    def _wait_for_worker(self, start: messages.Start, runner: TuneRunner) -> None:
        """A cluster may have to start a node first, which must not count against time_limit."""
        if not runner.has_worker():
            progress = Progress(
                "waiting for workers", len(start.resumed_trials), start.options.n_trials, None, None
            )
            self._service.send_message(messages.Report(progress, None, start.seconds_run))
        # A cancelled job needs a worker only if it has trials, to fit the best of them.
        while not (runner.has_worker() or (self._stop_event.is_set() and not start.resumed_trials)):
            time.sleep(_WORKER_POLL_SECONDS)

    def _run_search(
        self, start: messages.Start, adapter: TaskAdapter, runner: Runner, clock_start: float
    ) -> None:
        started = clock_start - start.seconds_run
        observer = functools.partial(self._service.report_progress, started)
        resumed_trials = [FinishedTrial.from_json(*stored) for stored in start.resumed_trials]
        self._search = Search(adapter, runner, started, observer, resumed_trials, self._send_to_device)
        if self._stop_event.is_set():
            self._search.stop()
        write_atomically(start.model, MODEL_FORMAT.pack(self._search.run()))
        self._search = None

    def _send_to_device(self, request: ExecutionRequest) -> ExecutionResult:
        self._service.send_message(request)
        if isinstance(reply := self._device_replies.get(), messages.Ended):
            raise get_error_class(reply.reason)(reply.message)
        return reply

    def _handle_messages(self) -> None:
        while True:
            match self._service.receive_message():
                case messages.Start() as start:
                    self._stop_event.clear()
                    self._start_messages.put(start)
                case messages.Reply(value):
                    self._device_replies.put(value)
                case messages.Stop():
                    self._stop_event.set()
                    if search := self._search:
                        search.stop()
                case messages.Lease(worker_count):
                    with self._lease_lock:
                        self._lease = worker_count
                        if self._tune_runner:
                            self._tune_runner.set_lease(worker_count)


def _convert_to_aqml_error(error: Exception) -> AqmlError:
    if isinstance(error, AqmlError):
        return error
    with contextlib.suppress(OSError):  # the log may be on the disk that is full
        traceback.print_exception(error)
    if isinstance(error, MemoryError):
        return SearchError("The search ran out of memory. Try fewer rows or n_cores.")
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return SearchError("The search ran out of disk space.")
    return SearchError(f"The search failed with {type(error).__name__}: {error}")


def main(descriptor: str, ray_address: str = "") -> None:
    lead_process_group()
    lower_priority(5)  # the service's RPCs have priority
    # Last, so that the user's metric function is found but the user's files shadow no library.
    sys.path += filter(None, os.getenv("AQML_IMPORT_PATH", "").split(os.pathsep))
    service = _ServiceConnection(descriptor)
    try:
        if ray_address:
            _Driver(service).run_tune_jobs(ray_address)
        else:
            _Driver(service).run_local_job()
    except Exception as error:
        aqml_error = _convert_to_aqml_error(error)
        service.send_message(messages.Ended(get_error_code(aqml_error), str(aqml_error)))
    exit_with_process_group()
