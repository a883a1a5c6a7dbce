"""Each job's directory. It holds the uploaded table until the job ends, and then its result."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

_MEMORY_ESTIMATE_FILENAME = "memory-estimate"


@dataclass(frozen=True)
class JobDirectory:
    path: Path

    @property
    def upload(self) -> Path:
        return self.scratch / "upload"

    @property
    def scratch(self) -> Path:
        return self.path / "scratch"

    @property
    def model(self) -> Path:
        return self.path / "model.aqml"

    @property
    def predictions(self) -> Path:
        return self.path / "predictions"

    @property
    def rounds(self) -> Path:
        """A prediction's measured values. They outlast a failure, so that a resumed job does not pay for them."""
        return self.path / "rounds"

    @property
    def round_request(self) -> Path:
        return self.scratch / "round-request"

    @property
    def round_result(self) -> Path:
        return self.scratch / "round-result"

    @property
    def has_results(self) -> bool:
        return self.model.exists() or self.predictions.exists() or self.rounds.exists()

    def commit_round(self, key: str) -> None:
        """Move `round_result` into `rounds`, where a file is either whole or absent."""
        with self.round_result.open("rb+") as file:
            os.fsync(file.fileno())
        self.rounds.mkdir(exist_ok=True)
        self.round_result.replace(self.rounds / key)

    def take_upload(self, other: JobDirectory) -> None:
        self.scratch.mkdir(parents=True, exist_ok=True)
        other.upload.replace(self.upload)

    def write_memory_estimate(self, byte_count: int) -> None:
        (self.scratch / _MEMORY_ESTIMATE_FILENAME).write_text(str(byte_count))

    def read_memory_estimate(self) -> int:
        """Return the peak bytes that validating the upload took, or 0 if they were not recorded."""
        try:
            return int((self.scratch / _MEMORY_ESTIMATE_FILENAME).read_text())
        except OSError, ValueError:
            return 0

    def clear_scratch(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
        if self.predictions.exists():
            shutil.rmtree(self.rounds, ignore_errors=True)

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


class JobDirectories:
    def __init__(self, data_dir: Path) -> None:
        self.root = data_dir / "jobs"
        self.root.mkdir(mode=0o700, exist_ok=True)

    def __getitem__(self, job_id: str) -> JobDirectory:
        return JobDirectory(self.root / job_id)

    def list_job_ids(self) -> set[str]:
        return {path.name for path in self.root.iterdir()}
