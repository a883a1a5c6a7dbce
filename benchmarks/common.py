"""What the benchmarks share: their command line, their tables, and a meter of time and memory."""

import argparse
import contextlib
import os
import sys
import tempfile
import threading
import time
from pathlib import Path

import pandas as pd
import psutil
import threadpoolctl

from tests import support
from tests.servers import Server


def main(description, benchmarks):
    """Run the named parts, or all. Each takes the arguments, and yields the rows of a table."""
    benchmarks = {benchmark.__name__: benchmark for benchmark in benchmarks}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "parts", nargs="*", choices=list(benchmarks), metavar="PART", help=", ".join(benchmarks)
    )
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="the public data sets")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, help="how many seeds, in place of each part's own number")
    arguments = parser.parse_args()
    for name in arguments.parts or benchmarks:
        rows = []
        for row in benchmarks[name](arguments):
            rows.append(row)
            print(
                name,
                *(f"{value:.4g}" if isinstance(value, float) else value for value in row.values()),
                sep=" | ",
                file=sys.stderr,
            )
        frame = pd.DataFrame(rows)
        print(
            f"\n## {name}\n\n{frame.to_string(index=False, float_format=lambda value: f'{value:.4g}')}",
            flush=True,
        )


def get_seeds(arguments, count):
    return range(arguments.first_seed, arguments.first_seed + (arguments.seeds or count))


def average_runs(label, runs):
    """Return a table row with the mean of each metric over `runs`."""
    return {"case": label, **pd.DataFrame(runs).mean(numeric_only=True)}


class Meter:
    """Wall time, and the peak memory of this process with its descendants. Shared pages count once."""

    def __init__(self, *other_pids, own=True):
        self._roots = [*[psutil.Process()] * own, *map(psutil.Process, other_pids)]

    def __enter__(self):
        self.initial_mb = self.peak_mb = self._measure_memory_mb()
        self._done, self._sampler = threading.Event(), threading.Thread(target=self._sample_memory)
        self._started = time.perf_counter()
        self._sampler.start()
        return self

    def __exit__(self, *_error):
        self.seconds = time.perf_counter() - self._started
        self._done.set()
        self._sampler.join()

    @property
    def extra_mb(self):
        return self.peak_mb - self.initial_mb

    def _sample_memory(self):
        while not self._done.wait(min(2, 0.3 + (time.perf_counter() - self._started) / 10)):
            self.peak_mb = max(self.peak_mb, self._measure_memory_mb())

    def _measure_memory_mb(self):
        total = 0
        with contextlib.suppress(psutil.Error):
            for process in {p for root in self._roots for p in (root, *root.children(recursive=True))}:
                total += process.memory_full_info().pss
        return total / 1e6


@contextlib.contextmanager
def start_warm_server():
    with tempfile.TemporaryDirectory() as directory, Server(Path(directory)) as server:
        server.create_client().submit(*support.load_iris(), n_trials=100).result()
        yield server


@contextlib.contextmanager
def limit_to_one_core():
    """Pin this process, its thread pools and its child processes to one core."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        with threadpoolctl.threadpool_limits(1):
            yield
    finally:
        os.sched_setaffinity(0, cores)
