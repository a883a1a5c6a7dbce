"""Detectors without labels, compared with classical ones and with the same search with no circuit."""

import math
import tracemalloc

import numpy as np
import pandas as pd
import pennylane as qml
import torch
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import MinMaxScaler

import aqml
from aqml.circuit.library.catalogue import CATALOGUE
from aqml.tables.detection import prepare_detection_dataset
from aqml_server.families.base import TrainingData
from aqml_server.families.detection import paper
from aqml_server.simulators import create_simulator
from aqml_server.simulators.metering import MeteredDevice
from aqml_server.tasks.detection.study import run_study
from aqml_server.tasks.work import Refit, ValidateCandidate
from benchmarks.anomaly_tables import (
    load_adbench_tables,
    load_held_out_tables,
    load_npz,
    score_nearest_neighbours,
    split_table,
)
from benchmarks.common import Meter, average_runs, get_seeds, limit_to_one_core, main
from benchmarks.timing import measure_min_seconds
from tests import support

_DATASET_NAMES = ("musk", "arrhythmia", "satellite")
_SEARCHES = {"aqml": {}, "no circuit": {"recipe": "no_circuit"}}


def _load_dataset(arguments, name):
    data = np.load(arguments.data / "anomaly" / f"{name}.npz")
    return data["X"].astype(float), data["y"].ravel()


def _evaluate_split(X, y, seed, anomaly_count):
    rng = np.random.default_rng(seed)
    counts = {0: 320 - anomaly_count, 1: anomaly_count}
    train = np.concatenate([rng.permutation(np.flatnonzero(y == label))[:n] for label, n in counts.items()])
    rows = MinMaxScaler((-1, 1)).fit(X[train]).transform(X)
    X_train, X_test, y_true = rows[train], np.delete(rows, train, axis=0), np.delete(y, train)
    row = {}
    for name, options in _SEARCHES.items():
        with Meter() as meter:
            detector = _find_detector(X_train, seed, **options)
        row |= {name: detector.score(X_test, y_true), f"{name}, s": meter.seconds}
    return row | {
        "Isolation Forest": roc_auc_score(
            y_true, -IsolationForest(random_state=seed).fit(X_train).score_samples(X_test)
        ),
        "5 neighbours": roc_auc_score(
            y_true, NearestNeighbors().fit(X_train).kneighbors(X_test)[0].mean(axis=1)
        ),
    }


def _evaluate_datasets(arguments, anomaly_count):
    seeds = get_seeds(arguments, 3)
    rows = [
        average_runs(
            name, [_evaluate_split(*_load_dataset(arguments, name), seed, anomaly_count) for seed in seeds]
        )
        for name in _DATASET_NAMES
    ]
    return [*rows, average_runs("mean", rows)]


def score_clean(arguments):
    return _evaluate_datasets(arguments, 0)


def score_contaminated(arguments):
    return _evaluate_datasets(arguments, 16)


def _find_detector(X, seed, **options):
    return aqml.find_detector(X, seed=seed, verbose=False, server="local", **options)


def _evaluate_table(X, y, seed):
    X_train, X_test, y_true = split_table(X, y, seed)
    evaluation = _find_detector(X_train, seed).evaluate(X_test, y_true)
    baseline = score_nearest_neighbours(X_train, X_test, y_true)
    return {
        "aqml": evaluation.roc_auc,
        "5 neighbours": baseline,
        "difference": evaluation.roc_auc - baseline,
        "false alarms": evaluation.false_alarm_rate,
    }


def _evaluate_tables(arguments, tables):
    rows = []
    for name, table in tables.items():
        rows.append(average_runs(name, [_evaluate_table(*table, seed) for seed in get_seeds(arguments, 3)]))
        yield rows[-1]
    yield average_runs("mean", rows)


def score_adbench(arguments):
    return _evaluate_tables(arguments, load_adbench_tables(arguments.data))


def score_held_out_tables(arguments):
    return _evaluate_tables(arguments, load_held_out_tables(arguments.data))


def compare_selection_rules(arguments):
    """Rules for choosing among the initial candidates without labels, and the choice that the other tables suggest."""
    real, synthetic = {}, {}
    for name, table in (load_adbench_tables(arguments.data) | load_held_out_tables(arguments.data)).items():
        X_train, X_test, y_true = split_table(*table, arguments.first_seed)
        adapter = support.create_adapter(X_train, task="anomaly", seed=arguments.first_seed)
        values = adapter.dataset.schema.read(X_test)
        for number, settings in enumerate(adapter.build_portfolio()):
            synthetic[name, number] = (
                ValidateCandidate(number, settings).execute(adapter).validation.estimate.score
            )
            predictor = Refit(settings, len(X_train), math.inf).execute(adapter).predictor.predictor
            real[name, number] = roc_auc_score(y_true, predictor.compute_scores(values, create_simulator()))
    real, synthetic = (pd.Series(scores).unstack() for scores in (real, synthetic))
    choices = {
        "first candidate": dict.fromkeys(real.index, 0),
        "best on synthetic anomalies": synthetic.idxmax(axis=1),
        "best on the other tables": {name: real.drop(name).mean().idxmax() for name in real.index},
        "best on the test rows": real.idxmax(axis=1),
    }
    for rule, numbers in choices.items():
        scores = pd.Series({name: real.loc[name, numbers[name]] for name in real.index})
        yield {"rule": rule, "ROC-AUC": scores.mean(), "largest loss": (real[0] - scores).max()}


def measure_search(arguments):
    """A default search of 2,000 rows on one core. The first includes the start of the local service."""
    with limit_to_one_core():
        for name in ("adbench/mammography", "adbench/spambase", "anomaly/satellite", "anomaly/musk"):
            X, y = load_npz(arguments.data / f"{name}.npz")
            with Meter() as meter:
                _find_detector(X[~y][:2000], arguments.first_seed, n_cores=1)
            yield {"case": name, "columns": X.shape[1], "seconds": meter.seconds}


def score_device(arguments):
    """A search for fake:kingston, scored there, against a search and scores on the simulator."""
    X, y = load_npz(arguments.data / "adbench" / "mammography.npz")
    for seed in get_seeds(arguments, 3):
        X_train, X_test, y_true = split_table(X, y, seed)
        detector = _find_detector(X_train, seed, device="fake:kingston")
        evaluation = detector.evaluate(X_test, y_true, device="fake:kingston", seed=seed)
        yield {
            "seed": seed,
            "search, QPU s": detector.device_usage.qpu_seconds,
            "scoring, QPU s": detector.last_usage.qpu_seconds,
            "device": evaluation.roc_auc,
            "simulator": _find_detector(X_train, seed).score(X_test, y_true),
            "false alarms": evaluation.false_alarm_rate,
        }


def score_study(arguments):
    for name in _DATASET_NAMES:
        study_result = run_study(
            prepare_detection_dataset(*_load_dataset(arguments, name), None, None), lambda done, total: None
        )
        results = study_result.results
        circuits = results[results["embedding"] != ""]
        metric_names = ["precision", "recall", "f1", "roc_auc"]
        best_circuit = circuits["f1"].idxmax()
        for model in ("paper_plain", "paper_classical", 21, best_circuit):
            yield {"set": name, "model": model, **results.loc[model, metric_names]}
        better_circuit_count = (
            circuits["f1"] > results["f1"][["paper_plain", "paper_classical"]].max()
        ).sum()
        yield {
            "set": name,
            "model": f"mean circuit ({better_circuit_count} beat both controls)",
            **circuits[metric_names].mean(),
        }
        print(name, *(f"\n{group}\n{table.round(2)}" for group, table in study_result.correlations.items()))


def measure_training(arguments):
    """The paper's model on Musk: 320 rows, 80 epochs, circuit 21."""
    torch.set_num_threads(1)
    rows = MinMaxScaler((-1, 1)).fit_transform(_load_dataset(arguments, "musk")[0][:320])

    def train_with_aqml():
        rng = np.random.default_rng(0)
        paper.FAMILY.train_network(
            TrainingData.from_features(rows, MeteredDevice(1, rng)), CATALOGUE[21].build(), 80
        )

    @qml.qnode(qml.device("default.qubit", wires=4))
    def run_circuit(inputs, weights):
        for layer_weights in weights:
            qml.AngleEmbedding(inputs, range(4))
            for wire in range(4):
                qml.RY(layer_weights[0, wire], wire)
                qml.RX(layer_weights[1, wire], wire)
            for wire in range(4):
                qml.CNOT([wire, (wire + 1) % 4])
        return [qml.expval(qml.Z(wire)) for wire in range(4)]

    def train_with_torch_layer():
        linear, tanh, data = torch.nn.Linear, torch.nn.Tanh, torch.tensor(rows, dtype=torch.float32)
        layer = qml.qnn.TorchLayer(run_circuit, {"weights": (2, 2, 4)})
        network = torch.nn.Sequential(
            linear(166, 56), tanh(), linear(56, 4), tanh(), layer, linear(4, 56), tanh(), linear(56, 166)
        )
        optimiser = torch.optim.Adam(network.parameters(), 0.001, fused=True)
        for _ in range(80):
            for batch in data[torch.randperm(320)].split(32):
                optimiser.zero_grad()
                torch.nn.functional.mse_loss(network(batch), batch).sqrt().backward()
                optimiser.step()

    seconds = {
        "aqml, s": measure_min_seconds(train_with_aqml, 3),
        "TorchLayer, s": measure_min_seconds(train_with_torch_layer, 0),
    }
    yield seconds | {"ratio": seconds["TorchLayer, s"] / seconds["aqml, s"]}


def measure_million_rows(arguments):
    X, y = _load_dataset(arguments, "satellite")
    rows = np.tile(X, (math.ceil(1e6 / len(X)), 1))[:1_000_000]
    for options in ({"n_trials": 1}, {"recipe": "paper"}):
        detector = aqml.find_detector(X[y == 0][:1500], verbose=False, server="local", **options)
        tracemalloc.start()
        with Meter() as meter:
            detector.decision_function(rows)
        yield {
            "case": detector.family,
            "seconds": meter.seconds,
            "MB beyond the input": tracemalloc.get_traced_memory()[1] / 1e6,
        }
        tracemalloc.stop()


PARTS = (
    score_adbench,
    score_held_out_tables,
    compare_selection_rules,
    score_clean,
    score_contaminated,
    measure_search,
    score_device,
    score_study,
    measure_training,
    measure_million_rows,
)

if __name__ == "__main__":
    main(__doc__, PARTS)
