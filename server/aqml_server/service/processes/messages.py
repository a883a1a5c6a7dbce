"""The messages between the service and a job's driver, which share a private socket pair."""

from dataclasses import dataclass
from pathlib import Path

from aqml.options import Options
from aqml_server.search.progress import Progress
from aqml_server.simulators.noise import DeviceNoiseProfile


@dataclass(frozen=True)
class Start:
    options: Options
    upload: Path
    model: Path
    seconds_run: float  # before a restart
    profile: DeviceNoiseProfile | None  # of the device that the search is for
    resumed_trials: list[tuple[str, str]]  # the trials that finished before a restart


@dataclass(frozen=True)
class Lease:
    worker_count: int


@dataclass(frozen=True)
class Stop:
    """End with the best model so far."""


@dataclass(frozen=True)
class Report:
    progress: Progress
    trial: tuple[int, str, str, str, float, float] | None  # the fields of a TrialRow
    seconds_run: float  # without the waits for a first worker


@dataclass(frozen=True)
class Reply:
    """The broker's result for the driver's ExecutionRequest, or its error as an `Ended`."""

    value: object


@dataclass(frozen=True)
class Ended:
    """If `reason` is empty, the model file has been written."""

    reason: str = ""
    message: str = ""
    reusable: bool = False  # whether the driver can run another job
