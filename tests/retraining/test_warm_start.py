"""A warm start repeats no trial, and keeps the earlier test rows, which the model file does not reveal."""

import functools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.model_selection import KFold

import aqml
from aqml.formats.oblivious_set import ObliviousSet
from aqml.tables.row_keys import hash_labels, hash_rows, mix_keys
from tests import support
from tests.retraining.helpers import QUICK, get_row_ids, make_frame, run_refit, run_search

FRAME = make_frame().assign(site=np.arange(90) // 5, colour=["red", "tan", "tan"] * 30)
# These add rows to earlier groups, new groups, and a category and a class that sort first.
NEW_ROWS = make_frame(60, seed=1).assign(site=np.arange(60) // 2, colour=["blue", "tan"] * 30)
NEW_ROWS.loc[:9, "y"] = "maybe"
CASES = {"rows": {"cv": 2}, "groups": {"groups": "site", "cv": 2}, "time": {"cv": "time"}}


@functools.cache
def run_case_search(case):
    adapter = support.create_adapter(FRAME, "y", **QUICK | CASES[case])
    return run_search(FRAME, "y", **QUICK | CASES[case]), get_row_ids(adapter, adapter.holdout.valid)


def list_search_rows(adapter):
    folds = [fold for rung in (0, 1) for folds in adapter.get_cv_repeats(rung) for fold in folds]
    return np.concatenate(
        [
            adapter.holdout.train,
            adapter.sample_rows,
            *(rows for fold in folds for rows in (fold.train, fold.valid)),
        ]
    )


def test_warm_start_adds_new_trials_and_lets_the_earlier_ones_compete():
    first = run_search(FRAME, "y", **QUICK | {"n_trials": 8, "cv": 2})
    second = run_search(FRAME, warm_start=first, n_trials=8)
    candidates = second.record.summary.candidates
    assert [trial.trial for trial in candidates] == list(range(16))
    assert len({frozenset(trial.settings.items()) for trial in candidates}) == 16
    assert [(trial.settings, trial.score) for trial in candidates[:8]] == [
        (trial.settings, trial.score) for trial in first.record.summary.candidates
    ]
    assert any(trial.finalist_score or trial.on_front for trial in candidates[:8])
    np.testing.assert_array_equal(run_refit(second, FRAME).predict_proba(FRAME), second.predict_proba(FRAME))


def test_warm_start_with_another_metric_or_family_drops_the_earlier_scores():
    model = run_search(
        FRAME,
        warm_start=run_case_search("rows")[0],
        n_trials=1,
        families="wide_kernel",
        metric="balanced_accuracy",
    )
    assert model.family == "wide_kernel"
    assert [trial.score is None for trial in model.record.summary.candidates] == [True, False]
    assert any("trial 0, did not compete" in note for note in model.notes)
    assert model.leaderboard["reason"][1].endswith("with another metric")
    assert "wide_kernel" in model.to_html()


@pytest.mark.parametrize("case", ["rows", "groups"])
@pytest.mark.parametrize("options", [{}, {"seed": 5}, {"cv": KFold(3)}, {"validation_data": FRAME}])
def test_test_rows_stay_out_of_the_search_after_adding_and_shuffling_rows(case, options):
    model, test_ids = run_case_search(case)
    table = pd.concat([FRAME, NEW_ROWS]).sample(frac=1, random_state=0)
    adapter = support.create_adapter(table, warm_start=model, **options)
    assert test_ids.isdisjoint(get_row_ids(adapter, list_search_rows(adapter)))
    assert get_row_ids(adapter, adapter.holdout.valid) & set(FRAME["a"]) == test_ids


def test_test_rows_are_recognised_in_a_rewritten_file(tmp_path):
    model, test_ids = run_case_search("rows")
    model.save(tmp_path / "model.aqml")
    FRAME.astype({"b": "float32"}).assign(extra=np.arange(90) % 7)[::-1].to_csv(
        tmp_path / "table.csv", index=False
    )
    adapter = support.create_adapter(tmp_path / "table.csv", warm_start=tmp_path / "model.aqml")
    np.testing.assert_allclose(sorted(get_row_ids(adapter, adapter.holdout.valid)), sorted(test_ids))


def test_repeated_rows_keep_their_counts_on_each_side():
    table = make_frame(200)
    table[["a", "b"]] = np.sign(table[["a", "b"]])
    options = QUICK | {"cv": 2}
    first = support.create_adapter(table, "y", **options)
    second = support.create_adapter(table[::-1], warm_start=run_search(table, "y", **options))
    first_rows, second_rows = (
        sorted(np.column_stack([adapter.values, adapter.strata])[adapter.holdout.valid].tolist())
        for adapter in (first, second)
    )
    assert first_rows == second_rows


def test_time_ordered_warm_start_tests_on_every_row_after_the_earlier_training_rows():
    model, test_ids = run_case_search("time")
    adapter = support.create_adapter(pd.concat([FRAME, NEW_ROWS]), warm_start=model)
    assert get_row_ids(adapter, adapter.holdout.valid) == test_ids | set(NEW_ROWS["a"])


def test_test_data_stays_out_of_the_search_if_it_moves_into_the_table():
    test_data = make_frame(30, seed=4)
    model = run_search(make_frame(), "y", test_data=test_data, cv=2, **QUICK)
    adapter = support.create_adapter(pd.concat([test_data, make_frame()]), warm_start=model)
    assert get_row_ids(adapter, adapter.holdout.valid) == set(test_data["a"])
    with pytest.raises(aqml.DataError, match="its test_data"):
        support.create_adapter(make_frame(), warm_start=model)


@pytest.mark.parametrize(
    ("case", "table", "options", "cause"),
    [
        ("time", FRAME[::-1], {}, "must start with its"),
        ("groups", FRAME.assign(site=FRAME["site"] + 1), {}, "labels that it had"),
        ("rows", FRAME.assign(b=FRAME["b"] + 10), {}, "'b' is mostly outside"),
        ("rows", FRAME, {"groups": "site"}, "split without `groups`"),
        ("rows", FRAME, {"cv": "time"}, "not split in time order"),
        ("rows", FRAME, {"test_size": 0.5}, "test_size cannot change"),
        ("rows", FRAME, {"task": "regression"}, "task of warm_start"),
        ("rows", FRAME.drop(columns="b"), {}, "needs 'b'"),
        ("rows", FRAME, {"warm_start": 3}, "must be a Model"),
        ("rows", FRAME, {"warm_start": support.ROOT / "tests/stored/format-1-qnn.aqml"}, "release 0.1.0"),
    ],
)
def test_warm_start_that_cannot_keep_the_test_rows_is_rejected(case, table, options, cause):
    with pytest.raises(aqml.AqmlError, match=cause):
        support.create_adapter(table, **{"warm_start": run_case_search(case)[0]} | options)


@given(st.lists(st.booleans(), min_size=1, max_size=300), st.integers(0, 2**32))
def test_oblivious_set_returns_every_mark(marks, salt):
    keys, is_marked = mix_keys(np.arange(len(marks), dtype=np.uint64), salt), np.array(marks)
    np.testing.assert_array_equal(ObliviousSet.from_keys(keys, is_marked).find_marked(keys), is_marked)


def test_oblivious_set_does_not_distinguish_members_from_other_keys():
    members, others = np.split(mix_keys(np.arange(100_000, dtype=np.uint64)), 2)
    marked = ObliviousSet.from_keys(members, np.arange(len(members)) % 5 == 0)
    assert stats.chisquare(np.bincount(marked.cells.ravel())).pvalue > 0.001
    for threshold in (10, marked.threshold, 200):  # the whole distribution of values, not only the mark
        member_rate, other_rate = (
            marked.__replace__(threshold=threshold).find_marked(keys).mean() for keys in (members, others)
        )
        assert member_rate == pytest.approx(other_rate, abs=0.01)


def test_row_keys_match_those_of_stored_models():
    assert mix_keys(np.zeros(1, dtype=np.uint64)).tolist() == [
        0xE220A8397B1DCDAF
    ]  # SplitMix64's first output
    assert hash_rows(np.array([[0.1, np.nan, -0.0]])).tolist() == [9575811509141836154]
    assert set(hash_labels(pd.Index([7, 7.0, "7"], dtype=object)).tolist()) == {9407870976149377255}
