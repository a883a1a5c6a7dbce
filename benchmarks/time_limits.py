"""How late a timed search ends, as the caller of `aqml.find_model` measures it.

The default runs each family once, at sizes that cover the range. `--full` runs every combination, which
takes about 35 minutes. `--cases`, `--rows` and `--limits` select from all combinations.
"""

import argparse
import itertools
import sys
import time

import pandas as pd
from sklearn import datasets

import aqml

CASES = {
    "all_families": {},
    "projected_kernel": {"families": "projected_kernel"},
    "qnn": {"families": "qnn"},
    "fidelity_kernel": {"families": "fidelity_kernel"},
    "reservoir": {"families": "reservoir", "task": "regression"},
    "spectral": {"families": "spectral", "task": "clustering"},
    "rbm": {"families": "rbm", "task": "clustering"},
    "detector": {"task": "anomaly"},
    "paper_detector": {"task": "anomaly", "recipe": "paper"},
    "16_qubits": {"max_qubits": 16, "families": "fidelity_kernel", "embeddings": "iqp", "layers": "strong"},
}
ROW_COUNTS = (100, 5000, 100_000)
TIME_LIMITS = (10, 60)
DEFAULT_RUNS = [
    *((case, 100_000, 10) for case in CASES),
    *((case, 100, 10) for case in ("all_families", "rbm", "detector", "16_qubits")),
    ("16_qubits", 5000, 10),
    ("16_qubits", 5000, 60),
    ("all_families", 100_000, 60),
]


def measure_search(case, row_count, time_limit):
    options = dict(CASES[case])
    task = options.pop("task", "classification")
    if task == "regression":
        X, y = datasets.make_friedman1(row_count, n_features=16, noise=1, random_state=0)
    elif task == "classification":
        X, y = datasets.make_classification(row_count, n_features=16, n_informative=8, random_state=0)
    else:
        X, y = datasets.make_blobs(row_count, n_features=16, centers=4, random_state=0)[0], None
    search_function = aqml.find_detector if task == "anomaly" else aqml.find_model
    started = time.perf_counter()
    try:
        model = search_function(X, y, time_limit=time_limit, server="local", verbose=False, **options)
    except aqml.SearchError as error:
        print(error, file=sys.stderr)
        model = None
    late_seconds = time.perf_counter() - started - time_limit
    return {
        "case": case,
        "rows": row_count,
        "limit_s": time_limit,
        "late_s": round(late_seconds, 2),
        "passed": model is not None and late_seconds <= max(3, time_limit / 10),
        "trials": model and len(model.leaderboard),
        "training_rows": model and model.record.summary.training_rows,
        "test_score": model and round(model.test_score, 3),
        "has_baseline": model and model.baseline_score is not None,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--cases", nargs="+", choices=list(CASES))
    parser.add_argument("--rows", nargs="+", type=int)
    parser.add_argument("--limits", nargs="+", type=float)
    arguments = parser.parse_args()
    runs = DEFAULT_RUNS
    if any(vars(arguments).values()):
        runs = itertools.product(
            arguments.cases or CASES, arguments.rows or ROW_COUNTS, arguments.limits or TIME_LIMITS
        )
    results = []
    for run in runs:
        results.append(measure_search(*run))
        print(*results[-1].values(), sep=" | ", file=sys.stderr)
    print(pd.DataFrame(results).to_string(index=False))
    sys.exit(not all(result["passed"] for result in results))


if __name__ == "__main__":
    main()
