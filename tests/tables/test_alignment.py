"""How `y`, `labels` and `groups` are paired with rows, and a table's columns with the model's."""

import numpy as np
import pandas as pd
import pytest

import aqml
from aqml.tables.dataset import prepare_dataset
from aqml.tables.detection import prepare_detection_dataset

X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=["a", "b", "c"])
Y = (X["a"] > 0).rename("label")
SHUFFLED = X.sample(frac=1, random_state=0)
KEYS = pd.Index([f"k{index}" for index in range(200)])


@pytest.mark.parametrize(
    ("frame", "y"),
    [
        (SHUFFLED, Y),
        (SHUFFLED, Y.rename(None)),
        (SHUFFLED, Y.to_frame()),
        (X, Y.sample(frac=1, random_state=1)),
        (X.set_axis(KEYS), Y.set_axis(KEYS)[::-1]),
        (X.set_axis([KEYS, X.index]), Y.set_axis([KEYS, X.index])[::-1]),
        # By position:
        (SHUFFLED[:150], pd.Series(SHUFFLED["a"].to_numpy()[:150] > 0)),
        (X.set_axis([0, 1] * 100), Y),
        (X.set_axis([0, 1] * 100), Y.set_axis([0, 1] * 100)),
        (X.set_axis(KEYS), Y.set_axis(KEYS + "x")),
        (SHUFFLED.to_numpy(), Y[SHUFFLED.index]),
    ],
)
def test_target_is_paired_with_its_rows(frame, y):
    dataset = prepare_dataset(frame, y, None)
    np.testing.assert_array_equal(dataset.target, dataset.values[:, 0] > 0)


@pytest.mark.parametrize(
    ("frame", "y", "message"),
    [
        (SHUFFLED, pd.Series(SHUFFLED["a"].to_numpy() > 0), "ambiguous"),
        (SHUFFLED, pd.Series(SHUFFLED["a"].to_numpy() > 0, name="label"), "ambiguous"),
        (SHUFFLED, pd.Series(np.arange(200) % 2), "ambiguous"),
        (SHUFFLED.reset_index(drop=True), Y[SHUFFLED.index], "ambiguous"),
        (X.set_axis([0, 1] * 100), Y.set_axis([1, 0] * 100), "duplicate labels"),
        (X.set_axis(KEYS)[1:], Y.set_axis(KEYS)[:-1], "partly overlaps"),
    ],
)
def test_uncertain_pairing_is_rejected(frame, y, message):
    with pytest.raises(aqml.DataError, match=message):
        prepare_dataset(frame, y, None)


def test_groups_and_labels_are_aligned():
    groups = prepare_dataset(SHUFFLED, Y, None, groups=pd.Series(np.arange(200) // 10)).groups
    np.testing.assert_array_equal(groups, pd.factorize(SHUFFLED.index // 10)[0])
    dataset = prepare_detection_dataset(SHUFFLED, (X["a"] > 1.5).rename("fault"), None, None)
    np.testing.assert_array_equal(dataset.target, dataset.values[:, 0] > 1.5)


@pytest.mark.parametrize(
    ("y", "is_target"),
    [
        (X["a"], True),
        (X["a"][::-1], True),
        (X[["a"]], True),
        (X["a"].astype("float32"), True),
        (np.exp(X["a"]), True),
        (X["a"].shift(-1), False),
        (X["a"].diff(), False),
        (X["a"].rolling(3).mean(), False),
        (X["a"].shift(-1) > 0, False),
        (X["a"] > 0, True),
        (X["a"] > 2, True),
        (-X["a"], True),
        (X["a"].abs(), True),
        (X["a"].round(), True),
        (X["a"].clip(lower=0), True),
        (X["a"].between(-1, 1), True),
        (pd.cut(X["a"], 3, labels=False), True),
        (pd.qcut(X["a"], 3, labels=["low", "medium", "high"]), True),
    ],
)
def test_column_is_dropped_only_if_it_is_the_target(y, is_target):
    names = [column.name for column in prepare_dataset(X, y, None).schema.columns]
    assert names == ["a", "b", "c"][is_target:]


def test_recoded_target_is_dropped_but_a_shifted_trend_is_not():
    frame = X.assign(answer=np.where(Y, "yes", "no"), total=X["b"].abs().cumsum())
    for y, expected in (
        (frame["answer"].map({"yes": 1, "no": 0}), "total"),
        (frame["total"].shift(-1), "answer total"),
    ):
        schema = prepare_dataset(frame, y, None).schema
        assert [column.name for column in schema.columns[3:]] == expected.split()
        assert schema.target is None  # or `score` would take the column's values for those of y


def list_feature_names(frame, y, **options):
    return [column.name for column in prepare_dataset(frame, y, None, **options).schema.columns]


@pytest.mark.parametrize(
    "derive_target",
    [
        lambda quality: quality > 6,
        lambda quality: quality.isin([3, 5, 8]),
        lambda quality: quality % 2,
        lambda quality: quality - 3,
        lambda quality: quality.where(quality.index > 0) // 2,
    ],
)
def test_function_of_a_column_with_repeated_values_drops_it(derive_target):
    frame = X.assign(quality=np.random.default_rng(1).integers(3, 9, 200))
    assert list_feature_names(frame, derive_target(frame["quality"])) == ["a", "b", "c"]


@pytest.mark.parametrize("lag", [-3, -1, 1])
@pytest.mark.parametrize(
    "level",
    [
        X["a"].cumsum(),
        X["a"].abs().cumsum(),
        X["a"].cumsum().round(),
        np.arange(200) % 4,
        np.arange(200) ** 2,
    ],
    ids=["random walk", "increasing", "repeated", "periodic", "integers"],
)
def test_shifted_target_keeps_its_column(level, lag):
    frame = X.assign(level=level)
    assert "level" in list_feature_names(frame, frame["level"].shift(lag))


def test_shifted_trend_keeps_its_column_after_a_random_split():
    frame = X.assign(level=X["a"].abs().cumsum())
    y = frame["level"].shift(-1).dropna().sample(frac=0.75, random_state=0)
    assert "level" in list_feature_names(frame.loc[y.index], y)


def test_groups_that_coarsen_a_column_keep_it():
    assert list_feature_names(X, Y, groups=X["b"].round()) == ["a", "b", "c"]


@pytest.mark.parametrize("training_order", [[0, 1, 2], [2, 0, 1]])
@pytest.mark.parametrize("prediction_order", [[0, 1, 2], [1, 2, 0], [3, 2, 1, 0], [0, 1, 2, 3]])
def test_integer_labels_are_names(training_order, prediction_order):
    frame = pd.DataFrame(np.column_stack([X, np.arange(200)]))
    dataset = prepare_dataset(frame[training_order], Y, None)
    np.testing.assert_array_equal(dataset.schema.read(frame[prediction_order]), dataset.values)
    np.testing.assert_array_equal(dataset.schema.read(frame[training_order].to_numpy()), dataset.values)
    with pytest.raises(aqml.DataError, match="needs '0'"):
        dataset.schema.read(frame[[3, 1, 2]])
