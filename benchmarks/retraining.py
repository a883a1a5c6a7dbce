"""Refits, warm starts and the index of test rows. The searches run in this process, on one core."""

import time
import tracemalloc

import numpy as np
from sklearn import datasets

from aqml.api.submission import build_submission
from aqml.formats.holdout import HoldoutIndex
from benchmarks.common import get_seeds, main
from tests import support
from tests.retraining.helpers import create_adapter, run_refit, run_search


def continuation(arguments):
    """40 trials, a warm start of 40 more on the shuffled rows, and a refit of each winner."""
    tables = {"iris": datasets.load_iris(return_X_y=True), "regression": support.make_regression_data()}
    for seed in get_seeds(arguments, 1):
        for name, (X, y) in tables.items():
            order = np.random.default_rng(seed).permutation(len(X))
            first = run_search(X, y, n_trials=40, seed=seed)
            second = run_search(X[order], y[order], warm_start=first, n_trials=40)
            test_rows = support.create_adapter(X, y, seed=seed).holdout.valid
            searched_rows = order[support.create_adapter(X[order], y[order], warm_start=first).holdout.train]
            trials = second.record.summary.candidates
            yield {
                "table": name,
                "seed": seed,
                "trials": len(trials),
                "distinct": len({frozenset(trial.settings.items()) for trial in trials}),
                "moved test rows": len(np.intersect1d(test_rows, searched_rows)),
                "refit difference": max(
                    _measure_refit_difference(first, X, y),
                    _measure_refit_difference(second, X[order], y[order]),
                ),
            }


def _measure_refit_difference(model, X, y):
    before, after = (
        (each.predict if each.task == "regression" else each.predict_proba)(X)
        for each in (model, run_refit(model, X, y))
    )
    return float(np.abs(after - before).max())


def scaling(_arguments):
    """Reading weights and validation_data, splitting, and building and querying the index of test rows."""
    for row_count, column_count in ((10_000, 4), (100_000, 4), (1_000_000, 4), (100_000, 40)):
        rng = np.random.default_rng(0)
        X = rng.normal(size=(row_count, column_count))
        y, validation = X[:, 0] + X[:, 1] > 0, rng.normal(size=(row_count // 10, column_count))
        keywords = {
            "sample_weight": rng.random(row_count),
            "validation_data": (validation, validation[:, 0] > 0),
            "test_size": 0.2,
        }
        tracemalloc.start()
        started = time.process_time()
        adapter = create_adapter(build_submission(X, y, keywords))
        prepared = time.process_time()
        index = HoldoutIndex.from_split(adapter.dataset, adapter.is_test, is_time_ordered=False)
        assert np.array_equal(index.find_test_rows(adapter.dataset), adapter.is_test)
        yield {
            "rows": row_count,
            "columns": column_count,
            "preparation s": prepared - started,
            "index s": time.process_time() - prepared,
            "index KB": index.test_keys.cells.nbytes / 1000,
            "peak MB": tracemalloc.get_traced_memory()[1] / 1e6,
        }
        tracemalloc.stop()


if __name__ == "__main__":
    main(__doc__, (continuation, scaling))
