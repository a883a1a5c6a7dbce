"""What one user's heavy requests cost another user of the same server."""

import contextlib
import itertools
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pandas as pd
import psutil

from aqml.api.submission import build_submission
from aqml.formats.upload import UPLOAD_FORMAT
from benchmarks.common import main
from tests import support
from tests.servers import Server
from tests.service.workloads import (
    DEVICE,
    RawClient,
    make_device_request,
    make_long_device_request,
    send_request,
)

X, Y = support.load_iris()
STATUS_INTERVAL_SECONDS = 0.02
MIN_LOAD_SECONDS = 10
CPU_SAMPLE_SECONDS = 0.25
BUSY_CPU_FRACTION = 0.1


def build_wide_upload():
    """57 MiB: 2,500 rows, and 3,000 text columns of 40 categories each."""
    rng = np.random.default_rng(0)
    categories = np.array([f"c{index}" for index in range(40)], dtype=object)
    frame = pd.DataFrame(categories[rng.integers(40, size=(2500, 3000))]).add_prefix("column")
    return UPLOAD_FORMAT.pack(build_submission(frame, rng.integers(2, size=2500), {}).upload)


def build_loads():
    """Return functions by name, each of which starts one kind of load on a RawClient."""
    wide_upload, small_upload = build_wide_upload(), UPLOAD_FORMAT.pack(build_submission(X, Y, {}).upload)
    largest_request = make_device_request(row_count=1_000_000)
    return {
        "none": lambda client: [],
        "2 wide uploads": lambda client: [
            client.start_submission(wide_upload, n_trials=50) for _ in range(2)
        ],
        "16 requests of 1M circuits": lambda client: [
            client.start_device_request(largest_request) for _ in range(16)
        ],
        "6 long device calls": lambda client: [
            client.start_device_request(make_long_device_request(seed)) for seed in range(6)
        ],
        "16 long jobs": lambda client: [
            client.start_submission(small_upload, n_trials=10_000) for _ in range(16)
        ],
        "8 stalled uploads": lambda client: [
            *(client.start_device_request(make_device_request(), stall=True) for _ in range(4)),
            *(client.start_submission(small_upload, stall=True) for _ in range(4)),
        ],
    }


def poll_status(job, server_process, stopped):
    """Return the latencies in seconds of status calls, and the server's peak resident bytes."""
    latencies, peak_bytes = [], 0
    while not stopped.wait(STATUS_INTERVAL_SECONDS):
        started = time.perf_counter()
        job.status()
        latencies.append(time.perf_counter() - started)
        peak_bytes = max(peak_bytes, server_process.memory_info().rss)
    return latencies, peak_bytes


def filter_busy(processes):
    def read_cpu_seconds():
        cpu_seconds = {}
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                cpu_seconds[process] = sum(process.cpu_times()[:2])
        return cpu_seconds

    initial_seconds = read_cpu_seconds()
    time.sleep(CPU_SAMPLE_SECONDS)
    threshold = BUSY_CPU_FRACTION * CPU_SAMPLE_SECONDS
    return [
        process
        for process, seconds in read_cpu_seconds().items()
        if seconds - initial_seconds[process] > threshold
    ]


def measure_seconds(function, *arguments):
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def cancel_and_wait_until_idle(server, raw_client, busy_processes):
    """Drop the connection, as a killed client does, and delete the user's jobs, the queued ones first."""
    raw_client.close()
    for job in server.create_client().jobs():
        job.delete()
    while filter_busy(busy_processes):
        pass


def measure_isolation(_arguments):
    """The admin generates the load. Another user polls a job's status, and runs a device call and a search."""
    loads, seeds = build_loads(), itertools.count()
    with tempfile.TemporaryDirectory() as directory, Server(Path(directory), "--devices", DEVICE) as server:
        other_client, server_process = (
            server.create_client(other_token := server.add_user("other")),
            psutil.Process(server.process.pid),
        )
        (ended_job := other_client.submit(X, Y, n_trials=3)).result()  # its status is read from the database
        for name, start_load in loads.items():
            stopped = threading.Event()
            with ThreadPoolExecutor(1) as pool, RawClient(server.address, server.token) as raw_client:
                polling = pool.submit(poll_status, ended_job, server_process, stopped)
                try:
                    calls = start_load(raw_client)
                    time.sleep(MIN_LOAD_SECONDS / 2)
                    device_seconds = measure_seconds(
                        send_request, server, make_device_request(seed=next(seeds)), other_token
                    )
                    search_seconds = measure_seconds(lambda: other_client.submit(X, Y, n_trials=5).result())
                    time.sleep(MIN_LOAD_SECONDS / 2)
                    failed_count = sum(call.done() and call.code() != grpc.StatusCode.OK for call in calls)
                    busy_processes = filter_busy(server.list_descendants())
                    idle_seconds = measure_seconds(
                        cancel_and_wait_until_idle, server, raw_client, busy_processes
                    )
                finally:
                    stopped.set()
            latencies, peak_bytes = polling.result()
            yield {
                "load": name,
                "status calls": len(latencies),
                "median ms": 1000 * np.median(latencies),
                "p99 ms": 1000 * np.quantile(latencies, 0.99),
                "device call s": device_seconds,
                "search s": search_seconds,
                "server MB": peak_bytes / 1e6,
                "refused": failed_count,
                "busy processes": len(busy_processes),
                "s until idle": idle_seconds,
            }


PARTS = (measure_isolation,)

if __name__ == "__main__":
    main(__doc__, PARTS)
