"""Edge cases of labels, columns and values, in training and in prediction."""

import datetime

import numpy as np
import pandas as pd
import pytest

import aqml
from aqml.errors import DataWarning
from tests import support

X, Y = support.load_iris()


def run_short_search(*arguments, **options):
    return support.run_search(*arguments, n_trials=2, n_seeds=1, **options)


@pytest.fixture(scope="module")
def mixed_frame_case():
    frame, labels = support.make_mixed_frame()
    return run_short_search(frame.assign(kind=labels), "kind"), frame


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["a b", "=c", "é"]),
        np.array([True, False, False]),
        np.array([0, 1, 1]),
        np.array([-7, 40, 2**40]),
        np.array([3, 9, 200], dtype=np.uint8),
        np.array([0.5, 1.5, 1.5]),
        np.array(["1", "01", "None"], dtype=object),
        np.array([1, "two", 3.5], dtype=object),
        np.array([datetime.date(2024, 1, day) for day in (1, 2, 3)]),
    ],
    ids=str,
)
def test_predictions_preserve_label_values_and_dtype(labels, tmp_path):
    run_short_search(X, labels[Y]).save(tmp_path / "m.aqml")
    y_pred = aqml.load(tmp_path / "m.aqml").predict(X)
    assert y_pred.dtype == labels.dtype
    assert np.mean(y_pred == labels[Y]) > 0.9
    assert set(map(type, y_pred)) == set(map(type, labels))


def test_unlabelled_rows_are_dropped_and_counted():
    labels = pd.Series(Y).map({0: "a", 1: "b", 2: "c"}).mask(np.arange(150) % 15 == 0)
    model = run_short_search(X, labels)
    assert "Left out 10 rows with no target value." in model.notes
    assert list(model.classes_) == ["a", "b", "c"]


def test_a_class_with_one_row_keeps_its_probability_column():
    model = support.run_search(X, np.where(np.arange(150) == 77, 9, Y), n_trials=6)
    probabilities = model.predict_proba(X)
    assert list(model.classes_) == [0, 1, 2, 9]
    assert probabilities.shape == (150, 4)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert "failed" not in set(model.leaderboard["state"])


def test_imbalanced_classes_default_to_balanced_accuracy():
    rng = np.random.default_rng(0)
    model = run_short_search(rng.normal(size=(400, 3)), np.arange(400) % 20 == 0)
    assert model.metric == "balanced_accuracy"
    assert model.test_score < 0.8


def test_task_inferred_from_integer_target_is_reported_and_overridable():
    assert "classification into 3 classes (inferred" in run_short_search(X, Y).notes[0]
    assert run_short_search(X, Y, task="regression").predict(X).dtype == float
    assert "regression (inferred" in run_short_search(X, (X[:, 2] * 10).round().astype(int)).notes[0]


def test_identifier_and_constant_columns_are_dropped():
    frame = pd.DataFrame(
        {"row_id": range(150), "code": [f"k{n}" for n in range(150)], "site": 1, "petal": X[:, 2]}
    )
    model = run_short_search(frame, Y)
    assert [column.name for column in model.record.schema.columns] == ["petal"]
    assert "'row_id', 'code': an identifier" in " ".join(model.notes)


def test_columns_are_matched_by_name(mixed_frame_case):
    model, frame = mixed_frame_case
    shuffled = frame[frame.columns[::-1]].rename(columns=lambda name: f" {name.upper()} ").assign(extra=1)
    assert np.array_equal(model.predict_proba(shuffled), model.predict_proba(frame))
    with pytest.raises(aqml.DataError, match="needs 'size', 'soil'"):
        model.predict(frame.drop(columns=["size", "soil"]))


def test_predict_accepts_unseen_categories_and_new_missing_values(mixed_frame_case):
    model, frame = mixed_frame_case
    with pytest.warns(DataWarning, match="'soil' has only|'fenced' is empty"):
        predictions = model.predict(frame.assign(soil="chalk", fenced=None))
    assert np.mean(predictions == model.predict(frame)) > 0.9


def test_empty_input_returns_empty_predictions(mixed_frame_case):
    model, frame = mixed_frame_case
    assert model.predict_proba(frame[:0]).shape == (0, 3)


@pytest.mark.parametrize("family", ["projected_kernel", "qnn", "fidelity_kernel", "reservoir"])
def test_out_of_range_values_do_not_wrap_rotation_angles(family):
    x = np.random.default_rng(0).uniform(-1, 1, (100, 1))
    model = run_short_search(x, x[:, 0] > 0, families=family)
    out_of_range_rows = np.geomspace(1, 1e9, 300)[:, None]
    with pytest.warns(DataWarning, match="far outside"):
        assert model.predict(out_of_range_rows).all()
        assert not model.predict(-out_of_range_rows).any()


def test_probabilities_are_calibrated():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 1))
    true_probabilities = 1 / (1 + np.exp(-2 * x[:, 0]))
    model = run_short_search(
        x[:600], (rng.random(3000) < true_probabilities)[:600], readouts="gaussian_process"
    )
    assert np.abs(model.predict_proba(x)[:, 1] - true_probabilities).mean() < 0.06
