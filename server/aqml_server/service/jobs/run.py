"""One unfinished job: its row in the database, and its status for watchers."""

import asyncio
import dataclasses
import logging
import sqlite3
import time
from typing import Any

from aqml._utils.error_codes import get_error_code
from aqml._utils.terminal import escape_control_characters
from aqml.errors import SearchError, ServerUnavailableError
from aqml_server.broker.broker import Broker
from aqml_server.service.processes import messages
from aqml_server.store.job_directories import JobDirectory
from aqml_server.store.jobs import JobRow, JobStore, TrialRow
from aqml_server.store.ledger import Account
from aqml_server.store.retry import run_database_call

_log = logging.getLogger("aqml")
_MAX_MESSAGE_LENGTH = 2000
# SQLite reports ENOSPC as SQLITE_FULL, but an exceeded quota or file size limit as an I/O error.
_DISK_FULL_CODES = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE)


class _DiskFullError(SearchError):
    """SQLite cannot write its file. Unlike a database restart, this is not transient."""


class JobRun:
    """`row` changes only after the database commit, so no client sees progress that a crash could undo."""

    def __init__(self, row: JobRow, store: JobStore, directory: JobDirectory, broker: Broker) -> None:
        self.row, self._store, self._directory = row, store, directory
        self.options = row.search_options
        self.changed = asyncio.Event()
        self._broker, self._account = broker, Account(row.owner, row.id, self.options.budget or 0.0)

    async def cancel(self) -> None:
        if not self.row.cancelling:
            await self._update_row({"cancelling": True})
            self._stop_work()

    def _stop_work(self) -> None:
        """Interrupt the job's work, if it has started."""

    async def end(self, end_message: messages.Ended) -> None:
        has_model = self.row.kind == "search" and not end_message.reason
        changes: dict[str, Any] = {"ended": time.time(), "phase": "", "has_model": has_model}
        if self.row.cancelling:
            changes["state"] = "cancelled"
        elif end_message.reason:
            message = escape_control_characters(end_message.message)[:_MAX_MESSAGE_LENGTH]
            changes |= {"state": "failed", "error_reason": end_message.reason, "error_message": message}
        else:
            changes["state"] = "succeeded"
        try:
            await self._update_row(changes)
        except _DiskFullError as error:
            await self._end_without_database(changes, error)
        self._broker.finish_job(self.row.id)
        await asyncio.to_thread(self._directory.clear_scratch)
        _log.info(
            "job ended", extra={"job": self.row.id, "state": self.row.state, "reason": end_message.reason}
        )

    async def _end_without_database(self, changes: dict[str, Any], error: _DiskFullError) -> None:
        """Report the failure from memory at once, and store `changes` when the disk has space again."""
        hint = f" Free some, then run: aqml jobs result {self.row.id}" if changes["has_model"] else ""
        self.row = dataclasses.replace(
            self.row,
            state="failed",
            phase="",
            error_reason=get_error_code(error),
            error_message=f"{error}{hint}",
        )
        self.notify_watchers()
        await asyncio.to_thread(self._directory.clear_scratch)
        await run_database_call(self._store.update, self.row.id, changes)

    async def _update_row(
        self, changes: dict[str, Any], finished_trials: list[TrialRow] | None = None
    ) -> None:
        await run_database_call(self._write_changes, changes, finished_trials)
        self.row = dataclasses.replace(self.row, **changes)
        self.notify_watchers()

    def _write_changes(self, changes: dict[str, Any], finished_trials: list[TrialRow] | None) -> None:
        try:
            self._store.update(self.row.id, changes, finished_trials)
        except ServerUnavailableError as error:
            cause = getattr(error.__cause__, "orig", None)
            if getattr(cause, "sqlite_errorcode", None) in _DISK_FULL_CODES:
                raise _DiskFullError(
                    f"The search ran out of disk space for its database ({cause})."
                ) from error
            raise

    def notify_watchers(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()
