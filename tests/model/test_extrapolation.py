"""Predictions outside the training range."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import aqml
from aqml_server.training.extrapolation import fit_ranges
from tests import support

pytestmark = pytest.mark.filterwarnings("ignore::aqml.DataWarning")


def find_regressor(X, y, **options):
    return support.run_search(X, y, **{"n_trials": 3, "n_seeds": 1} | options)


def make_house_prices(seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"area": rng.uniform(50, 150, 200), "age": rng.uniform(0, 40, 200)})
    return X, 2000 * X["area"].to_numpy() - 500 * X["age"].to_numpy() + rng.normal(0, 3000, 200)


@pytest.fixture(scope="module")
def gaussian_process_model():
    return find_regressor(*make_house_prices(), readouts="gaussian_process")


@pytest.mark.parametrize("family", ["projected_kernel", "qnn", "fidelity_kernel", "reservoir"])
def test_linear_trend_continues_and_never_reverses(family):
    model = find_regressor(*make_house_prices(), families=family)
    areas = np.array([30, 160, 200])
    predictions = model.predict(pd.DataFrame({"area": areas, "age": 20}))
    np.testing.assert_allclose(predictions, 2000 * areas - 10_000, atol=15_000)
    for areas in (np.geomspace(150, 1e12, 100), -np.geomspace(1e6, 1, 50)):
        assert (np.diff(model.predict(pd.DataFrame({"area": areas, "age": 20}))) > 0).all()


@pytest.mark.parametrize(
    ("function", "lower_sign", "upper_sign"),
    [(np.square, -1, 1), (np.exp, 1, 1), (lambda x: -np.tanh(3 * x), -1, -1)],
    ids=["square", "exp", "sigmoid"],
)
def test_lower_and_upper_bounds_extrapolate_separate_slopes(function, lower_sign, upper_sign):
    x = np.random.default_rng(1).uniform(-2, 2, (300, 1))
    far_low, low, high, far_high = find_regressor(x, function(x[:, 0])).predict([[-4], [-2.1], [2.1], [4]])
    assert lower_sign * (low - far_low) >= 0
    assert upper_sign * (far_high - high) >= 0
    if function is np.square:
        assert min(far_low, far_high) > 8


def test_trend_continues_along_collinear_columns():
    X, y = make_house_prices()
    model = find_regressor(X.assign(square_feet=10.76 * X["area"]), y)
    [prediction] = model.predict(pd.DataFrame({"area": [200], "age": 20, "square_feet": 2152}))
    assert prediction == pytest.approx(390_000, rel=0.05)


@given(st.integers(0, 1000))
def test_clipping_keeps_a_linear_relation_between_columns(seed):
    rng = np.random.default_rng(seed)
    first, independent = rng.normal(size=(2, 100))
    values = np.column_stack([first, 3 * first + 1, independent])
    ranges = fit_ranges(support.create_adapter(values, first).dataset.schema, values)
    assert not len(ranges.clip(values)[0])
    rows, clipped = ranges.clip(np.array([[0, 1, 0], [50, 151, 0.5]]))
    assert rows.tolist() == [1]
    assert clipped[0, 1:].tolist() == pytest.approx([3 * clipped[0, 0] + 1, 0.5])
    assert (clipped <= ranges.high + 1e-9).all()


def test_class_does_not_change_beyond_the_range():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(300, 3)) @ rng.normal(size=(3, 3))
    model = support.run_search(X, X[:, 0] > 1, n_trials=3, n_seeds=1)
    assert model.predict(np.geomspace(X[:, 0].max(), 1e9, 50)[:, None] * [1, 0, 0]).all()


def test_positive_target_is_predicted_positive():
    rng = np.random.default_rng(3)
    X = rng.normal(size=(200, 2))
    model = find_regressor(
        X, np.exp(3 + 1.5 * X[:, 0]), metric="neg_root_mean_squared_log_error", tunes_baseline=True
    )
    assert set(model.leaderboard["state"]) == {"complete"}
    assert model.baseline_score is not None
    assert (model.predict(20 * rng.normal(size=(500, 2))) > 0).all()


def test_count_target_is_never_predicted_negative():
    x = np.random.default_rng(4).uniform(-1, 1, (200, 1))
    assert find_regressor(x, (50 * x[:, 0]).clip(0)).predict(np.linspace(-3, 1, 200)[:, None]).min() >= 0


def test_std_grows_with_distance(gaussian_process_model):
    stds = gaussian_process_model.predict_std(pd.DataFrame({"area": [100, 160, 200, 400, 4000], "age": 20}))
    assert (np.diff(stds) > 0).all()
    assert stds[3] > 10 * stds[0]


def test_std_for_a_missing_value_equals_the_std_explained_by_its_column(gaussian_process_model):
    complete, no_age, no_area = gaussian_process_model.predict_std(
        pd.DataFrame({"area": [100, 100, None], "age": [20, None, 20]})
    )
    assert complete < no_age < no_area
    assert no_area == pytest.approx(2000 * 100 / 12**0.5, rel=0.15)


def test_warning_names_only_the_column_far_outside_its_range(gaussian_process_model):
    with pytest.warns(aqml.DataWarning) as warning_records:
        gaussian_process_model.predict(pd.DataFrame({"area": [100, 400], "age": 20}))
    assert [("'area'" in str(warning.message), warning.filename) for warning in warning_records] == [
        (True, __file__)
    ]
    with warnings.catch_warnings(action="error"):
        gaussian_process_model.predict(pd.DataFrame({"area": [45, 160], "age": 20}))
