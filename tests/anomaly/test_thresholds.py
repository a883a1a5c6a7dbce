import numpy as np
import pandas as pd
import pytest

from tests import support
from tests.anomaly.samples import add_anomalies, make_plant_table, make_pump_recording


def make_table(kind, row_count, rng):
    numbers = rng.normal(size=(row_count, 4))
    if kind == "heavy tails":
        return np.exp(1.5 * numbers)
    if kind == "repeated row":
        return numbers * (rng.random((row_count, 1)) < 0.6)
    if kind == "rare events":
        return np.hstack([numbers, 2.0 * (rng.random((row_count, 100)) < 0.001) - 1])
    codes = np.where(rng.random((row_count, 20)) < 0.004, rng.integers(2, 10**6, (row_count, 20)), 0)
    categories = (
        pd.DataFrame(codes + rng.integers(2, size=codes.shape)).map("type {}".format).add_prefix("text ")
    )
    return categories.assign(**dict(zip("abcd", numbers.T, strict=True)))


@pytest.mark.parametrize("kind", ["heavy tails", "repeated row", "rare events", "rare categories"])
def test_false_alarm_rate_is_about_one_percent(kind):
    rng = np.random.default_rng(0)
    detector = support.run_detector_search(make_table(kind, 1000, rng), n_trials=1)
    assert 0.002 < detector.predict(make_table(kind, 4000, rng)).mean() < 0.022


def test_false_alarm_rate_is_low_with_fewer_rows_than_the_quantile_needs():
    rng = np.random.default_rng(0)
    rates = [
        support.run_detector_search(rng.normal(size=(30, 3)), n_trials=1, cv=2)
        .predict(rng.normal(size=(1000, 3)))
        .mean()
        for _ in range(4)
    ]
    assert np.median(rates) < 0.02


@pytest.mark.parametrize("kind", ["table", "rare categories", "series"])
def test_contamination_of_zero_flags_no_training_row(kind):
    rows, options = add_anomalies(make_plant_table(300), 0.03)[0], {}
    if kind == "rare categories":
        rows = make_table(kind, 600, np.random.default_rng(0))
    elif kind == "series":
        rows, options = make_pump_recording(400), {"time_column": "time"}
    detector = support.run_detector_search(rows, contamination=0, n_trials=1, **options)
    assert not detector.predict(rows).any()
    assert detector.predict(rows.assign(**{"flow" if options else "a": 1000.0})).all()
