"""Jobs and their trials."""

import dataclasses
import datetime
from dataclasses import dataclass
from typing import Any

import msgspec
import sqlalchemy as sa

from aqml.options import Options
from aqml.rpc.converters import JobKind, JobStatus, State
from aqml_server.store.database import Database
from aqml_server.store.tables import jobs, measurements, trials

_IS_UNFINISHED = jobs.c.state.in_(("queued", "running"))


class _KindMember(msgspec.Struct):
    kind: JobKind = "search"


def encode_job_options(kind: JobKind, options: Options) -> str:
    return msgspec.json.encode(msgspec.structs.asdict(options) | {"kind": kind}).decode()


def _decode_kind(options: str) -> JobKind:
    return msgspec.json.decode(options, type=_KindMember).kind


@dataclass(frozen=True)
class JobRow:
    id: str
    owner: str
    request_id: str
    title: str
    options: str  # from `encode_job_options`; a prediction has only a device and a budget
    created: float
    number: int = 0
    state: State = "queued"
    ended: float | None = None
    seconds_run: float = 0.0  # counts against the time limit when the job resumes
    cancelling: bool = False
    has_model: bool = False
    phase: str = ""
    trials_done: int = 0
    trials_planned: int | None = None
    best_score: float | None = None
    best_circuits: int | None = None
    error_reason: str = ""
    error_message: str = ""

    @property
    def kind(self) -> JobKind:
        return _decode_kind(self.options)

    @property
    def search_options(self) -> Options:
        return msgspec.json.decode(self.options, type=Options)

    @property
    def status(self) -> JobStatus:
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(JobStatus)}
        fields["created"] = datetime.datetime.fromtimestamp(self.created, datetime.UTC)
        return JobStatus(**fields)


@dataclass(frozen=True)
class TrialRow:
    number: int
    candidate: str
    outcome: str
    worker: str
    started: float
    ended: float


class JobStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, job: JobRow) -> JobRow:
        """Insert `job` and return its row. If its owner has used its `request_id`, return the existing row."""
        values = dataclasses.asdict(job)
        del values["number"]
        with self._database.begin_transaction() as connection:
            existing_query = jobs.select().filter_by(owner=job.owner, request_id=job.request_id)
            row = connection.execute(existing_query).first()
            return JobRow(
                **(row or connection.execute(jobs.insert().values(values).returning(jobs)).one())._mapping
            )

    def get(self, id: str) -> JobRow | None:
        return next(iter(self._select_jobs(jobs.select().filter_by(id=id))), None)

    def find_by_request_id(self, owner: str, request_id: str) -> JobRow | None:
        return next(
            iter(self._select_jobs(jobs.select().filter_by(owner=owner, request_id=request_id))), None
        )

    def list_jobs(self, owner: str, before_number: int | None, page_size: int) -> list[JobRow]:
        query = jobs.select().filter_by(owner=owner).order_by(jobs.c.number.desc()).limit(page_size)
        return self._select_jobs(
            query if before_number is None else query.where(jobs.c.number < before_number)
        )

    def list_unfinished_jobs(self) -> list[JobRow]:
        return self._select_jobs(jobs.select().where(_IS_UNFINISHED).order_by(jobs.c.number))

    def list_job_ids(self, ended_before: float | None = None) -> list[str]:
        """Return job ids, newest first."""
        query = sa.select(jobs.c.id).order_by(jobs.c.number.desc())
        with self._database.connect() as connection:
            return list(
                connection.scalars(
                    query if ended_before is None else query.where(jobs.c.ended < ended_before)
                )
            )

    def list_ended_job_ids(self, kind: JobKind) -> list[str]:
        """Return job ids, the latest to end first."""
        query = sa.select(jobs.c.id, jobs.c.options).where(~_IS_UNFINISHED).order_by(jobs.c.ended.desc())
        with self._database.connect() as connection:
            return [id for id, options in connection.execute(query) if _decode_kind(options) == kind]

    def update(self, id: str, changes: dict[str, Any], finished_trials: list[TrialRow] | None = None) -> None:
        """Apply `changes` and upsert `finished_trials`. Idempotent, so a lost commit response can be retried."""
        with self._database.begin_transaction() as connection:
            if (
                connection.execute(jobs.update().filter_by(id=id).values(changes)).rowcount
                and finished_trials
            ):
                numbers = [trial.number for trial in finished_trials]
                connection.execute(trials.delete().where(trials.c.job_id == id, trials.c.number.in_(numbers)))
                connection.execute(
                    trials.insert(), [{"job_id": id, **vars(trial)} for trial in finished_trials]
                )

    def list_trials(self, id: str, after_number: int = -1, limit: int | None = None) -> list[TrialRow]:
        columns = trials.c[tuple(field.name for field in dataclasses.fields(TrialRow))]
        query = sa.select(*columns).where(trials.c.job_id == id, trials.c.number > after_number)
        query = query.order_by(trials.c.number).limit(limit)
        with self._database.connect() as connection:
            return [TrialRow(*row) for row in connection.execute(query)]

    def delete(self, id: str) -> None:
        with self._database.begin_transaction() as connection:
            connection.execute(jobs.delete().filter_by(id=id))
            connection.execute(measurements.delete().filter_by(job=id))

    def _select_jobs(self, query: sa.Select[Any]) -> list[JobRow]:
        with self._database.connect() as connection:
            return [JobRow(**row._mapping) for row in connection.execute(query)]
