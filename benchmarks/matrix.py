"""What users call, through each interface, as rows, columns and qubits grow. Each search has 20 trials."""

import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets

import aqml
from aqml.circuit import NumpySimulator
from aqml_server.simulators.numba.simulator import NumbaSimulator
from benchmarks.common import Meter, main, start_warm_server
from benchmarks.simulator import build_strong_stage, generate_rows
from benchmarks.timing import measure_min_seconds
from tests import support

_SUPERVISED_FAMILIES = ("projected_kernel", "fidelity_kernel", "reservoir", "qnn")
_SIZES = [(150, 4), (150, 300), (10_000, 4), (10_000, 300), (1_000_000, 4)]


def _make_table(task, row_count, column_count, seed):
    X, cluster_labels = datasets.make_blobs(
        row_count, column_count, centers=3, cluster_std=3, random_state=seed
    )
    target = {"classification": cluster_labels, "regression": np.sin(X[:, 0] / 4) + X[:, 1] / 5}.get(task)
    frame = pd.DataFrame(X.round(5)).add_prefix("x")
    return (frame, None) if target is None else (frame.assign(y=target), "y")


def _time_call(function, *arguments):
    started = time.perf_counter()
    return function(*arguments), time.perf_counter() - started


def _measure_sdk_calls(task, size, seed, server=None, **options):
    frame, y = _make_table(task, *size, seed)
    client_arguments = (server.address, server.token) if server else ("local",)
    with Meter(*[server.process.pid] if server else []) as meter, aqml.Client(*client_arguments) as client:
        job, upload_seconds = _time_call(
            lambda: client.submit(frame, y, task=task, n_trials=20, seed=seed, **options)
        )
        model = job.result()
    with tempfile.TemporaryDirectory() as directory:
        model.save(path := Path(directory, "m.aqml"))
        load_seconds = _time_call(aqml.load, path)[1]
    return {
        **{"task": task, "rows": size[0], "columns": size[1], "winner": model.family},
        **{"search s": meter.seconds, "of it upload s": upload_seconds, "extra MB": meter.extra_mb},
        **{
            "predict s": _time_call(model.predict, frame)[1],
            "load s": load_seconds,
            "report s": _time_call(model.to_html)[1],
        },
    }


def measure_local(arguments):
    for task in ("classification", "regression", "clustering", "anomaly"):
        for size in _SIZES:
            yield _measure_sdk_calls(task, size, arguments.first_seed)


def measure_prediction(arguments):
    """A million rows of 4 columns, with default models. A kernel's time is proportional to its landmarks."""
    iris = datasets.load_iris(return_X_y=True)
    clusters = datasets.make_classification(2000, 4, n_informative=4, n_redundant=0, random_state=0)
    for name, (X, y) in {
        "iris": iris,
        "500 rows": [part[:500] for part in clusters],
        "2,000 rows": clusters,
    }.items():
        model = aqml.find_model(X, y, seed=arguments.first_seed, server="local", verbose=False)
        rows = np.random.default_rng(0).uniform(X.min(axis=0), X.max(axis=0), (1_000_000, 4))
        with Meter() as meter:
            model.predict(rows)
        yield {
            "trained on": name,
            "winner": model.family,
            "seconds": meter.seconds,
            "extra MB": meter.extra_mb,
        }


def measure_features(arguments):
    """Seconds and peak memory of the work after a search, at ten times the rows and ten times the columns."""
    options = {"server": "local", "verbose": False}
    for size in [(1000, 10), (10_000, 10), (1000, 100)]:
        frame, y = _make_table("classification", *size, arguments.first_seed)
        validation = _make_table("classification", size[0] * 5 // 4, size[1], arguments.first_seed)[0][
            size[0] :
        ]
        weights = np.random.default_rng(0).uniform(0.5, 2, len(frame))
        with Meter() as meter:
            model = aqml.find_model(frame, y, n_trials=3, sample_weight=weights, **options)
        row = {"rows": size[0], "columns": size[1], "weights s": meter.seconds, "weights MB": meter.peak_mb}
        series = frame.drop(columns=y).assign(time=pd.date_range("2026", periods=len(frame), freq="10min"))
        calls = {
            "refit": partial(model.refit, frame, y, **options),
            "warm start": partial(aqml.find_model, frame, y, n_trials=1, warm_start=model, **options),
            "validation_data": partial(
                aqml.find_model, frame, y, n_trials=1, validation_data=validation, **options
            ),
            "series": partial(aqml.find_detector, series, time_column="time", **options),
        }
        for name, call in calls.items():
            with Meter() as meter:
                call()
            row |= {f"{name} s": meter.seconds, f"{name} MB": meter.peak_mb}
        yield row


def measure_families(arguments):
    cases = [(task, family) for task in ("classification", "regression") for family in _SUPERVISED_FAMILIES]
    for task, family in [*cases, ("clustering", "spectral"), ("clustering", "rbm")]:
        for size in [(150, 4), (10_000, 4)]:
            yield _measure_sdk_calls(task, size, arguments.first_seed, families=family)


def measure_remote(arguments):
    with start_warm_server() as server:
        for size in _SIZES:
            yield _measure_sdk_calls("classification", size, arguments.first_seed, server)


def measure_cli(arguments):
    commands = {
        "find": "find t.csv --target y --trials 20 --server local -o m.aqml",
        "predict": "predict m.aqml t.csv -o out.csv",
        "report": "report m.aqml",
    }
    for size in _SIZES:
        with tempfile.TemporaryDirectory() as directory:
            _make_table("classification", *size, arguments.first_seed)[0].to_csv(
                Path(directory, "t.csv"), index=False
            )
            row = {"rows": size[0], "columns": size[1]}
            for name, command in commands.items():
                with (
                    subprocess.Popen(
                        [*support.AQML, *command.split()],
                        cwd=directory,
                        stdout=subprocess.DEVNULL,
                        stderr=subprocess.DEVNULL,
                    ) as process,
                    Meter(process.pid, own=False) as meter,
                ):
                    assert process.wait() == 0
                row |= {f"{name} s": meter.seconds, f"{name} MB": meter.peak_mb}
            yield row


def measure_qubits(arguments):
    """Microseconds for one row through three strongly entangling layers."""
    for n_qubits in (2, 4, 8, 12, 16):
        stage, rows = (
            build_strong_stage(n_qubits, arguments.first_seed),
            generate_rows(max(8, 2**16 >> n_qubits), n_qubits, 0),
        )
        times = {
            kind.__name__: measure_min_seconds(lambda kind=kind, stage=stage, rows=rows: stage(rows, kind()))
            for kind in (NumbaSimulator, NumpySimulator)
        }
        yield {"qubits": n_qubits} | {
            f"{name} µs": 1e6 * seconds / len(rows) for name, seconds in times.items()
        }


PARTS = (
    measure_local,
    measure_prediction,
    measure_features,
    measure_families,
    measure_remote,
    measure_cli,
    measure_qubits,
)

if __name__ == "__main__":
    main(__doc__, PARTS)
