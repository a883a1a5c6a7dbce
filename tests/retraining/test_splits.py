"""validation_data, test_data, test_size, index pairs and scikit-learn's splitters."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import model_selection

import aqml
from aqml.api.submission import build_submission
from aqml.formats.splits import IndexPair, Splits
from tests import support
from tests.retraining.helpers import QUICK, get_row_ids, make_frame, run_search

FRAME, OTHER = make_frame(), make_frame(40, seed=1)
X, Y = FRAME[["a", "b"]], FRAME["y"]
GROUPS = np.arange(90) // 6


def get_ids(rows):
    return set(FRAME["a"].to_numpy()[rows])


def test_only_validation_data_is_scored_in_selection_and_only_test_data_in_the_test():
    scored_targets = []

    def record_targets(y_true, y_pred, sample_weight=None):
        scored_targets.append(set(y_true))
        return -np.mean(np.square(y_true - y_pred))

    validation, test = OTHER[:20], OTHER[20:]
    adapter = support.create_adapter(
        X[["a"]],
        X["b"],
        validation_data=(validation[["a"]], validation["b"]),
        test_data=(test[["a"]], test["b"]),
        **QUICK | {"n_trials": 3, "min_score": -9},
    )
    adapter.metric = record_targets
    record = support.Search(adapter, support.InlineRunner(adapter), 0).run()
    assert all(targets <= set(validation["b"]) or targets <= set(test["b"]) for targets in scored_targets)
    assert set(validation["b"]) in scored_targets
    assert (record.summary.test_rows, set(test["b"]) in scored_targets) == (20, True)


def test_validation_data_decides_the_scores_and_is_never_trained_on():
    models = [
        run_search(X, X["a"] + X["b"], validation_data=(OTHER, sign * (OTHER["a"] + OTHER["b"])), **QUICK)
        for sign in (1, -1)
    ]
    assert models[0].validation_score > 0.8 > 0 > models[1].validation_score
    assert models[0].record.summary.training_rows == len(FRAME)
    np.testing.assert_array_equal(*(model.record.pipeline.readout.coefficients for model in models))


@pytest.mark.parametrize(
    "cv",
    [
        model_selection.ShuffleSplit(3, test_size=0.3, random_state=0),
        model_selection.RepeatedStratifiedKFold(n_splits=3, n_repeats=2, random_state=0),
        model_selection.KFold(4, shuffle=True, random_state=0),
        model_selection.PredefinedSplit([-1] * 60 + [0] * 30),
        model_selection.GroupShuffleSplit(2, random_state=0),
        model_selection.LeaveOneGroupOut(),
        model_selection.LeaveOneOut(),
    ],
    ids=lambda cv: type(cv).__name__,
)
def test_folds_are_the_splitters_without_the_test_rows(cv):
    groups = GROUPS if "Group" in type(cv).__name__ else None
    adapter = support.create_adapter(X, Y, cv=cv, groups=groups)
    test_ids = get_row_ids(adapter, adapter.holdout.valid)
    expected = [
        (get_ids(train) - test_ids, get_ids(valid) - test_ids) for train, valid in cv.split(X, Y, groups)
    ]
    for rung in (0, 1):
        [folds] = adapter.get_cv_repeats(rung)
        actual = [(get_row_ids(adapter, fold.train), get_row_ids(adapter, fold.valid)) for fold in folds]
        assert actual == sorted((pair for pair in expected if pair[1]), key=lambda pair: -len(pair[0]))


def test_search_runs_on_overlapping_folds():
    cv = model_selection.ShuffleSplit(3, test_size=0.4, random_state=0)
    assert run_search(X, Y, cv=cv, **QUICK | {"n_trials": 2}).validation_score > 0.65


@settings(max_examples=15)
@given(st.sets(st.integers(0, 89), max_size=25), st.sets(st.integers(0, 89), max_size=25))
def test_indices_refer_to_the_given_rows_when_some_are_left_out(unlabelled, weightless):
    y, weights = Y.mask(Y.index.isin(unlabelled)), 1.0 * ~Y.index.isin(weightless)
    train, valid = np.flatnonzero(np.arange(90) % 3), np.arange(0, 90, 3)
    adapter = support.create_adapter(
        X, y, cv=[(train, valid)], sample_weight=weights, test_data=(OTHER, OTHER["y"])
    )
    [[fold]], dropped_ids = adapter.get_cv_repeats(0), get_ids(sorted(unlabelled | weightless))
    assert get_row_ids(adapter, fold.train) == get_ids(train) - dropped_ids
    assert get_row_ids(adapter, fold.valid) == get_ids(valid) - dropped_ids


def test_stratified_splitter_accepts_missing_targets():
    adapter = support.create_adapter(X, Y.mask(Y.index % 9 == 0), cv=model_selection.StratifiedKFold(3))
    assert sum(len(fold.valid) for fold in adapter.get_cv_repeats(0)[0]) + len(adapter.holdout.valid) == 80


@pytest.mark.parametrize("y", [FRAME["b"], None])
def test_stratified_splitter_accepts_a_regression_and_a_clustering(y):
    assert (
        len(support.create_adapter(X[["a"]], y, cv=model_selection.StratifiedKFold(3)).get_cv_repeats(0)[0])
        == 3
    )


def test_column_of_fold_numbers_is_a_predefined_split_whose_validation_rows_stay_whole():
    adapter = support.create_adapter(FRAME.assign(fold=[-1] * 60 + [0] * 30), "y", cv="fold")
    [[fold]] = adapter.get_cv_repeats(0)
    assert (sorted(fold.valid), adapter.values.shape[1]) == (list(range(60, 90)), 2)


def test_test_rows_keep_the_structure_of_index_pairs():
    pairs = model_selection.GroupKFold(5).split(X, Y, GROUPS)  # a generator, and no `groups`
    adapter = support.create_adapter(X, Y, cv=pairs)
    assert len(adapter.holdout.valid) == 18
    assert not set(GROUPS[adapter.holdout.train]) & set(GROUPS[adapter.holdout.valid])


def test_time_series_split_keeps_its_gap_before_every_fold_and_the_test_rows():
    adapter = support.create_adapter(X, Y, cv=model_selection.TimeSeriesSplit(2, gap=5, test_size=10))
    folds = [*adapter.get_cv_repeats(0)[0], adapter.holdout]
    assert [(fold.train.max(), fold.valid.min(), fold.valid.max()) for fold in folds] == [
        (56, 62, 71),
        (46, 52, 61),
        (66, 72, 89),
    ]


@pytest.mark.parametrize("test_size", [0.1, 0.5, 25])
def test_test_size_matches_a_stratified_train_test_split(test_size):
    adapter = support.create_adapter(X, Y, test_size=test_size)
    expected = model_selection.train_test_split(Y, test_size=test_size, stratify=Y, random_state=0)[1]
    test_labels = Y[adapter.holdout.valid]
    assert len(test_labels) == len(expected)
    assert abs((test_labels == "yes").sum() - (expected == "yes").sum()) <= 1


def test_test_size_respects_groups_and_time():
    holdout = support.create_adapter(X, Y, test_size=0.3, groups=GROUPS).holdout
    assert not set(GROUPS[holdout.train]) & set(GROUPS[holdout.valid])
    assert support.create_adapter(X, Y, test_size=9, cv="time").holdout.valid.tolist() == list(range(81, 90))


def test_test_data_that_repeats_training_rows_gets_a_warning():
    notes = support.create_adapter(FRAME, "y", test_data=pd.concat([FRAME[:20], OTHER[:20]])).dataset.notes
    assert (notes[-1].kind, "20 of its 40 rows" in notes[-1].text) == ("warning", True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cv": [([0, 1, 2], [2, 3])]}, "row 2 for both"),
        ({"cv": [([0, 1, 2], [90])]}, "index 90"),
        ({"cv": [([0, 1, 2], [-1])]}, "index -1"),
        ({"cv": [([0.5, 1], [3])]}, "row positions"),
        ({"cv": [0, 1, 0]}, "pairs of"),
        ({"cv": iter([])}, "no fold"),
        ({"cv": model_selection.LeavePOut(5)}, "more than 1,000 folds"),
        ({"cv": model_selection.KFold(200)}, "cannot split"),
        ({"cv": model_selection.GroupKFold(3)}, "needs `groups`"),
        ({"cv": model_selection.PredefinedSplit([0, 1, -1])}, "test_fold has 3"),
        ({"cv": 3, "validation_data": OTHER}, "replaces the folds"),
        ({"test_size": 0}, "give test_data"),
        ({"test_size": 0.99}, "takes 90 of the 90"),
        ({"test_size": 0.2, "test_data": OTHER}, "not both"),
        ({"validation_data": (OTHER,)}, "has 1 items"),
        ({"validation_data": OTHER.drop(columns="b")}, "In validation_data: The model needs 'b'"),
        ({"test_data": OTHER.assign(y=["yes", "maybe"] * 20)}, "'maybe', which no training row has"),
        ({"task": "anomaly", "test_size": 0.3}, "option of find_model"),
    ],
)
def test_invalid_split_is_rejected(options, cause):
    with pytest.raises(aqml.AqmlError, match=cause):
        support.create_adapter(FRAME, "y", **options)


@pytest.mark.parametrize(("train", "valid"), [([0, 1], [130]), ([0, 1], [1]), ([0, 100], [2]), ([0, 1], [])])
def test_upload_with_invalid_indices_is_rejected(train, valid):
    upload = build_submission(FRAME, "y", {"validation_data": OTHER}).upload
    with pytest.raises(ValueError, match="split"):
        upload.__replace__(splits=Splits(IndexPair(np.array(train), np.array(valid, dtype=np.int64))))
