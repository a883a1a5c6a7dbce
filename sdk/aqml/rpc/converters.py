"""Conversions between the SDK's values and the proto's messages."""

import datetime
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, cast

import msgspec
from google.protobuf.timestamp_pb2 import Timestamp

from aqml.errors import OptionError
from aqml.options import Options
from aqml.v1 import search_pb2 as pb

REASON_KEY = "aqml-reason"
CHUNK_BYTES = 1 << 20

State = Literal["queued", "running", "succeeded", "failed", "cancelled"]
JobKind = Literal["search", "prediction"]


@dataclass(frozen=True)
class JobStatus:
    """A snapshot of a job. `best_score` and `best_circuits` are those of the best candidate so far."""

    id: str
    state: State
    created: datetime.datetime
    phase: str = ""
    trials_done: int = 0
    trials_planned: int | None = None
    best_score: float | None = None
    best_circuits: int | None = None
    error_reason: str = ""
    error_message: str = ""
    title: str = ""
    has_model: bool = False
    kind: JobKind = "search"

    @property
    def ended(self) -> bool:
        return self.state not in ("queued", "running")


def decode_status(job: pb.Job) -> JobStatus:
    fields = {
        field.name: value for field, value in job.ListFields() if field.name not in ("state", "create_time")
    }
    state = pb.JobState.Name(job.state).removeprefix("JOB_STATE_").lower()
    return JobStatus(**fields, state=cast(State, state), created=job.create_time.ToDatetime(datetime.UTC))


def encode_status(status: JobStatus) -> pb.Job:
    fields = vars(status).copy()
    fields |= {"state": f"JOB_STATE_{status.state.upper()}", "create_time": fields.pop("created")}
    return pb.Job(**fields)


def encode_timestamp(seconds: float) -> Timestamp:
    return Timestamp(seconds=int(seconds), nanos=int(seconds % 1 * 1e9))


def encode_options(options: Options) -> pb.SearchOptions:
    fields = msgspec.structs.asdict(options)
    if options.shots == "exact":
        fields |= {"shots": None, "exact_shots": True}
    if isinstance(options.coupling_map, tuple):
        edges = [pb.CouplingEdge(first=first, second=second) for first, second in options.coupling_map]
        fields |= {"coupling_map": None, "coupling_edges": edges}
    return pb.SearchOptions(**fields)


def decode_options(message: pb.SearchOptions) -> Options:
    fields = {
        field.name: tuple(value) if field.is_repeated else value for field, value in message.ListFields()
    }
    if fields.pop("exact_shots", False):
        if "shots" in fields:
            raise OptionError("SearchOptions has both shots and exact_shots.")
        fields["shots"] = "exact"
    if edges := fields.pop("coupling_edges", ()):
        if "coupling_map" in fields:
            raise OptionError("SearchOptions has both coupling_map and coupling_edges.")
        fields["coupling_map"] = [(edge.first, edge.second) for edge in edges]
    return Options.from_keywords(fields)


def split_into_chunks(data: bytes) -> Iterator[bytes]:
    return (data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES))
