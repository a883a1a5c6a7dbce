"""Monitors one IBM job from submission to billing. After a restart, it resumes from the ledger."""

import asyncio
import contextlib
import logging
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import tenacity

from aqml.errors import DeviceError, JobCancelledError
from aqml_server.broker.ibm.retry import (
    create_retrying,
    generate_backoff_delays,
    poll_billed_usage,
    poll_for_result,
    retry_until_not_found,
    run_in_thread,
)
from aqml_server.broker.ibm.submissions import PendingSubmission
from aqml_server.broker.ibm.types import (
    BilledUsage,
    IbmError,
    IbmJobState,
    IbmLimits,
    InvalidResultError,
    NotRunError,
    OverrunError,
)
from aqml_server.broker.templates import Outcomes
from aqml_server.broker.tiling.decoding import decode_outcomes
from aqml_server.broker.tiling.faults import FaultyQubits
from aqml_server.store.ledger import Ledger
from aqml_server.store.measurements import MeasurementStore
from aqml_server.store.retry import run_database_call

if TYPE_CHECKING:
    from aqml_server.broker.ibm.account import IbmAccount

_log = logging.getLogger("aqml")
_SESSION_CLOSED_CODE, _MAX_EXECUTION_TIME_CODE = 1217, 1305
_SESSION_POLL_SECONDS = 0.5


@dataclass
class IbmJob:
    submissions: list[PendingSubmission]  # in the order of their ledger ids, which is that of the job's PUBs
    tag: str
    cap_seconds: float
    ibm_id: str = ""  # empty if the submission got no clear response
    cancellation_requested: bool = False

    @property
    def in_session(self) -> bool:
        return self.submissions[0].manifest.in_session

    def set_error(self, error: Exception) -> None:
        for submission in self.submissions:
            submission.set_error(error)


@dataclass(frozen=True)
class IbmJobMonitor:
    account: IbmAccount
    ledger: Ledger
    measurements: MeasurementStore
    limits: IbmLimits
    # Open entries that are not expected to be settled soon, so other work does not wait for them.
    overdue_entry_ids: set[int] = field(default_factory=set)
    faulty_qubits: FaultyQubits = field(default_factory=FaultyQubits)

    async def wait_for_final_state(self, job: IbmJob) -> IbmJobState | None:
        """Return None if IBM does not know the job. Its submissions are then settled and failed."""
        entries = [submission.entry for submission in job.submissions]
        try:
            job.ibm_id = job.ibm_id or await self._find_job(job.tag)
            if job.ibm_id:
                await run_database_call(self.ledger.set_ibm_id, job.tag, job.ibm_id)
                return await self._poll_state(job)
            await run_database_call(self.ledger.release, entries)
            job.set_error(NotRunError("IBM did not accept the job, or did not respond."))
        except IbmError as error:
            await run_database_call(self.ledger.settle, entries, None, None)
            job.set_error(error)
        return None

    async def deliver_results(self, job: IbmJob, state: IbmJobState) -> None:
        if state.status != "completed":
            raise _build_job_error(job, state)
        outcomes = iter(await self._get_outcomes(job))
        for submission in job.submissions:
            entry, calibration = submission.entry, submission.manifest.calibration
            pubs = [(pub, next(outcomes)) for pub in submission.manifest.pubs]
            results, faulty_qubits = await run_in_thread(decode_outcomes, pubs)
            if faulty_qubits:
                _log.warning(
                    "tiles failed their check", extra={"ibm_job": job.ibm_id, "qubits": sorted(faulty_qubits)}
                )
            self.faulty_qubits.add_qubits(entry.owner, entry.device, calibration, faulty_qubits)
            await run_database_call(self.measurements.put, results, entry.job, calibration)
            submission.result.set_result(results)

    async def settle_bill(self, job: IbmJob, state: IbmJobState) -> None:
        entries = [submission.entry for submission in job.submissions]
        # A session is billed as a whole, by its wall time.
        usage = (
            BilledUsage(0.0, None)
            if job.in_session
            else await poll_billed_usage(self.limits, self.account.get_billed_usage, job.ibm_id)
        )
        await run_database_call(self.ledger.settle, entries, *usage, state.status == "completed")
        reserved = sum(entry.reserved for entry in entries)
        _log.log(
            logging.WARNING if usage.seconds is None or usage.seconds > reserved else logging.INFO,
            "IBM job billed",
            extra={"ibm_job": job.ibm_id, "seconds": usage.seconds, "reserved": reserved},
        )

    def mark_overdue(self, job: IbmJob) -> None:
        self.overdue_entry_ids.update(submission.entry.id for submission in job.submissions)

    async def _find_job(self, tag: str) -> str:
        timeout_seconds = self.limits.lookup_timeout_seconds
        return await poll_for_result(self.limits, timeout_seconds, self.account.find_job, tag) or ""

    async def _poll_state(self, job: IbmJob) -> IbmJobState:
        delays = generate_backoff_delays(self.limits)
        while True:
            state = await retry_until_not_found(self.limits, self.account.get_job_state, job.ibm_id)
            if state.status in ("completed", "cancelled", "failed"):
                return state
            # A running job is billed anyway, so it is left to finish and its results are cached.
            if state.status == "queued" and not any(s.waiting_job_ids for s in job.submissions):
                job.cancellation_requested = True
                with contextlib.suppress(IbmError):
                    await run_in_thread(self.account.cancel_job, job.ibm_id)
            await asyncio.sleep(min(next(delays), _SESSION_POLL_SECONDS) if job.in_session else next(delays))

    async def _get_outcomes(self, job: IbmJob) -> list[Outcomes]:
        """Retry an invalid result for `lookup_timeout_seconds`, as it is already paid for."""
        expected_shapes = [
            pub.get_outcome_shape(submission.entry.shots)
            for submission in job.submissions
            for pub in submission.manifest.pubs
        ]

        async def fetch_outcomes() -> list[Outcomes]:
            outcomes = await retry_until_not_found(self.limits, self.account.get_outcomes, job.ibm_id)
            if [item.shape for item in outcomes] != expected_shapes:
                raise InvalidResultError(
                    f"IBM's result for job {job.ibm_id} does not have the submitted circuits and shots."
                )
            return outcomes

        condition = tenacity.retry_if_exception_type(InvalidResultError)
        return await create_retrying(self.limits, condition, self.limits.lookup_timeout_seconds)(
            fetch_outcomes
        )


def _build_job_error(job: IbmJob, state: IbmJobState) -> Exception:
    if state.error_code == _MAX_EXECUTION_TIME_CODE:
        estimate = sum(submission.entry.estimate for submission in job.submissions)
        return OverrunError(
            f"IBM cancelled job {job.ibm_id} at its maximum execution time of {job.cap_seconds:,.0f} s "
            f"(estimate: {estimate:,.1f} s), and billed it.",
            job.cap_seconds / estimate,
        )
    if state.status == "cancelled" and job.cancellation_requested:
        return JobCancelledError(f"IBM job {job.ibm_id} was cancelled, because its aqml job had ended.")
    code = f" with error code {state.error_code}" if state.error_code else ""
    message = f"IBM job {job.ibm_id} ended as {state.status}{code}. {state.reason}".strip()
    is_session_closed = job.in_session and state.error_code == _SESSION_CLOSED_CODE
    return NotRunError(message) if is_session_closed else DeviceError(message)
