"""The default search on real tables, against AutoGluon on the same splits.

`--data` must hold automl/reference.csv, with the columns `table` and `metric`, and automl/TABLE_{train,test}.csv,
with the column `target`.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_wine, make_classification

import aqml
from benchmarks.common import Meter, average_runs, get_seeds, limit_to_one_core, main
from benchmarks.peers import run_peer

_AUTOGLUON_TIME_LIMIT = 45


def _list_tables(arguments):
    """Yield each table's name, its metric, and the paths of its training and test files."""
    directory = (arguments.data / "automl").resolve()
    for name, metric in pd.read_csv(directory / "reference.csv")[["table", "metric"]].to_numpy():
        yield name, metric, directory / f"{name}_train.csv", directory / f"{name}_test.csv"


def _get_task(metric):
    return "regression" if metric == "r2" else "classification"


def _run_search(*data, **options):
    with Meter() as meter:
        model = aqml.find_model(*data, verbose=False, server="local", **options)
    return model, {
        "test_score": model.test_score,
        "baseline_score": model.baseline_score,
        "QPU s": model.cost.qpu_seconds,
        "seconds": meter.seconds,
        "peak MB": meter.peak_mb,
    }


def score_tables(arguments):
    """The score on each test file, beside the search's own estimate of it."""
    rows = []
    for name, metric, train_path, test_path in _list_tables(arguments):
        runs = []
        for seed in get_seeds(arguments, 3):
            model, run = _run_search(train_path, "target", metric=metric, task=_get_task(metric), seed=seed)
            runs.append({"score": model.score(test_path), **run})
        rows.append(average_runs(name, runs) | {"max QPU s": max(run["QPU s"] for run in runs)})
        yield rows[-1]
    yield average_runs("mean", rows)


def compare_with_autogluon(arguments):
    """CPU seconds on one core. aqml's include its start-up and imports; AutoGluon's are those of `fit` alone."""
    ratios = []
    for name, metric, train_path, test_path in _list_tables(arguments):
        with limit_to_one_core(), tempfile.TemporaryDirectory() as directory:
            model_path = Path(directory) / "model.aqml"
            options = ["--metric", metric, "--task", _get_task(metric), "--seed", str(arguments.first_seed)]
            # Wall time on one core bounds the CPU time, which `os.times` misses for the detached workers.
            started = time.perf_counter()
            subprocess.run(
                [
                    sys.executable,
                    "-m",
                    "aqml.cli",
                    "find",
                    train_path,
                    "-t",
                    "target",
                    "-o",
                    model_path,
                    *options,
                ],
                check=True,
                capture_output=True,
            )
            cpu_seconds = time.perf_counter() - started
            peer_score, peer_cpu_seconds = run_peer(
                "autogluon",
                train_path=str(train_path),
                test_path=str(test_path),
                metric=metric,
                time_limit=_AUTOGLUON_TIME_LIMIT,
            )
            ratios.append(cpu_seconds / peer_cpu_seconds)
            yield {
                "case": name,
                "score": aqml.load(model_path).score(test_path),
                "AutoGluon": peer_score,
                "CPU s": cpu_seconds,
                "AutoGluon CPU s": peer_cpu_seconds,
                "ratio": ratios[-1],
            }
    yield {"case": "median", "ratio": float(np.median(ratios))}


def score_wine(arguments):
    runs = [_run_search(*load_wine(return_X_y=True), seed=seed)[1] for seed in get_seeds(arguments, 10)]
    yield average_runs("wine", runs) | {"max QPU s": max(run["QPU s"] for run in runs)}


def score_shuffled_labels(arguments):
    """`test_score` must be at chance, which is a ROC-AUC of 0.5."""
    runs = []
    for seed in get_seeds(arguments, 8):
        X, y = make_classification(2000, 20, random_state=seed)
        runs.append(
            _run_search(X, np.random.default_rng(seed).permutation(y), metric="roc_auc", seed=seed)[1]
        )
    yield average_runs("2,000 × 20", runs) | {"standard error": pd.DataFrame(runs).test_score.sem()}


PARTS = (score_tables, compare_with_autogluon, score_wine, score_shuffled_labels)

if __name__ == "__main__":
    main(__doc__, PARTS)
