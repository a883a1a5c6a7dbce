"""The request that is sent to a device, and its result."""

import zipfile
from typing import Annotated

import msgspec
from msgspec import Meta

from aqml._utils.archive import Format
from aqml._utils.arrays import Floats
from aqml.circuit.experiments import Experiment
from aqml.errors import DataError, ServerError
from aqml.formats.limits import MAX_EXECUTION_REQUEST_BYTES
from aqml.options import Budget, DeviceName, Seed, Shots


class Usage(msgspec.Struct, frozen=True):
    """What was sent to a device, or would be. The seconds are estimates until IBM has billed them."""

    jobs: int = 0
    circuits: int = 0
    qpu_seconds: float = 0.0
    snapshot: str | None = None  # the calibration snapshot of a quote that was made without an IBM account

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.jobs + other.jobs,
            self.circuits + other.circuits,
            self.qpu_seconds + other.qpu_seconds,
            self.snapshot or other.snapshot,
        )

    def __str__(self) -> str:
        text = f"{self.circuits:,} circuits in {self.jobs:,} job{'s' * (self.jobs != 1)}, {self.qpu_seconds:,.1f} QPU s"
        return f"{text} (no IBM account: from the snapshot {self.snapshot})" if self.snapshot else text


class ExecutionRequest(msgspec.Struct, frozen=True, eq=False):
    experiments: Annotated[tuple[Experiment, ...], Meta(max_length=1000)]
    device: DeviceName
    shots: Shots
    budget: Budget | None = None
    seed: Seed | None = None
    dry_run: bool = False
    rounds: int = 1  # how many such requests will be sent in sequence
    tiling: bool = True


class ExecutionResult(msgspec.Struct, frozen=True, eq=False):
    values: tuple[Floats, ...]  # none for a dry run
    usage: Usage  # of the whole job or call so far; for a dry run, of this request
    device: str


EXECUTION_REQUEST_FORMAT = Format[ExecutionRequest](
    "aqml order", 1, ExecutionRequest, MAX_EXECUTION_REQUEST_BYTES, DataError, zipfile.ZIP_STORED
)

EXECUTION_RESULT_FORMAT = Format[ExecutionResult](
    "aqml answer", 1, ExecutionResult, 1 << 30, ServerError, zipfile.ZIP_STORED
)
