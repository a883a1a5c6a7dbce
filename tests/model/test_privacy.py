"""Tries to recover rows, labels, targets and timestamps from model files and reports."""

import functools
import io
import zipfile

import msgspec
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aqml._utils.arrays import compute_squared_distances
from aqml.circuit import NumpySimulator
from aqml.formats.model import MODEL_FORMAT, DetectorRecord
from aqml.pipeline.stages import Overlap
from aqml_server.families import get_families
from aqml_server.training import aggregates
from aqml_server.training.clusters import fit_k_means
from tests import support

ROW_COUNT = 150
CASES = {
    **{
        f"{name}-{task}": {"families": name, "task": task}
        for name, family in get_families().items()
        for task in family.tasks
        if task != "anomaly"
    },
    "gaussian_process": {
        "families": "projected_kernel",
        "task": "regression",
        "readouts": "gaussian_process",
    },
    "detector": {"task": "anomaly"},
    "series": {"task": "anomaly", "time_column": "visit"},
    "paper": {"task": "anomaly", "recipe": "paper", "n_epochs": 3, "n_trials": 1},
}
LANDMARK_CASES = [
    "wide_kernel-classification",
    "wide_kernel-regression",
    "projected_kernel-classification",
    "fidelity_kernel-classification",
    "spectral-clustering",
    "detector",
]


@functools.cache
def make_patient_data():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(ROW_COUNT, 6)), columns=[f"marker_{index}" for index in range(6)])
    X["visit"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(
        np.sort(rng.integers(10**7, size=ROW_COUNT)), "s"
    )
    X["name"] = [f"Patient {index // 3:02d} Example" for index in range(ROW_COUNT)]
    return X, 100 + X["marker_0"].to_numpy() + 0.3 * rng.normal(size=ROW_COUNT)


@functools.cache
def run_case_search(case, store_rows=False):
    (X, target), options = make_patient_data(), CASES[case]
    y = {"regression": target, "classification": target > 100}.get(options["task"])
    # With this many shots, shot noise is too small to mask a stored row.
    defaults = {"n_trials": 3, "n_seeds": 1, "shots": 10**6, "store_rows": store_rows}
    return support.run_search(X, y, **defaults | options)


def list_stored_numbers(record):
    arrays = []
    text = msgspec.json.encode(record, enc_hook=lambda array: arrays.append(array.ravel().astype(float)))
    msgspec.json.Decoder(float_hook=lambda number: arrays.append([float(number)])).decode(text)
    return np.concatenate(arrays)


def get_landmarks_and_rows(record):
    """Return the stored landmarks, and the training rows in the same coordinates."""
    values = record.schema.read(make_patient_data()[0])
    if isinstance(record, DetectorRecord):
        values, core = record.pipeline.prepare(values).signal, record.pipeline.core
        return core.scorer.normal, core.autoencoder.compute_latents(
            core.preprocessor(values), NumpySimulator()
        )
    pipeline, features = record.pipeline, record.pipeline.preprocessor(values)
    if isinstance(pipeline.stage, Overlap):
        return pipeline.stage.stored, pipeline.stage.circuit.encode(features)
    rows = pipeline.stage(features, NumpySimulator())
    if ensemble := pipeline.readout.ensemble:
        return ensemble.landmarks, ensemble.decoder(rows)
    return (pipeline.readout.kernel.centres if pipeline.readout.kernel else rows[:0]), rows


def compute_recovered_fraction(landmarks, rows):
    """Return the fraction of landmarks that are nearer to a row than half that row's distance from any other."""
    nearest_neighbour_distances = np.sort(compute_squared_distances(rows, rows), axis=1)[:, 1]
    return np.mean((compute_squared_distances(landmarks, rows) < nearest_neighbour_distances / 4).any(axis=1))


@pytest.mark.parametrize("case", CASES)
def test_no_cell_target_or_timestamp_is_stored(case):
    model, (X, target) = run_case_search(case), make_patient_data()
    days = (X["visit"] - pd.Timestamp(0)) / pd.Timedelta(days=1)
    private_values = np.concatenate([X.filter(like="marker").to_numpy().ravel(), target, days])
    assert not np.isin(private_values.round(9), list_stored_numbers(model.record).round(9)).any()
    with zipfile.ZipFile(io.BytesIO(MODEL_FORMAT.pack(model.record))) as archive:
        content = b"".join(map(archive.read, archive.namelist())) + model.to_html().encode()
    assert b"patient " not in content.lower()


@pytest.mark.parametrize("case", CASES)
def test_no_row_is_recovered_from_landmarks(case):
    record = run_case_search(case).record
    for stored_record in (record, *record.alternatives.values()):
        landmarks, rows = get_landmarks_and_rows(stored_record)
        assert len(landmarks) <= 0.6 * ROW_COUNT
        if len(landmarks):
            assert compute_squared_distances(rows, landmarks).min() > 1e-12
        # In few dimensions any point is near some row, which reveals nothing.
        if len(landmarks) and np.linalg.matrix_rank(np.cov(rows.T), rtol=1e-2) >= 5:
            assert compute_recovered_fraction(landmarks, rows) < 0.1


@pytest.mark.parametrize("case", LANDMARK_CASES)
def test_store_rows_keeps_rows_that_the_same_method_recovers(case):
    record = run_case_search(case, store_rows=True).record
    fractions = [
        compute_recovered_fraction(*get_landmarks_and_rows(stored_record))
        for stored_record in (record, *record.alternatives.values())
    ]
    assert max(fractions) > 0.9


@pytest.mark.parametrize("family", ["projected_kernel", "fidelity_kernel"])
def test_labels_are_not_recovered_from_coefficients(family):
    """With random labels only memorisation can reveal one: a row's coefficient has its label's sign."""
    labels = np.random.default_rng(1).random(ROW_COUNT) < 0.5

    def recover_labels(store_rows):
        options = {"families": family, "readouts": "svm", "n_trials": 1, "store_rows": store_rows}
        record = support.run_search(make_patient_data()[0], labels, **options).record
        landmarks, rows = get_landmarks_and_rows(record)
        nearest_rows = compute_squared_distances(landmarks, rows).argmin(axis=1)
        return np.mean((record.pipeline.readout.coefficients[:, 0] > 0) == labels[nearest_rows])

    assert recover_labels(store_rows=True) > 0.95
    assert recover_labels(store_rows=False) < 0.75


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_wide_kernel_cases_meet_the_conditions_of_the_recovery_test(task):
    landmarks, rows = get_landmarks_and_rows(run_case_search(f"wide_kernel-{task}").record)
    assert len(landmarks) == 0.6 * ROW_COUNT
    assert np.linalg.matrix_rank(np.cov(rows.T), rtol=1e-2) >= 5


@given(st.integers(5, 200), st.integers(1, 150), st.integers(0, 100))
def test_each_landmark_is_a_mean_of_five_rows_and_no_row_can_be_solved_for(row_count, max_count, seed):
    # With one column per row, a landmark's coordinates show the weight of each row.
    sizes = np.random.default_rng(seed).uniform(1, 2, row_count)
    weights = aggregates.create_landmarks(np.diag(sizes), max_count) / sizes
    assert 1 <= len(weights) <= max_count
    assert ((weights > 0).sum(axis=1) == 5).all()
    np.testing.assert_allclose(weights.sum(axis=1), 1)
    assert np.diag(np.linalg.pinv(weights) @ weights).max() <= 0.6 + 1e-9


@given(st.integers(6, 500), st.integers(1, 40))
def test_sorted_row_groups_partition_the_rows_with_at_least_six_each(row_count, max_group_count):
    row_groups = aggregates.split_sorted_rows(row_count, max_group_count)
    assert np.array_equal(np.concatenate(row_groups), np.arange(row_count))
    assert len(row_groups) <= max_group_count
    assert min(map(len, row_groups)) >= 6


def test_cluster_of_one_row_does_not_store_that_row():
    points = np.vstack([np.random.default_rng(0).normal(size=(50, 2)), [[100, 100]]])
    assert np.abs(fit_k_means(points, 2, np.random.default_rng(0))).max() < 25
