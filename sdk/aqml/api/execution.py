"""Submits a search, shows its progress and returns its record.

Importing this module loads neither pandas nor gRPC: see `run_job`.
"""

import contextlib
import sys
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from aqml.errors import AqmlError
from aqml.transport.local_service import LocalService, resolve_target

if TYPE_CHECKING:
    from aqml.api.submission import Submission
    from aqml.formats.model import Record
    from aqml.transport.connection import Connection


@dataclass(frozen=True)
class FinishedSearch:
    submission: Submission
    record: Record
    job_id: str
    interrupted: bool  # by Ctrl-C, so that `record` is the best so far


def run_job(
    create_submission: Callable[[], Submission],
    server: str | None,
    token: str | None,
    verbose: bool,
    on_submit: Callable[[str], None] | None = None,
) -> FinishedSearch:
    """Start the local service first, so that it loads while this process imports pandas and reads the table.

    `on_submit` receives the job id. By default that is printed if `verbose` is set.
    """
    target = resolve_target(server, token, called_at=time.time())
    try:
        from aqml._utils import terminal
        from aqml.transport import jobs
        from aqml.transport.connection import Connection

        submission = create_submission()
    except BaseException:
        if isinstance(target, LocalService):
            target.stop()
        raise
    console = terminal.create_console()
    console.quiet = not verbose
    dataset_notes = submission.upload.dataset.notes
    for note in dataset_notes:
        console.print(terminal.escape_control_characters(note.text))
    with contextlib.closing(Connection.from_target(target)) as connection:
        job_id = jobs.submit_job(connection, submission.upload, submission.options).id
        try:
            if on_submit:
                on_submit(job_id)
            else:
                console.print(f"Job {job_id}")
            if verbose:
                from aqml.api.progress import show_progress

                with jobs.add_job_id_to_errors(job_id):
                    show_progress(jobs.watch_job(connection, job_id), console)
            record, interrupted = _wait_for_record(connection, job_id), False
        except KeyboardInterrupt:
            if (best_record := _cancel_and_fetch_record(connection, job_id)) is None:
                raise
            record, interrupted = best_record, True
    for note in record.summary.notes[len(dataset_notes) :]:
        console.print(terminal.escape_control_characters(note.text))
    return FinishedSearch(submission, record, job_id, interrupted)


def _wait_for_record(connection: Connection, job_id: str) -> Record:
    from aqml.transport import jobs

    with jobs.add_job_id_to_errors(job_id):
        [status] = deque(jobs.watch_job(connection, job_id), maxlen=1)
    return jobs.fetch_record(connection, status)


def _cancel_and_fetch_record(connection: Connection, job_id: str) -> Record | None:
    """Return the job's best model so far, or None if it has none. A second Ctrl-C propagates."""
    from aqml.transport import jobs

    try:
        jobs.cancel_job(connection, job_id)
        print("Interrupted: finishing the best model so far. Press Ctrl-C again to abort.", file=sys.stderr)
        return _wait_for_record(connection, job_id)
    except AqmlError as error:
        print(error, file=sys.stderr)
        return None
