"""Runs a search job on a driver."""

import asyncio
import logging
from collections.abc import Callable

from aqml._utils.error_codes import get_error_code
from aqml.errors import AqmlError, JobCancelledError, SearchError
from aqml.formats.execution import ExecutionRequest
from aqml.options import SIMULATOR
from aqml_server.broker.broker import Broker
from aqml_server.service.jobs.run import JobRun
from aqml_server.service.processes import messages
from aqml_server.service.processes.driver_process import DriverProcess
from aqml_server.store.job_directories import JobDirectory
from aqml_server.store.jobs import JobRow, JobStore, TrialRow
from aqml_server.store.retry import run_database_call

_log = logging.getLogger("aqml")
# The time that a cancelled job has to train and test its best candidate.
_CANCEL_TIMEOUT_SECONDS = 60
_SIGKILL_EXIT_CODE = -9  # Windows has no signal.SIGKILL


class SearchRun(JobRun):
    def __init__(self, row: JobRow, store: JobStore, directory: JobDirectory, broker: Broker) -> None:
        super().__init__(row, store, directory, broker)
        self.lease = 0
        self.needs_workers = True  # until its first device request, which may wait for hours
        self.on_progress: Callable[[int], None] = lambda new_trial_count: None
        self._device_task: asyncio.Task[None] | None = None
        self._driver: DriverProcess | None = None

    async def run(self, driver: DriverProcess) -> bool:
        """Run the job on `driver`. Return True if the driver can be reused for another job."""
        try:
            end_message = await self._handle_messages(driver)
            if end_message is None and self.row.cancelling:
                end_message = messages.Ended(JobCancelledError.__name__)
            self._driver = None
            await self.end(
                end_message or messages.Ended(SearchError.__name__, _describe_exit_code(await driver.close()))
            )
            if end_message and end_message.reusable:
                return True
        except BaseException:
            if self._device_task:
                self._device_task.cancel()
            await driver.close()
            raise
        await driver.close()
        return False

    def set_lease(self, lease: int) -> None:
        if self._driver and lease != self.lease:
            self._driver.send(messages.Lease(lease))
        self.lease = lease

    async def _handle_messages(self, driver: DriverProcess) -> messages.Ended | None:
        directory = self._directory
        stored_trials = [
            (trial.candidate, trial.outcome)
            for trial in await run_database_call(self._store.list_trials, self.row.id)
        ]
        await self._update_row({"state": "running", "phase": "starting"})
        _log.info(
            "job started", extra={"job": self.row.id, "user": self.row.owner, "trials": len(stored_trials)}
        )
        profile, options = None, self.options
        if options.device != SIMULATOR:
            profile = await self._broker.get_noise_profile(options.device, self._account, options.dry_run)
        driver.send(
            messages.Start(
                options, directory.upload, directory.model, self.row.seconds_run, profile, stored_trials
            )
        )
        driver.send(messages.Lease(self.lease))
        self._driver = driver
        if self.row.cancelling:
            self._stop_work()
        while isinstance(message := await driver.receive(), messages.Report | ExecutionRequest):
            if isinstance(message, ExecutionRequest):
                self.needs_workers = False
                self._device_task = asyncio.create_task(self._run_on_device(message, driver))
                self.on_progress(0)
                continue
            changes = vars(message.progress) | {"seconds_run": message.seconds_run}
            await self._update_row(changes, [TrialRow(*message.trial)] if message.trial else None)
            if message.trial:
                self.on_progress(1)
        return message

    async def _run_on_device(self, request: ExecutionRequest, driver: DriverProcess) -> None:
        """Charge the job's account, regardless of the budget in `request`."""
        reply: object = messages.Ended(JobCancelledError.__name__, "The search was cancelled.")
        try:
            if not self.row.cancelling:
                reply = await self._broker.run(request, self._account)
        except AqmlError as error:
            reply = messages.Ended(get_error_code(error), str(error))
        except Exception:
            _log.exception("broker failed", extra={"job": self.row.id})
            reply = messages.Ended("ServerError", "The broker failed. The server's log has the cause.")
        finally:
            driver.send(messages.Reply(reply))

    def _stop_work(self) -> None:
        if self._driver:
            self._driver.send(messages.Stop())
            if self._device_task:
                self._device_task.cancel()
            asyncio.get_running_loop().call_later(_CANCEL_TIMEOUT_SECONDS, self._kill_driver)

    def _kill_driver(self) -> None:
        if self._driver:
            self._driver.kill()


def _describe_exit_code(exit_code: int) -> str:
    if exit_code == _SIGKILL_EXIT_CODE:
        return "The search's process was killed, most likely for lack of memory."
    return f"The search's process ended unexpectedly, with status {exit_code}. The server's log may have the cause."
