"""Work items with controlled behaviour. They signal to the test through files."""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

from aqml_server.tasks.work import ValidateCandidate, WorkItem


@dataclass(frozen=True)
class GetPid(WorkItem):
    sleep_seconds: float = 0.0

    def run(self, adapter):
        time.sleep(self.sleep_seconds)
        return os.getpid()


@dataclass(frozen=True)
class CountCalls(WorkItem):
    """Returns the worker's pid, its adapter's seed, and how many such items that adapter object has run."""

    def run(self, adapter):
        call_count = vars(adapter)["call_count"] = vars(adapter).get("call_count", 0) + 1
        return os.getpid(), adapter.options.seed, call_count


class UnpicklableError(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


@dataclass(frozen=True)
class RaiseError(WorkItem):
    is_picklable: bool = True

    def run(self, adapter):
        raise ValueError("invalid value") if self.is_picklable else UnpicklableError("left", "right")


def read_pids(path):
    return [int(line) for line in path.read_text().split()] if path.exists() else []


def _append_pid(path):
    with path.open("a") as file:
        file.write(f"{os.getpid()}\n")


@dataclass(frozen=True)
class KillWorker(WorkItem):
    """Kills its worker in the first `death_count` attempts. Returns the number of attempts."""

    pid_path: Path
    death_count: int

    def run(self, adapter):
        _append_pid(self.pid_path)
        if (attempt_count := len(read_pids(self.pid_path))) <= self.death_count:
            os.kill(os.getpid(), signal.SIGKILL)
        return attempt_count


@dataclass(frozen=True)
class FakeCandidate(ValidateCandidate):
    """Returns its trial number after settings["seconds"], unless settings["kills_worker"] is set."""

    def run(self, adapter):
        if self.settings.get("kills_worker"):
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(self.settings["seconds"])
        return self.trial


@dataclass(frozen=True)
class WaitForPids(WorkItem):
    """Appends its pid to `pid_path`, and blocks until that file has `pid_count` lines."""

    pid_path: Path
    pid_count: int = 1000

    def run(self, adapter):
        _append_pid(self.pid_path)
        while len(read_pids(self.pid_path)) < self.pid_count:
            time.sleep(0.02)
        return os.getpid()
