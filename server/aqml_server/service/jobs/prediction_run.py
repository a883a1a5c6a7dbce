"""Runs a prediction job. It needs no driver and no CPU lease, as the broker's workers do its computing."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

from aqml.errors import BudgetError, JobCancelledError, ServerError
from aqml_server.broker.worker_pool import WorkerTask
from aqml_server.processes.threads import FILE_THREADS
from aqml_server.service.jobs.prediction_tasks import PREDICTION_IMPORTS, PendingRound, advance_prediction
from aqml_server.service.jobs.run import JobRun
from aqml_server.service.processes import messages

_log = logging.getLogger("aqml")


class PredictionRun(JobRun):
    _step: asyncio.Task[Any] | None = None

    async def run(self) -> None:
        """Cancelling this, as a shutdown does, leaves paid work at IBM for the restarted job to collect."""
        directory, owner, round_number = self._directory, self.row.owner, 0
        await self._update_row({"state": "running", "phase": "starting"})
        _log.info("job started", extra={"job": self.row.id, "user": owner})
        # A backup has the result of an unfinished job if that job ended between its two copies.
        while not directory.predictions.exists():
            arguments = directory, self.options.device
            task = WorkerTask(owner, "planning", advance_prediction, arguments, PREDICTION_IMPORTS)
            if pending_round := await self._run_step(self._broker.workers.run(task)):
                if pending_round.number <= round_number:
                    raise ServerError(f"The circuits of round {round_number} changed after it was measured.")
                round_number = pending_round.number
                await self._update_row({"phase": f"measuring round {round_number}"})
                await self._run_step(self._measure_round(pending_round))
                await FILE_THREADS.run(owner, directory.commit_round, pending_round.key)
        await self.end(messages.Ended())

    async def _measure_round(self, pending_round: PendingRound) -> None:
        request_path, result_path = self._directory.round_request, self._directory.round_result
        self._broker.resume_job(self.row.id, pending_round.previous_usage)
        header = await self._broker.read_header(request_path, self.row.owner)
        try:
            await self._broker.execute(request_path, header, self._account, result_path)
        except BudgetError as error:
            if pending_round.number == 1:
                raise
            raise BudgetError(
                f"Round {pending_round.number}, for the rows that are still uncertain, does not fit. {error} "
                f"Job {self.row.id} keeps what it has measured: repeat the prediction when there is enough left, "
                "or with a larger `budget`, and only this round is paid for."
            ) from error

    async def _run_step[Result](self, work: Coroutine[Any, Any, Result]) -> Result:
        """Run `work`, which `cancel` interrupts. A row update is no step, as its thread could commit too late."""
        self._step = asyncio.create_task(work)
        if self.row.cancelling:
            self._step.cancel()
        try:
            return await self._step
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise JobCancelledError("The prediction was cancelled.") from None

    def _stop_work(self) -> None:
        if self._step:
            self._step.cancel()
