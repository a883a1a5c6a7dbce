"""Schedules jobs, and sets each job's worker count."""

import asyncio
import contextlib
import dataclasses
import logging
import weakref
from collections import Counter
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any

from aqml._utils.error_codes import get_error_code
from aqml.errors import AqmlError, JobCancelledError, JobNotFoundError, ServerError
from aqml_server.broker.broker import Broker
from aqml_server.processes.threads import FILE_THREADS, STATUS_THREADS
from aqml_server.service.jobs.cpu_allocation import DRIVER_BYTES, CpuDemand, JobSlot, allocate_cpus, can_admit
from aqml_server.service.jobs.prediction_run import PredictionRun
from aqml_server.service.jobs.restore import restore_ended_job
from aqml_server.service.jobs.run import JobRun
from aqml_server.service.jobs.search_run import SearchRun
from aqml_server.service.processes import messages
from aqml_server.service.processes.driver_process import DriverProcess
from aqml_server.store.job_directories import JobDirectories
from aqml_server.store.jobs import JobRow, JobStore
from aqml_server.store.retry import run_database_call
from aqml_server.store.users import User

_log = logging.getLogger("aqml")
# The service holds the payloads of each running prediction while IBM has them.
MAX_RUNNING_PREDICTIONS_PER_USER = 32
_MAX_STANDBY_WORKERS = 4
# The standby driver releases its workers after this idle time, so that a cluster can scale down.
_STANDBY_IDLE_TIMEOUT_SECONDS = 600


class JobQueue:
    """With `keep_standby`, an idle queue keeps a started driver, which holds workers until the idle timeout."""

    def __init__(
        self,
        store: JobStore,
        directories: JobDirectories,
        start_driver: Callable[[], DriverProcess],
        broker: Broker,
        keep_standby: bool,
    ) -> None:
        self._broker = broker
        self.trials_done = 0
        self.ended_counts: Counter[str] = Counter()
        self._store, self._directories, self._start_driver, self._keep_standby = (
            store,
            directories,
            start_driver,
            keep_standby,
        )
        self.runs: dict[str, JobRun] = {}  # every unfinished job, the oldest first
        self.cpu_count = 0
        self.standby_driver: DriverProcess | None = None
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._max_workers: dict[str, int | None] = {}
        self._job_slots: weakref.WeakKeyDictionary[SearchRun, JobSlot] = weakref.WeakKeyDictionary()
        # Held while `runs` and the database disagree about a job: during its submission, cancellation or deletion.
        self._job_locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._standby_timer: asyncio.TimerHandle | None = None
        self._is_closed = False

    async def submit(self, row: JobRow) -> JobRow:
        """Store and queue a new job. If its owner has used its request id before, return that job instead."""
        async with self._get_job_lock(row.id):
            stored_row = await run_database_call(self._store.add, row)
            if stored_row.id == row.id:
                self.add(stored_row)
            return stored_row

    async def resume(self, row: JobRow, resubmission: JobRow) -> JobRow:
        """Queue a failed or cancelled prediction again, with the upload and the options of `resubmission`.

        It keeps its id, so its measurements stay valid and its earlier charges count against its budget.
        """
        async with self._get_job_lock(row.id):
            if task := self._tasks.get(row.id):  # it is still removing the previous upload
                await asyncio.wait([task])
            _, row = await self._get_current_state(row)
            directory = self._directories[row.id]
            await FILE_THREADS.run(row.owner, directory.take_upload, self._directories[resubmission.id])
            names = "options", "state", "ended", "cancelling", "error_reason", "error_message"
            changes = {name: getattr(resubmission, name) for name in names}
            await run_database_call(self._store.update, row.id, changes)
            self.add(row := dataclasses.replace(row, **changes))
            return row

    def add(self, row: JobRow) -> None:
        directory = self._directories[row.id]
        if row.kind == "prediction":
            self.runs[row.id] = PredictionRun(row, self._store, directory, self._broker)
            self._rebalance()
            return
        self.runs[row.id] = run = SearchRun(row, self._store, directory, self._broker)
        self._job_slots[run] = JobSlot(row.owner, DRIVER_BYTES + directory.read_memory_estimate())
        run.on_progress = self._record_progress
        if directory.model.exists() and not directory.upload.exists():
            run.needs_workers = False
            self._start_task(run, restore_ended_job(run, directory.model, self._store, self._broker.workers))
        self._rebalance()

    @property
    def searches(self) -> dict[str, SearchRun]:
        return {id: run for id, run in list(self.runs.items()) if isinstance(run, SearchRun)}

    def resize(self, cpu_count: int) -> None:
        self.cpu_count = cpu_count
        self._rebalance()

    def set_quota(self, user: User) -> None:
        self._max_workers[user.name] = user.max_workers
        self._rebalance()

    def count_unfinished_jobs(self, owner: str) -> int:
        return sum(run.row.owner == owner for run in self.runs.values())

    async def cancel(self, row: JobRow) -> JobRow:
        async with self._get_job_lock(row.id):
            run, row = await self._get_current_state(row)
            if run is None:
                return row
            if row.id in self._tasks or row.trials_done:
                await run.cancel()
            else:
                del self.runs[row.id]
                await run.cancel()
                await run.end(messages.Ended(JobCancelledError.__name__))
                self.ended_counts[run.row.state] += 1
            return run.row

    async def delete(self, row: JobRow) -> None:
        async with self._get_job_lock(row.id):
            run, row = await self._get_current_state(row)
            if run:
                del self.runs[row.id]
                await _cancel_and_wait(self._tasks.get(row.id))
            self._broker.finish_job(row.id)
            await run_database_call(self._store.delete, row.id)
            await FILE_THREADS.run(row.owner, self._directories[row.id].remove)
            if run:
                run.notify_watchers()
            else:  # a job that has just ended stays in `runs` while its driver exits
                self._remove_ended_run(row.id)

    async def watch(self, job: JobRow) -> AsyncIterator[JobRow]:
        """Yield the job's current row, then its row after each change, until it ends or is deleted."""
        while True:
            if run := self.runs.get(job.id):
                changed, row = run.changed, run.row
            elif stored_row := await STATUS_THREADS.run(job.owner, self._store.get, job.id):
                changed, row = asyncio.Event(), stored_row
            else:
                return
            yield row
            if row.status.ended:
                return
            # A job that another local service runs can only be polled.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), None if run else 0.5)

    async def close(self) -> None:
        """Stop the drivers. Their jobs stay unfinished in the database."""
        self._is_closed = True
        await asyncio.gather(*map(_cancel_and_wait, list(self._tasks.values())))
        if self.standby_driver:
            await self.standby_driver.close()

    def _record_progress(self, new_trial_count: int) -> None:
        self.trials_done += new_trial_count
        if not new_trial_count:
            self._rebalance()

    def _get_job_lock(self, job_id: str) -> asyncio.Lock:
        return self._job_locks.setdefault(job_id, asyncio.Lock())

    async def _get_current_state(self, row: JobRow) -> tuple[JobRun | None, JobRow]:
        """Return the job's run, or None if it has ended, and its current row. The caller holds the job's lock."""
        if run := self.runs.get(row.id):
            return None if run.row.status.ended else run, run.row
        stored_row = await STATUS_THREADS.run(row.owner, self._store.get, row.id)
        if stored_row is None:
            raise JobNotFoundError(f"Job {row.id} has been deleted.")
        if not stored_row.status.ended:
            raise ServerError(f"Job {row.id} is run by another program on this machine. Stop it there.")
        return None, stored_row

    def _rebalance(self) -> None:
        if self._is_closed:
            return
        self._start_predictions()
        searches = self.searches
        running = [run for id, run in searches.items() if id in self._tasks]
        while admitted := next(self._list_admissible_runs(running), None):
            running.append(admitted)
            standby_driver, self.standby_driver = self.standby_driver, None
            self._start_task(admitted, self._run_job(admitted, standby_driver))
        for id, lease in self._compute_leases(running).items():
            searches[id].set_lease(lease)
        if self._keep_standby and self.cpu_count:
            self._resize_standby_driver(0 if searches else min(self.cpu_count, _MAX_STANDBY_WORKERS))

    def _start_predictions(self) -> None:
        predictions = [run for run in self.runs.values() if isinstance(run, PredictionRun)]
        running_counts = Counter(run.row.owner for run in predictions if run.row.id in self._tasks)
        for run in predictions:
            if (
                run.row.id not in self._tasks
                and running_counts[run.row.owner] < MAX_RUNNING_PREDICTIONS_PER_USER
            ):
                running_counts[run.row.owner] += 1
                self._start_task(run, run.run())

    def _resize_standby_driver(self, worker_count: int) -> None:
        if self._standby_timer:
            self._standby_timer.cancel()
        if worker_count:
            self.standby_driver = self.standby_driver or self._start_driver()
            self._standby_timer = asyncio.get_running_loop().call_later(
                _STANDBY_IDLE_TIMEOUT_SECONDS, self._resize_standby_driver, 0
            )
        if self.standby_driver:
            self.standby_driver.send(messages.Lease(worker_count))

    def _list_admissible_runs(self, running: list[SearchRun]) -> Iterator[SearchRun]:
        """Yield each user's oldest waiting job if it can start, first for the user with the fewest running."""
        oldest: dict[str, SearchRun] = {}
        for id, run in self.searches.items():
            if id not in self._tasks:
                oldest.setdefault(run.row.owner, run)
        running_counts = Counter(run.row.owner for run in running)
        user_count = len(oldest.keys() | running_counts.keys())
        occupied_slots = [self._job_slots[run] for run in running]
        for run in sorted(oldest.values(), key=lambda run: running_counts[run.row.owner]):
            has_slot = can_admit(
                self._job_slots[run], occupied_slots, user_count, self._broker.driver_memory_bytes
            )
            if has_slot and self._compute_leases([*running, run])[run.row.id]:
                yield run

    def _compute_leases(self, runs: list[SearchRun]) -> dict[str, int]:
        def compute_demand(run: SearchRun) -> CpuDemand:
            max_cpus = (
                min(run.options.n_cores or self.cpu_count, run.options.n_trials or self.cpu_count)
                * run.needs_workers
            )
            return CpuDemand(
                run.row.id, run.row.owner, max_cpus, self._max_workers.get(run.row.owner) or self.cpu_count
            )

        return allocate_cpus(self.cpu_count, [compute_demand(run) for run in runs])

    def _start_task(self, run: JobRun, work: Coroutine[Any, Any, None]) -> None:
        self._tasks[run.row.id] = task = asyncio.create_task(self._end_on_error(run, work), name=run.row.id)
        task.add_done_callback(self._handle_task_done)

    async def _run_job(self, run: SearchRun, standby_driver: DriverProcess | None) -> None:
        driver = standby_driver if standby_driver and standby_driver.is_alive else self._start_driver()
        if standby_driver and driver is not standby_driver:
            await standby_driver.close()
        if await run.run(driver):
            if self.standby_driver:
                await driver.close()
            else:
                self.standby_driver = driver

    async def _end_on_error(self, run: JobRun, work: Coroutine[Any, Any, None]) -> None:
        try:
            await work
        except AqmlError as error:
            await run.end(messages.Ended(get_error_code(error), str(error)))
        except Exception as error:
            _log.exception("job failed in the service", extra={"job": run.row.id})
            await run.end(messages.Ended(ServerError.__name__, f"The server could not run the job: {error}"))

    def _handle_task_done(self, task: asyncio.Task[None]) -> None:
        del self._tasks[task.get_name()]
        if not task.cancelled():
            self._remove_ended_run(task.get_name())
        self._rebalance()

    def _remove_ended_run(self, job_id: str) -> None:
        if run := self.runs.pop(job_id, None):
            self.ended_counts[run.row.state] += 1


async def _cancel_and_wait(task: asyncio.Task[None] | None) -> None:
    if task:
        await asyncio.sleep(0)  # a task that is cancelled before its first step would not close its driver
        task.cancel()
        await asyncio.wait([task])
