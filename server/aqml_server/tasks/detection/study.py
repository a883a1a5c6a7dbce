"""The study of Sakhnenko et al.: every catalogue circuit against two classical controls, on labelled data."""

import functools
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd
import threadpoolctl

from aqml._utils.arrays import Integers
from aqml.circuit.library import descriptors
from aqml.circuit.library.catalogue import ANGLE_EMBEDDINGS, CATALOGUE
from aqml.errors import DataError
from aqml.metrics.detection import Tolerance, evaluate_alarms
from aqml.tables.dataset import Dataset
from aqml_server.cgroups import get_available_cpu_count
from aqml_server.families.base import TrainingData
from aqml_server.families.detection import paper
from aqml_server.simulators import create_simulator
from aqml_server.simulators.metering import MeteredDevice
from aqml_server.tasks.detection.preprocessing import fit_unit_range_scaling
from aqml_server.training.anomaly_scorer import create_isolation_forest

CONTROLS = {"paper_plain": paper.PLAIN_CONTROL, "paper_classical": paper.CLASSICAL_CONTROL}
_CORRELATED = ["precision", "recall", "f1", "reconstruction_loss"]
# scikit-learn's cut, and the original paper's.
_FOREST_THRESHOLD = 0.5

_dataset: Dataset


@dataclass(frozen=True)
class BenchmarkConfig:
    training_rows: int = 320
    seeds: int = 3
    epochs: int = 80
    forest_on_test_rows: bool = True  # as in the paper
    timed: bool = False  # whether the dataset's last column is the time
    tolerance: Tolerance = Tolerance()  # noqa: RUF009


@dataclass(frozen=True)
class CircuitBenchmarkResult:
    results: pd.DataFrame  # one row for each control and circuit
    correlations: dict[str, pd.DataFrame]


def run_study(
    dataset: Dataset, report: Callable[[int, int], None], **settings: object
) -> CircuitBenchmarkResult:
    config = BenchmarkConfig(**settings)  # type: ignore[arg-type]
    n_normal = 0 if dataset.target is None else int((dataset.target == 0).sum())
    if not config.training_rows < n_normal < len(dataset.values):
        raise DataError(
            f"The study needs labelled anomalies, and more than the {config.training_rows} normal rows that "
            f"it trains on. The data has {n_normal} normal rows of {len(dataset.values)}."
        )
    runs = [(model, seed) for model in (*CONTROLS, *CATALOGUE) for seed in range(config.seeds)]
    rows = []
    with ProcessPoolExecutor(
        min(8, get_available_cpu_count()),
        multiprocessing.get_context("spawn"),
        _initialise_worker,
        (dataset,),
    ) as pool:
        for row in pool.map(functools.partial(_evaluate_model, config), runs):
            rows.append(row)
            report(len(rows), len(runs))
    scores = pd.DataFrame(rows).groupby("model", sort=False).mean()
    descriptor_frame = pd.DataFrame(
        [
            entry._asdict()
            | descriptors.compute_descriptors(
                entry.build(), create_simulator(), descriptors.DescriptorSampling()
            )
            for entry in CATALOGUE.values()
        ],
        index=pd.Index(CATALOGUE, dtype=object),
    )
    results = scores.join(descriptor_frame).fillna({"embedding": "", "layer": ""})
    groups = {
        "all circuits": results["embedding"] != "",
        "angle embedding": results["embedding"].isin(ANGLE_EMBEDDINGS),
    }
    columns = [*_CORRELATED, *descriptors.DESCRIPTOR_NAMES]
    return CircuitBenchmarkResult(
        results,
        {
            name: results.loc[mask, columns].corr().loc[columns[3:], _CORRELATED]
            for name, mask in groups.items()
        },
    )


def _initialise_worker(dataset: Dataset) -> None:
    global _dataset
    _dataset = dataset
    os.environ["OMP_NUM_THREADS"] = "1"  # for torch, which is loaded later
    threadpoolctl.threadpool_limits(1)


def _split_rows(config: BenchmarkConfig, rng: np.random.Generator) -> tuple[Integers, Integers]:
    normal = np.flatnonzero(_dataset.target == 0)
    train = (normal if config.timed else rng.permutation(normal))[: config.training_rows]
    return train, np.setdiff1d(np.arange(len(_dataset.values)), train)


def _evaluate_model(config: BenchmarkConfig, run: tuple[str | int, int]) -> dict[str, object]:
    (model, seed), schema, values = run, _dataset.schema, _dataset.values
    rng = np.random.default_rng(seed)
    train, test = _split_rows(config, rng)
    times = values[test, -1] if config.timed else None
    if config.timed:
        schema, values = schema.__replace__(columns=schema.columns[:-1]), values[:, :-1]
    scale = fit_unit_range_scaling(schema, values[train])
    training_features, test_features, device = (
        scale(values[train]),
        scale(values[test]),
        MeteredDevice(1, rng),
    )
    family, circuit = (
        (CONTROLS[model], None) if isinstance(model, str) else (paper.FAMILY, CATALOGUE[model].build())
    )
    autoencoder = family.train_network(
        TrainingData.from_features(training_features, device), circuit, config.epochs
    )
    latents = autoencoder.compute_latents(test_features, device.simulator)
    forest = create_isolation_forest(seed).fit(
        latents
        if config.forest_on_test_rows
        else autoencoder.compute_latents(training_features, device.simulator)
    )
    scores = -forest.score_samples(latents)
    assert _dataset.target is not None
    measures = evaluate_alarms(
        _dataset.target[test] != 0, scores > _FOREST_THRESHOLD, scores, config.tolerance, times
    )
    loss = np.sqrt(np.mean(np.square(autoencoder.decode(latents) - test_features)))
    return {"model": model, **measures.as_dict(), "reconstruction_loss": loss}
