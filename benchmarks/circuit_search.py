"""Circuit search on the tasks of Q-FLAIR and Élivágar, and on two where entanglement is known to win."""

import time

import numpy as np
import pandas as pd
from sklearn import datasets

import aqml
from benchmarks.common import Meter, average_runs, get_seeds, limit_to_one_core, main
from tests import support

_SEED_COUNT = 3
_QFLAIR_BUDGETS = {"mnist_3-5_784": (10, 100), "two_curves": (10, 100)}  # qubits and weights
_ELIVAGAR_BUDGETS = {"moons": (2, 16), "vowel_2": (4, 32), "mnist_4": (4, 40), "fmnist_2": (4, 32)}
_DEVICE = "fake:kingston"
_GROWN_WEIGHTS = 40


def _run_search(arguments, name, seed, **options):
    """Return the figures of one search. It never sees the test rows."""
    data = np.load(arguments.data / "circuit-search" / f"{name}.npz")
    test_rows = data["X_test"], data["y_test"]
    with Meter() as meter:
        model = aqml.find_model(
            data["X_train"], data["y_train"], seed=seed, server="local", verbose=False, **options
        )
    figures = {"accuracy": model.score(*test_rows)}
    if device := options.get("device"):
        figures["on the device"] = model.score(*test_rows, device=device, seed=seed, server="local")
    readout = model.record.pipeline.readout
    return figures | {
        "seconds": meter.seconds,
        "qubits": model.n_qubits,
        "weights": model.cost.n_weights,
        "readout parameters": readout.coefficients.size + readout.intercept.size,
        "two-qubit gates": model.cost.two_qubit_gates,
    }


def _average_seeds(arguments, name, **options):
    return average_runs(
        name, [_run_search(arguments, name, seed, **options) for seed in get_seeds(arguments, _SEED_COUNT)]
    )


def _score_within_budgets(arguments, budgets, **options):
    options |= {"families": "adaptive_qnn", "preprocessing": "columnwise"}
    rows = []
    for name, (qubit_count, weight_count) in budgets.items():
        rows.append(
            _average_seeds(arguments, name, max_qubits=qubit_count, max_weights=weight_count, **options)
        )
        yield rows[-1]
    yield average_runs("mean", pd.DataFrame(rows))


def score_default_search(arguments):
    for name in ("ad_hoc_3", "cosets_10"):
        yield _average_seeds(arguments, name)


def score_qflair_tasks(arguments):
    yield from _score_within_budgets(arguments, _QFLAIR_BUDGETS)


def score_elivagar_tasks(arguments):
    yield from _score_within_budgets(arguments, _ELIVAGAR_BUDGETS)


def score_elivagar_tasks_on_device(arguments):
    yield from _score_within_budgets(arguments, _ELIVAGAR_BUDGETS, device=_DEVICE)


def measure_growth(arguments):
    """One start on 4 qubits and 1,000 rows, with no checkpoint to resume from. Each gate has one weight."""
    problems = {
        "2 classes": datasets.make_classification(1300, 16, n_informative=8, random_state=0),
        "4 classes": datasets.make_classification(1300, 16, n_informative=8, n_classes=4, random_state=0),
        "regression": datasets.make_friedman1(1300, 16, noise=1.0, random_state=0),
    }
    settings = {
        "reduction": "select",
        "qubits": 4,
        "weights": _GROWN_WEIGHTS,
        "restarts": 1,
        "pruning_rounds": 0,
    }

    def measure_fit(X, y, seed):
        adapter = support.create_adapter(X, y, families="adaptive_qnn", preprocessing="columnwise", seed=seed)
        params, started = adapter.resolve_params(adapter.suggest_settings(settings)), time.process_time()
        fit = adapter.fit(
            params, adapter.draw_sample(adapter.holdout.train, 1000), 1000, adapter.create_rng()
        )
        seconds, gates = time.process_time() - started, fit.predictor.stage.circuit.gates
        return {"rows": fit.row_count, "weights": fit.cost.n_weights, "gates": len(gates), "CPU s": seconds}

    with limit_to_one_core():
        measure_fit(*support.load_iris(), 0)  # loads the compiled kernels
        for label, data in problems.items():
            yield average_runs(
                label, [measure_fit(*data, seed) for seed in get_seeds(arguments, _SEED_COUNT)]
            )


PARTS = (
    score_default_search,
    score_qflair_tasks,
    score_elivagar_tasks,
    score_elivagar_tasks_on_device,
    measure_growth,
)

if __name__ == "__main__":
    main(__doc__, PARTS)
