"""Executes work items on this machine's cores, without Ray."""

import multiprocessing
import os
import pickle
import threading
import time
from multiprocessing.connection import Connection, wait
from typing import Any, Self

import cloudpickle

from aqml.errors import SearchError
from aqml_server.cgroups import get_available_cpu_count
from aqml_server.processes.launch import get_start_method
from aqml_server.runners.base import Runner, import_deferred_libraries
from aqml_server.runners.queue import MAX_ATTEMPTS, QueuedWork, serialize_result
from aqml_server.simulators.numba.simulator import compile_kernels
from aqml_server.tasks.base import TaskAdapter

# Each worker costs memory, and the sampler cannot keep more than this many busy on ordinary tables.
_DEFAULT_MAX_WORKERS = 8
_POLL_SECONDS = 0.1
_DEFERRED_IMPORT_SECONDS = 0.7
_ADAPTER_REQUEST, _READY, _WAKEUP = b"adapter", b"ready", b"."


class _PoolWorker:
    """A process with a pipe of its own, so that killing it cannot corrupt a queue that others read."""

    def __init__(self, adapter: TaskAdapter) -> None:
        start_method, self._created_at = get_start_method(), time.monotonic()
        # The time that a replacement would need for its imports. Its start-up is added once that is measured.
        self.replacement_seconds = 0.0 if _needs_early_imports(adapter) else _DEFERRED_IMPORT_SECONDS
        context: Any = multiprocessing.get_context(start_method)
        # A spawned worker receives the adapter after its imports, as `start` would block until those end.
        inherited_adapter = adapter if start_method == "fork" else None
        self._adapter = adapter
        self.connection, child_connection = context.Pipe()
        self._process = context.Process(target=_execute_items, args=(inherited_adapter, child_connection))
        self._process.start()
        child_connection.close()
        self.is_ready = False  # no item is assigned before, so that start-up counts against no timeout
        self.work: QueuedWork | None = None
        self.assigned_at = 0.0

    def receive_message(self) -> None:
        message = self.connection.recv_bytes()
        if self.work:
            self.work.resolve_serialized(message)
            self.work = None
        elif message == _ADAPTER_REQUEST:
            self.connection.send_bytes(cloudpickle.dumps(self._adapter))
        else:
            self.is_ready = True
            self.replacement_seconds += time.monotonic() - self._created_at

    def kill(self) -> None:
        self._process.kill()
        self._process.join()
        self.connection.close()


class LocalRunner(Runner):
    """A worker is replaced if it dies, if its item times out, or if that item is cancelled and keeps running."""

    def __init__(self, adapter: TaskAdapter) -> None:
        super().__init__()
        self.n_workers = min(adapter.options.n_cores or _DEFAULT_MAX_WORKERS, get_available_cpu_count())
        compile_kernels()
        if get_start_method() == "fork" and _needs_early_imports(adapter):
            import_deferred_libraries()
        self._adapter = adapter
        self._workers = [_PoolWorker(adapter) for _ in range(self.n_workers)]
        self._wakeup_reader, self._wakeup_writer = multiprocessing.Pipe(duplex=False)
        self._wakeup_lock = threading.Lock()  # a Windows pipe refuses concurrent sends
        self._failed_start_count = 0  # since a worker was last ready
        self._started_event = threading.Event()
        self._is_closed = False
        self._dispatcher = threading.Thread(target=self._dispatch_work, daemon=True)
        self._dispatcher.start()

    def notify_workers(self) -> None:
        with self._wakeup_lock:
            self._wakeup_writer.send_bytes(_WAKEUP)

    def wait_for_workers(self) -> None:
        """Block until every worker is ready, or the runner has failed."""
        self._started_event.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self._is_closed = True
        self._dispatcher.join()
        for worker in self._workers:
            worker.kill()

    def _dispatch_work(self) -> None:
        try:
            while not self._is_closed:
                connections = [self._wakeup_reader, *(worker.connection for worker in self._workers)]
                ready = wait(connections, _POLL_SECONDS)
                while self._wakeup_reader.poll():
                    self._wakeup_reader.recv_bytes()
                for index, worker in enumerate(self._workers):
                    if not self._poll_worker(worker, worker.connection in ready):
                        worker.kill()
                        self._workers[index] = _PoolWorker(self._adapter)
                if all(worker.is_ready for worker in self._workers):
                    self._started_event.set()
                self.queue.prefetch_trials(self.n_workers)
        except Exception as error:  # such as a fork that fails for lack of memory
            self.queue.fail(
                failure := SearchError(f"The local workers failed with {type(error).__name__}: {error}")
            )
            for worker in self._workers:
                if worker.work:
                    worker.work.resolve(failure)
            self._started_event.set()

    def _poll_worker(self, worker: _PoolWorker, is_readable: bool) -> bool:
        """Collect the worker's result and assign its next item. Returns False if it must be replaced."""
        try:
            if is_readable:
                worker.receive_message()
                if worker.is_ready:
                    self._failed_start_count = 0
            if worker.is_ready and worker.work is None and (work := self.queue.pop()):
                worker.work, worker.assigned_at = work, time.monotonic()
                worker.connection.send_bytes(pickle.dumps(work.item))
        except EOFError, OSError:
            self._failed_start_count += not worker.is_ready
            if self._failed_start_count >= MAX_ATTEMPTS * self.n_workers:
                raise ChildProcessError(
                    f"{self._failed_start_count} workers exited during start-up."
                ) from None
            if worker.work and worker.work.record_worker_death():
                self.queue.requeue(worker.work)
            return False
        if worker.work is None:
            return True
        running_seconds = time.monotonic() - worker.assigned_at
        if worker.work.future.cancelled():  # a short item ends sooner than a new worker would start
            return running_seconds < worker.replacement_seconds
        if running_seconds > worker.work.timeout_seconds:
            worker.work.record_timeout()
        return not worker.work.future.done()


def _execute_items(adapter: TaskAdapter | None, connection: Connection) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    compile_kernels()
    if adapter is None:
        connection.send_bytes(_ADAPTER_REQUEST)
        adapter = pickle.loads(connection.recv_bytes())
    if _needs_early_imports(adapter):
        import_deferred_libraries()
    connection.send_bytes(_READY)
    while True:
        item = pickle.loads(connection.recv_bytes())
        try:
            result = item.execute(adapter)
        except Exception as error:
            result = error
        connection.send_bytes(serialize_result(result))
        del result  # a fitted model can be large


def _needs_early_imports(adapter: TaskAdapter) -> bool:
    """A time limit's probes must not include imports, and a device search's driver must not fork during one."""
    return adapter.options.time_limit is not None or adapter.profile is not None


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
