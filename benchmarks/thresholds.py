"""What tuning the decision threshold gains on new rows, and how tuning and the test curves scale."""

import time
import tracemalloc

import numpy as np
import pandas as pd
from sklearn import metrics

from aqml.pipeline.calibration import ClassPredictions
from aqml_server.tasks.class_curves import compute_class_curves
from aqml_server.training.thresholds import tune_threshold
from benchmarks.common import average_runs, get_seeds, main
from tests import support

TABLES = ("attrition", "cells", "churn", "credit", "phoneme")


def compute_negative_cost(y_true, y_pred):
    return np.mean(-np.where(y_true, 10, 1) * (y_true != y_pred))


def measure_thresholds(train, test, metric, seed):
    """The rarer class is positive. `best` is the maximum over thresholds on the new rows themselves."""
    positive_label = train["target"].value_counts().idxmin()
    y_train, y_test = ((frame["target"] == positive_label).to_numpy() for frame in (train, test))
    model = support.run_search(
        train.drop(columns="target"), y_train, metric=metric, n_trials=1, n_seeds=1, seed=seed
    )
    function = metrics.f1_score if metric == "f1" else metric
    probabilities = model.predict_proba(test)[:, 1]
    return {
        "threshold": model.decision_threshold,
        "test_score": model.test_score,
        "tuned": function(y_test, model.predict(test)),
        "at_one_half": function(y_test, probabilities > 0.5),
        "best": max(function(y_test, probabilities > value) for value in np.linspace(0.01, 0.99, 99)),
    }


def gain(arguments):
    for name in TABLES:
        train, test = (
            pd.read_csv(arguments.data / "automl" / f"{name}_{part}.csv") for part in ("train", "test")
        )
        for label, metric in (("f1", "f1"), ("cost 10:1", compute_negative_cost)):
            runs = [measure_thresholds(train, test, metric, seed) for seed in get_seeds(arguments, 1)]
            yield average_runs(f"{name}, {label}", runs)


def scaling(_arguments):
    for row_count in (20_000, 200_000):
        rng = np.random.default_rng(0)
        probabilities = rng.random(row_count)
        y_true = (rng.random(row_count) < probabilities).astype(np.int64)
        tracemalloc.start()
        started = time.process_time()
        tune_threshold(probabilities, lambda y_pred, y_true=y_true: compute_negative_cost(y_true, y_pred))
        y_pred = ClassPredictions(np.column_stack([1 - probabilities, probabilities]), y_true)
        compute_class_curves(y_true, y_pred, np.ones(row_count))
        seconds, (_, peak_bytes) = time.process_time() - started, tracemalloc.get_traced_memory()
        tracemalloc.stop()
        yield {"rows": row_count, "cpu_seconds": seconds, "peak_mb": peak_bytes / 1e6}


if __name__ == "__main__":
    main(__doc__, (gain, scaling))
