"""Preprocessing keeps the signal in categories, missing values and timestamps, for the baseline too."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import f_oneway

from aqml.pipeline import preprocessing
from aqml_server.training.features import PreprocessingParams
from aqml_server.training.target_encoding import compute_p_value
from tests import support


def compute_min_of_model_and_baseline_scores(X, y, **options):
    model = support.run_search(
        X, y, n_trials=3, n_seeds=1, families="projected_kernel", tunes_baseline=True, **options
    )
    return min(model.test_score, model.baseline_score)


def make_categories(rng, category_count, row_count):
    codes = rng.integers(category_count, size=row_count)
    return [f"c{code}" for code in codes], rng.normal(size=category_count)[codes]


def test_column_with_150_categories_is_used():
    rng = np.random.default_rng(0)
    stores, effects = make_categories(rng, 150, 1500)
    X = pd.DataFrame({"store": stores, "price": rng.normal(size=1500)})
    assert (
        compute_min_of_model_and_baseline_scores(
            X, effects + 0.3 * X["price"].to_numpy() + 0.2 * rng.normal(size=1500)
        )
        > 0.8
    )


def test_effects_of_two_columns_are_separated():
    rng = np.random.default_rng(1)
    (stores, store_effects), (items, item_effects) = (make_categories(rng, 60, 1200) for _ in range(2))
    y = store_effects + item_effects + 0.1 * rng.normal(size=1200)
    assert (
        compute_min_of_model_and_baseline_scores(pd.DataFrame({"store": stores, "item": items}), y) > 0.96
    )  # unadjusted means: 0.92


def test_many_categories_are_used_for_several_classes():
    rng = np.random.default_rng(2)
    codes = rng.integers(120, size=1500)
    X = pd.DataFrame({"product": [f"p{code}" for code in codes], "weight": rng.normal(size=1500)})
    assert compute_min_of_model_and_baseline_scores(X, np.array(list("abcd"))[codes % 4]) > 0.95


def test_out_of_fold_encoding_excludes_the_target_of_its_row():
    rng = np.random.default_rng(3)
    stores, effects = make_categories(rng, 60, 600)
    X, y = pd.DataFrame({"store": stores, "x": rng.normal(size=600)}), effects + rng.normal(size=600)
    before, after = (
        support.create_adapter(X, target).table.get_feature_set(np.arange(600), PreprocessingParams())
        for target in (y, y + 4 * (np.arange(600) == 7))
    )
    values = support.create_adapter(X, y).values[[7]]
    assert after.expansion(values)[0, -1] - before.expansion(values)[0, -1] > 0.1
    assert after.out_of_fold[7, 0] == pytest.approx(before.out_of_fold[7, 0], abs=0.02)


def test_p_value_matches_scipy():
    rng = np.random.default_rng(4)
    codes = rng.choice([0, 2, 3, 7], 80)
    target = rng.normal(size=80) + 0.1 * codes
    expected = f_oneway(*(target[codes == code] for code in np.unique(codes))).pvalue
    assert compute_p_value(codes, target[:, None]) == pytest.approx(expected)


def test_missingness_is_a_feature():
    rng = np.random.default_rng(5)
    is_missing = rng.random(300) < 0.4
    income = np.where(is_missing, np.nan, rng.integers(1, 4, 300))  # the imputed value is a common one
    assert (
        compute_min_of_model_and_baseline_scores(
            pd.DataFrame({"income": income, "age": rng.normal(size=300)}), is_missing
        )
        > 0.97
    )


@pytest.mark.parametrize(
    "compute_effect",
    [
        pytest.param(
            lambda times: 10 * np.sin(times.hour * np.pi / 12) + 8 * (times.day_of_week > 4), id="hour"
        ),
        pytest.param(lambda times: 8.0 * (times.day_of_week == 2), id="weekday"),
        pytest.param(lambda times: 10 * np.cos(times.day_of_year * 2 * np.pi / 365), id="season"),
    ],
)
def test_calendar_fields_are_features(compute_effect):
    rng = np.random.default_rng(6)
    times = pd.Timestamp("2018-01-01") + pd.to_timedelta(rng.integers(6 * 365 * 24, size=400), unit="h")
    X = pd.DataFrame({"time": times, "wind": rng.normal(size=400)})
    assert (
        compute_min_of_model_and_baseline_scores(X, np.asarray(compute_effect(times)) + X["wind"].to_numpy())
        > 0.9
    )


@given(st.integers(-500_000, 1_000_000))
def test_hour_and_weekday_match_pandas(hours):
    time, days = pd.Timestamp(0) + pd.Timedelta(hours=hours), np.array([hours / 24])
    assert preprocessing.compute_lookup_indices(days, preprocessing.HOUR_LOOKUP) == 1 + time.hour
    # 1970-01-01 was a Thursday.
    assert (
        preprocessing.compute_lookup_indices(days, preprocessing.WEEKDAY_LOOKUP)
        == 1 + (time.day_of_week - 3) % 7
    )
