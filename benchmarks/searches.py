"""Whole searches: against PennyLane, in a new process, on a warm server, and as workers and rows grow."""

import contextlib
import cProfile
import importlib
import json
import os
import pstats
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from sklearn import datasets

import aqml
from aqml.circuit.sampling import ShotExecutor
from aqml_server.tasks.work import FindBaseline
from benchmarks.common import Meter, average_runs, main, start_warm_server
from tests import support

_SEARCH_SCRIPT = """
import json, sys
import aqml
aqml.find_model(sys.argv[1], "target", verbose=False, **json.loads(sys.argv[2])).save(sys.argv[1] + ".aqml")
"""
_COMPONENT_MODULES = {
    "sampler": ["aqml_server.search.proposers.tpe"],
    "simulator": ["aqml.circuit.executor", "aqml_server.simulators.numba.simulator"],
    "preprocessing": ["aqml_server.training.preprocessing"],
    "classical fit": ["aqml_server.training.kernel_readouts"],
}


def _time_search_process(directory, dataset_name, server=None, **options):
    table_path = Path(directory, "table.csv")
    getattr(datasets, f"load_{dataset_name}")(as_frame=True).frame.to_csv(table_path, index=False)
    connection = {"server": server.address, "token": server.token} if server else {"server": "local"}
    started = time.time()
    subprocess.run(
        [sys.executable, "-c", _SEARCH_SCRIPT, table_path, json.dumps(options | connection)], check=True
    )
    seconds = time.time() - started
    with aqml.Client(**connection) as client:
        return {
            "first trial s": client.jobs()[0].trials()["ended"].min().timestamp() - started,
            "result s": seconds,
        }


def compare_with_pennylane(arguments):
    """100 trials on wine, as whole processes on the same cores."""
    for seed in range(arguments.first_seed, arguments.first_seed + 2):
        with tempfile.TemporaryDirectory() as directory:
            aqml_seconds = _time_search_process(directory, "wine", n_trials=100, seed=seed)["result s"]
            command = [
                sys.executable,
                "-m",
                "benchmarks.peers.pennylane_search",
                f"{directory}/table.csv.aqml",
            ]
            started = time.time()
            subprocess.run(
                command, check=True, env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
            )
            yield {
                "seed": seed,
                "aqml s": aqml_seconds,
                "× PennyLane": (time.time() - started) / aqml_seconds,
            }


def measure_iris(arguments):
    seeds = range(arguments.first_seed, arguments.first_seed + 3)
    with tempfile.TemporaryDirectory() as directory:
        yield average_runs("local", [_time_search_process(directory, "iris", seed=seed) for seed in seeds])
        with start_warm_server() as server:
            runs = [_time_search_process(directory, "iris", server, seed=seed) for seed in seeds]
            yield average_runs("warm server", runs)


def _measure_cpu_seconds(server, history):
    """Return the CPU seconds so far of the Tune workers, and of the server's other processes.

    `history` keeps the last reading of each process, so that the totals do not drop when one exits.
    """
    for process in (psutil.Process(server.process.pid), *server.list_descendants()):
        with contextlib.suppress(psutil.NoSuchProcess):
            seconds, is_worker = sum(process.cpu_times()[:2]), "WorkTrainable" in str(process.cmdline())
            history[process] = (seconds, 0) if is_worker else (0, seconds)
    return np.sum(list(history.values()), axis=0)


def measure_speedup(arguments):
    """The same search on two workers and on one. The trial phase omits the finalists and the final fit.

    On two cores, the other processes compete with two workers but not with one.
    """
    X, y = datasets.make_classification(3000, 12, n_informative=8, random_state=arguments.first_seed)
    durations, cpu_seconds, cpu_history = {}, {}, {}
    with start_warm_server() as server:
        for worker_count in (2, 1):
            started, initial_cpu_seconds = time.time(), _measure_cpu_seconds(server, cpu_history)
            job = server.create_client().submit(X, y, n_trials=400, n_cores=worker_count)
            job.result()
            job_seconds, trials = time.time() - started, job.trials()
            cpu_seconds[worker_count] = _measure_cpu_seconds(server, cpu_history) - initial_cpu_seconds
            # From when the last worker has finished the baseline and started its first trial.
            start, end = trials.groupby("worker")["started"].min().max(), trials["ended"].max()
            busy_time = (trials["ended"].clip(start) - trials["started"].clip(start)).sum()
            idle_fraction = 1 - busy_time / (end - start) / worker_count
            durations[worker_count] = job_seconds, end.timestamp() - started, idle_fraction
    for worker_count, (job_seconds, trial_phase_seconds, idle_fraction) in durations.items():
        yield {
            "workers": worker_count,
            "job s": job_seconds,
            "job speedup": durations[1][0] / job_seconds,
            "trial phase speedup": durations[1][1] / trial_phase_seconds,
            "idle fraction": idle_fraction,
            "worker CPU s": cpu_seconds[worker_count][0],
            "other CPU s": cpu_seconds[worker_count][1],
        }


def measure_driver_cost(arguments):
    """The driver's CPU time per trial, which limits how many workers one job can keep busy.

    The table is large enough that few candidates share a Tune trial, as one-second candidates never do.
    """
    X, y = datasets.load_breast_cancer(return_X_y=True)
    with start_warm_server() as server:
        [driver] = [
            child
            for child in server.list_descendants()
            if "aqml_server.service.processes.driver" in str(child.cmdline())
        ]
        for trial_count in (200, 1000):
            initial_cpu_seconds = sum(driver.cpu_times()[:2])
            (
                job := server.create_client().submit(X, y, n_trials=trial_count, seed=arguments.first_seed)
            ).result()
            results = pd.read_json(server.data_dir / "jobs" / job.id / "tune" / "result.json", lines=True)
            seconds_per_trial = (sum(driver.cpu_times()[:2]) - initial_cpu_seconds) / trial_count
            yield {
                "trials": trial_count,
                "items per Tune trial": len(results) / results["trial_id"].nunique(),
                "driver ms per trial": 1000 * seconds_per_trial,
                "workers at 1 s": 1 / seconds_per_trial,
            }


def measure_row_scaling(arguments):
    previous_usage = np.full(2, np.nan)
    for row_count in (100, 1000, 10_000, 100_000, 1_000_000):
        X, y = datasets.make_classification(row_count, 10, random_state=arguments.first_seed)
        with Meter() as meter:
            aqml.find_model(X, y, n_trials=30, server="local", verbose=False)
        usage = np.array([meter.seconds, meter.extra_mb])
        time_ratio, memory_ratio = usage / previous_usage
        yield {
            "rows": row_count,
            "seconds": meter.seconds,
            "extra MB": meter.extra_mb,
            "× time": time_ratio,
            "× memory": memory_ratio,
        }
        previous_usage = usage


def _sum_module_seconds(stats, module_names):
    """Return the cumulative time of the calls into these modules from any other."""
    paths = {importlib.import_module(name).__file__ for name in module_names}
    return sum(
        cumulative_seconds
        for (path, _, _), (*_, callers) in stats.stats.items()
        for (caller_path, _, _), (*_, cumulative_seconds) in callers.items()
        if path in paths and caller_path not in paths
    )


def _get_function_seconds(stats, function):
    code = function.__code__
    entry = stats.stats.get((code.co_filename, code.co_firstlineno, code.co_name))
    return entry[3] if entry else 0.0


def profile_search(arguments):
    """Fractions of a search's time, in one process under the profiler."""
    for row_count, column_count in [(150, 4), (10_000, 4), (10_000, 300)]:
        X, y = datasets.make_classification(row_count, column_count, random_state=arguments.first_seed)
        with cProfile.Profile() as profile:
            support.run_search(X, y, tunes_baseline=True, n_trials=60)
        stats = pstats.Stats(profile)
        seconds = {name: _sum_module_seconds(stats, modules) for name, modules in _COMPONENT_MODULES.items()}
        seconds["shot noise"] = _get_function_seconds(stats, ShotExecutor._sample_frequencies)
        seconds["baseline"] = _get_function_seconds(stats, FindBaseline.run)
        fractions = {name: value / stats.total_tt for name, value in seconds.items()}
        yield {"rows": row_count, "columns": column_count, "seconds": stats.total_tt, **fractions}


PARTS = (
    compare_with_pennylane,
    measure_iris,
    measure_speedup,
    measure_driver_cost,
    measure_row_scaling,
    profile_search,
)

if __name__ == "__main__":
    main(__doc__, PARTS)
