"""Test data, an in-process search, and process helpers."""

import contextlib
import copy
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from sklearn import datasets

from aqml.api.loading import create_model
from aqml.api.submission import build_submission
from aqml_server.runners.base import Runner
from aqml_server.search.search import Search
from aqml_server.tasks.registry import create_task_adapter
from aqml_server.tasks.work import FindBaseline

ROOT = Path(__file__).parents[1]
WINE = ROOT / "examples" / "wine.csv"
AQML = [sys.executable, "-m", "aqml.cli"]


def get_shared_file(path):
    file = ROOT.parent / "shared" / "data" / path
    if not file.exists():
        pytest.skip("the public data sets are not in ../shared/data")
    return file


def read_deployment_example(heading):
    """Return the first code block under `heading` in docs/deployment.md."""
    document = (ROOT / "docs" / "deployment.md").read_text()
    return re.search(rf"# {heading}\n.*?```\w+\n(.*?)```", document, re.DOTALL)[1]


def load_iris():
    return datasets.load_iris(return_X_y=True)


def make_regression_data(n_rows=160, seed=0):
    """Return regression data whose target has a large offset, which exposes scaling errors."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n_rows, 3))
    return X, 5000 + 300 * (np.sin(2 * X[:, 0]) + X[:, 1] + rng.normal(0, 0.05, n_rows))


def make_cluster_data(n_rows=150, seed=0):
    cluster_centers = [[0, 0, 0, 8], [8, 0, 8, 0], [0, 8, 0, 0]]
    return datasets.make_blobs(n_rows, centers=cluster_centers, random_state=seed)


def make_mixed_frame(n_rows=120, seed=0):
    """Return a frame with missing values, text, dates, booleans and a constant, and its labels."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(["ash", "elm", "oak"], n_rows)
    size = (labels == "elm") * 4.0 + (labels == "oak") * 8 + rng.normal(size=n_rows)
    frame = pd.DataFrame(
        {
            "size": np.where(rng.random(n_rows) < 0.05, np.nan, size),
            "weight": 1000 * size + rng.normal(0, 900, n_rows),
            "soil": rng.choice(["clay", "sand", "peat", None], n_rows),
            "planted": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=n_rows), "D"),
            "fenced": rng.random(n_rows) < 0.5,
            "site": 7,
        }
    )
    return frame, labels


class InlineRunner(Runner):
    """Executes each work item at once, in the caller's thread."""

    n_workers = 1

    def __init__(self, adapter, tunes_baseline=False):
        """Tuning the baseline takes longer than most tests' searches, so by default its first model is kept."""
        super().__init__()
        self._adapter, self._tunes_baseline, self._is_running = adapter, tunes_baseline, False

    def notify_workers(self):
        if self._is_running:  # a result's callback has added work, which the loop below will take
            return
        self._is_running = True
        while queued_item := self.queue.pop():
            item = queued_item.item
            if isinstance(item, FindBaseline) and not self._tunes_baseline:
                item = copy.replace(item, seconds=0)
            try:
                result = item.execute(self._adapter)
            except Exception as error:
                result = error
            queued_item.resolve(result)
        self._is_running = False


def create_adapter(X, y=None, **options):
    submission = build_submission(X, y, options)
    return create_task_adapter(submission.upload, submission.options)


def run_search(X, y=None, tunes_baseline=False, **options):
    """Run the real search in this process, which avoids the service's start-up time."""
    adapter = create_adapter(X, y, **options)
    return create_model(Search(adapter, InlineRunner(adapter, tunes_baseline), time.time()).run())


def run_detector_search(X, labels=None, **options):
    return run_search(X, labels, task="anomaly", **options)


def run_cli(*arguments, **subprocess_options):
    return subprocess.run(
        [*AQML, *map(str, arguments)], capture_output=True, text=True, timeout=300, **subprocess_options
    )


def wait_until(condition, timeout_seconds=90):
    started = time.monotonic()
    while not (result := condition()):
        elapsed_seconds = time.monotonic() - started
        assert elapsed_seconds < timeout_seconds, "`condition` was not met within `timeout_seconds`"
        time.sleep(min(0.05 + elapsed_seconds / 20, 0.25))  # many conditions are RPCs, which take CPU time
    return result


def wait_for_exit(processes, timeout_seconds=20):
    """Return the processes that are still running after `timeout_seconds`. A zombie counts as exited."""

    def is_running(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + timeout_seconds
    while (running_processes := list(filter(is_running, processes))) and time.monotonic() < deadline:
        time.sleep(0.1)
    return running_processes


def kill_process(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        process.kill()


def find_executable(name):
    """Return the path of a program that `.ci/run` installs. If it is missing, fail in CI and skip elsewhere."""
    executable_path = shutil.which(name, path=ROOT / ".venv-tools" / "bin") or shutil.which(name)
    return executable_path or (pytest.fail if os.getenv("CI") else pytest.skip)(f"{name} is not installed")
