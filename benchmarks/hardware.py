"""QPU seconds and scores on fake:kingston, each beside the same work untiled at 1,024 shots.

QPU seconds follow IBM's formula for the circuits that were sent. The device is a simulation without crosstalk.
`--data` must hold automl/credit_{train,test}.csv, tables/car_t_{train,test}.csv and adbench/mammography.npz.
"""

import os
import tempfile

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.model_selection import train_test_split

import aqml
from benchmarks.common import Meter, average_runs, get_seeds, main

_DEVICE = {"device": "fake:kingston", "server": "local"}
_MODES = {"tiled, searched shots": {}, "untiled, 1,024 shots": {"tiling": False, "shots": 1024}}
_FOUR_QUBITS = {"min_qubits": 4, "max_qubits": 4}
_SEED_COUNT = 5
_IBM_CAR_T_ACCURACY = 0.811


def _compare_modes(arguments, run, label=""):
    """`run` takes a seed and the options of a mode, and returns its figures. The untiled mode has one seed."""
    seeds = get_seeds(arguments, _SEED_COUNT)
    for name, mode in _MODES.items():
        # Measurements that another case has cached would cost nothing, and two searches can find the same circuit.
        with tempfile.TemporaryDirectory() as home_directory:
            os.environ["AQML_HOME"] = home_directory
            runs = [run(seed, mode) for seed in (seeds[:1] if mode else seeds)]
        yield average_runs(label + name, runs) | {"max QPU s": max(run["QPU s"] for run in runs)}


def _search_on_device(*data, **options):
    with Meter() as meter:
        model = aqml.find_model(*data, verbose=False, **_DEVICE, **options)
    return model, {
        "QPU s": model.device_usage.qpu_seconds,
        "jobs": model.device_usage.jobs,
        "shots": model.cost.shots,
        "tiles": model.cost.tiles,
        "search seconds": meter.seconds,
    }


def search_iris(arguments):
    def run(seed, mode):
        X, y = datasets.load_iris(return_X_y=True)
        X, X_fresh, y, y_fresh = train_test_split(X, y, test_size=0.3, random_state=seed, stratify=y)
        model, figures = _search_on_device(X, y, seed=seed, **mode)
        return figures | {
            "fresh rows, device": model.score(X_fresh, y_fresh, seed=seed, **_DEVICE, **mode),
            "fresh rows, exact": model.score(X_fresh, y_fresh),
        }

    yield from _compare_modes(arguments, run)


def _sample_iris(row_count, seed):
    """Draw from a Gaussian for each species, with its mean and covariance in the iris data."""
    X, y = datasets.load_iris(return_X_y=True)
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=row_count)
    draws = [
        rng.multivariate_normal(X[y == c].mean(axis=0), np.cov(X[y == c].T), row_count) for c in range(3)
    ]
    return np.array(draws)[labels, np.arange(row_count)], labels


def _sample_thin_clusters(row_count, seed):
    """Its clusters have directions of little variance, which makes a classifier sensitive to shot noise."""
    return datasets.make_classification(row_count, 4, n_informative=4, n_redundant=0, random_state=seed)


def _compare_predictions(arguments, label, sample_rows, **options):
    models = {}

    def run(seed, mode):
        X, y = sample_rows(10_500, seed)
        if seed not in models:
            models[seed] = aqml.find_model(
                X[:500], y[:500], seed=seed, server="local", verbose=False, **_FOUR_QUBITS, **options
            )
        model, X, y = models[seed], X[500:], y[500:]
        quote = model.quote(X, **_DEVICE, **mode)
        with Meter() as meter:
            accuracy = np.mean(model.predict(X, seed=seed, **_DEVICE, **mode) == y)
        usage = model.last_usage
        return {
            "QPU s": usage.qpu_seconds,
            "quoted": quote.qpu_seconds,
            "jobs": usage.jobs,
            "device": accuracy,
            "exact": np.mean(model.predict(X) == y),
            "seconds": meter.seconds,
        }

    yield from _compare_modes(arguments, run, f"{label}: ")


def predict_rows(arguments):
    """10,000 rows, with 4-qubit classifiers that were searched on 500 others."""
    entangled = {"families": "qnn", "require_entanglement": True, "n_trials": 4}
    for name, sample_rows in (("iris", _sample_iris), ("thin clusters", _sample_thin_clusters)):
        yield from _compare_predictions(arguments, f"{name}, simulator search", sample_rows)
        yield from _compare_predictions(
            arguments, f"{name}, device search", sample_rows, device=_DEVICE["device"]
        )
        yield from _compare_predictions(arguments, f"{name}, entangled qnn", sample_rows, **entangled)


def search_credit(arguments):
    """With budget=60. The test file is scored on the device afterwards, outside that budget."""
    train_path, test_path = (arguments.data / "automl" / f"credit_{part}.csv" for part in ("train", "test"))
    simulator_scores = {}

    def run(seed, mode):
        options = {"metric": "roc_auc", "seed": seed}
        if seed not in simulator_scores:
            winner = aqml.find_model(train_path, "target", server="local", verbose=False, **options)
            simulator_scores[seed] = winner.score(test_path)
        model, figures = _search_on_device(train_path, "target", budget=60, **options, **mode)
        return figures | {
            "training rows": model.record.summary.training_rows,
            "ROC-AUC, device": model.score(test_path, seed=seed, **_DEVICE, **mode),
            "simulator's winner": simulator_scores[seed],
        }

    yield from _compare_modes(arguments, run)


def search_car_t(arguments):
    """One qubit per indicator column. The search measures the 74 published test rows, and compares on them."""
    train, test = (pd.read_csv(arguments.data / "tables" / f"car_t_{part}.csv") for part in ("train", "test"))
    X = pd.get_dummies(train.drop(columns="target"), dtype=float)
    X_test = pd.get_dummies(test, dtype=float).reindex(columns=X.columns, fill_value=0.0)

    def run(seed, mode):
        model, figures = _search_on_device(
            X,
            train["target"],
            test_data=(X_test, test["target"]),
            families="wide_kernel",
            max_qubits=X.shape[1],
            n_trials=4,
            seed=seed,
            **mode,
        )
        return figures | {
            "qubits": model.n_qubits,
            "accuracy, device": model.measured_score,
            "IBM": _IBM_CAR_T_ACCURACY,
            "baseline": model.baseline_score,
            "p of a gain": model.record.summary.ablations["classical"].p_value,
        }

    yield from _compare_modes(arguments, run)


def search_mammography(arguments):
    """With min_score=0.8 in balanced accuracy. QPU s is the price of training the winner wholly on hardware."""
    data = np.load(arguments.data / "adbench" / "mammography.npz")

    def run(seed, mode):
        X, X_fresh, y, y_fresh = train_test_split(data["X"], data["y"], random_state=seed, stratify=data["y"])
        model, figures = _search_on_device(X, y, min_score=0.8, seed=seed, **mode)
        return figures | {
            "QPU s": model.cost.qpu_seconds,
            "sent by the search": figures["QPU s"],
            "training rows": model.record.summary.training_rows,
            "met_min_score": model.met_min_score,
            "fresh rows, device": model.score(X_fresh, y_fresh, seed=seed, **_DEVICE, **mode),
        }

    yield from _compare_modes(arguments, run)


PARTS = (search_iris, predict_rows, search_credit, search_car_t, search_mammography)

if __name__ == "__main__":
    main(__doc__, PARTS)
