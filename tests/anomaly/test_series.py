import numpy as np
import pandas as pd
import pytest

import aqml
from aqml_server.tasks.detection import signal
from tests import support
from tests.anomaly.recordings import compute_daily_wave, draw_noise, is_office_hour, make_recording
from tests.anomaly.samples import make_pump_recording


@pytest.fixture(scope="module")
def detector():
    return support.run_detector_search(make_pump_recording(600), time_column="time", n_trials=2)


@pytest.fixture
def future_rows():
    return make_pump_recording(4600, seed=1)[600:].reset_index(drop=True)


def test_slow_drift_raises_no_persistent_alarm(detector, future_rows):
    future_rows["flow"] += 0.004 * np.arange(4000)  # stationary in training; drifts by 16 standard deviations
    assert detector.predict(future_rows).mean() < 0.03


def test_alarm_persists_for_the_duration_of_a_fault(detector, future_rows):
    future_rows.loc[1000:1599, "flow"] -= 4
    alarms = detector.predict(future_rows)
    assert alarms[1010:1600].mean() > 0.95
    assert alarms[1640:].mean() < 0.03
    assert detector.explain(future_rows)["columns"].str[0].mode()[0] == "flow"


@pytest.mark.parametrize(("sensor", "factor"), [("pressure", 100), ("temperature", 100), ("valve", 1.01)])
@pytest.mark.parametrize("row", [0, 777])
def test_spike_is_detected_despite_smoothing_and_drift_compensation(
    detector, future_rows, sensor, factor, row
):
    future_rows.loc[row, sensor] *= factor
    assert detector.predict(future_rows)[row] == 1


def test_a_score_never_depends_on_later_rows(detector, future_rows):
    scores = detector.decision_function(future_rows)
    for prefix_length in (1, 7, 333):
        np.testing.assert_allclose(
            detector.decision_function(future_rows[:prefix_length]), scores[:prefix_length], rtol=1e-7
        )


def test_scores_are_invariant_to_row_order(detector, future_rows):
    order = np.random.default_rng(0).permutation(len(future_rows))
    np.testing.assert_allclose(
        detector.decision_function(future_rows.iloc[order]), detector.decision_function(future_rows)[order]
    )
    shuffled_detector = support.run_detector_search(
        make_pump_recording(600).sample(frac=1, random_state=0), time_column="time", n_trials=2
    )
    assert np.array_equal(
        shuffled_detector.decision_function(future_rows), detector.decision_function(future_rows)
    )


def test_equal_timestamps_preserve_input_order(detector, future_rows):
    duplicated_times = future_rows.assign(time=future_rows["time"].dt.floor("2min"))
    assert np.array_equal(
        detector.decision_function(duplicated_times), detector.decision_function(future_rows)
    )


def test_missing_readings_are_accepted_and_missing_timestamps_rejected(detector, future_rows):
    future_rows.loc[np.r_[:15, 500:560], ["temperature", "flow"]] = np.nan
    assert detector.predict(future_rows)[:700].mean() < 0.05
    future_rows.loc[3, "time"] = pd.NaT
    with pytest.raises(aqml.DataError, match="empty in row 4"):
        detector.predict(future_rows)


def test_validation_uses_later_rows():
    adapter = support.create_adapter(make_pump_recording(600), task="anomaly", time_column="time")
    assert all(
        fold.train.max() < fold.valid.min() for fold in [adapter.holdout, *adapter.get_cv_repeats(0)[0]]
    )


def test_timestamp_labels_are_matched_within_tolerance():
    def make_faulty_series(seed):
        series, fault_starts = make_pump_recording(1500, seed), np.arange(130, 1500, 110)
        for start in fault_starts:
            series.loc[start : start + 3, "current"] += 4
        return series, series["time"][fault_starts] + pd.Timedelta("70s")

    series, alarms = make_faulty_series(0)
    detector = support.run_detector_search(
        series,
        alarms.dt.strftime("%d %b %Y %H:%M:%S").tolist(),
        time_column="time",
        tolerance="12min",
        n_trials=2,
    )
    assert "13 rows labelled as anomalies" in detector.notes[0]
    tolerant_metrics, exact_metrics = (
        detector.evaluate(*make_faulty_series(1)),
        detector.evaluate(*make_faulty_series(1), tolerance=0),
    )
    assert tolerant_metrics.f1 > 0.85 > exact_metrics.f1
    assert tolerant_metrics == detector.evaluate(*make_faulty_series(1), tolerance=12)


def test_series_below_minimum_length_is_rejected():
    with pytest.raises(aqml.DataError, match="at least 100"):
        support.run_detector_search(make_pump_recording(60), time_column="time")


def fit_detector(recording, **options):
    return support.run_detector_search(recording, time_column="time", n_trials=1, n_seeds=1, **options)


def test_failure_in_a_daily_cycle_is_found_with_few_false_alarms():
    hours = np.arange(2600)
    recording = make_recording(hours, level=50 + 2 * compute_daily_wave(hours) + 0.7 * draw_noise(2600))
    recording.loc[900:949, "level"] += 10
    alarms = fit_detector(recording).predict(recording)
    assert alarms[900:950].all()
    assert np.delete(alarms, np.s_[900:980]).mean() < 0.02


def test_gradual_peak_of_a_seasonal_sensor_is_not_absorbed_as_drift():
    hours = np.arange(4500)
    is_warm = np.abs(hours - 2250) > 1000
    levels = 20 + 8 * np.sin(hours * np.pi / 4500) - 4 * (is_warm & (hours // 24 % 7 >= 5))
    levels += (1 + 1.5 * is_warm) * compute_daily_wave(hours) + 0.6 * draw_noise(4500)
    levels[2200:2310] += 9 * np.hanning(110)
    recording = make_recording(hours, level=levels)
    alarms = fit_detector(recording).predict(recording)
    assert alarms[2245:2265].all()
    assert np.delete(alarms, np.s_[2200:2330]).mean() < 0.015


def test_slow_excursion_of_a_steady_sensor_is_not_absorbed_as_drift(detector, future_rows):
    future_rows.loc[1000:1799, "flow"] += 7 * np.hanning(800)
    alarms = detector.predict(future_rows)
    assert alarms[1300:1500].mean() > 0.95
    assert alarms[1850:].mean() < 0.03


def test_ordinary_level_at_the_wrong_hour_is_an_alarm():
    hours = np.arange(1500)
    recording = make_recording(hours, power=10 * is_office_hour(hours) + draw_noise(1500))
    detector = fit_detector(recording[:1000])
    recording.loc[24 * 50 + 2, "power"] += 10
    assert detector.predict(recording[1000:])[24 * 50 + 2 - 1000] == 1


@pytest.mark.parametrize(
    ("failure", "min_recall"), [("none", 0), ("shift", 1), ("noise", 0.7), ("broken relation", 0.5)]
)
def test_false_alarm_rate_on_new_rows_is_about_one_percent(failure, min_recall):
    hours, noise = np.arange(9000), draw_noise((3, 9000))
    recording = make_recording(hours, inflow=noise[0] + 0.2 * noise[1], outflow=noise[0] + 0.2 * noise[2])
    if failure == "shift":
        recording.loc[1000:1299, ["inflow", "outflow"]] += 8
    elif failure == "noise":
        recording.loc[1000:1299, ["inflow", "outflow"]] *= 8
    elif failure == "broken relation":
        recording.loc[1000:1299, "outflow"] *= -1
    detector = fit_detector(recording[:3000])
    assert 0.003 < detector.predict(recording[3000:]).mean() < 0.02
    assert detector.predict(recording[:3000])[1020:1300].mean() >= min_recall


def test_drift_during_a_gap_is_not_an_alarm(detector, future_rows):
    assert detector.predict(future_rows.drop(range(503, 3000)))[503:600].mean() < 0.05


def test_sensor_that_leaves_its_partners_within_its_own_range_is_named():
    noise = draw_noise((4, 1500))
    columns = {name: noise[3] + 0.1 * noise[index] for index, name in enumerate("abc")}
    recording = make_recording(np.arange(1500), **columns, copy=32 + 1.8 * columns["c"])
    detector = fit_detector(recording[:1000])
    recording.loc[1200:1239, "b"] += 0.8
    [event] = detector.find_events(recording[1000:]).query("alarm_count > 30").itertuples()
    assert (event.first_row, event.columns[0]) == (200, "b")


def test_rounding_errors_of_an_exact_cycle_are_not_alarms():
    recording = make_recording(np.arange(20_000), level=compute_daily_wave(np.arange(20_000)))
    assert fit_detector(recording[:600]).predict(recording[600:]).mean() < 0.02


@pytest.mark.parametrize(("time_limit", "expected_rows"), [(None, 8000), (1, 5000)])
def test_time_limit_bounds_the_rows_that_sensors_are_fitted_to(monkeypatch, time_limit, expected_rows):
    row_counts, fit_series = [], signal.fit_series
    monkeypatch.setattr(
        signal,
        "fit_series",
        lambda values, *rest, **named: row_counts.append(len(values)) or fit_series(values, *rest, **named),
    )
    daily = np.sin(np.arange(8000) * 2 * np.pi / 24)
    frame = pd.DataFrame(
        np.random.default_rng(0).normal(0, 0.1, (8000, 2)) + daily[:, None], columns=["a", "b"]
    )
    frame["time"] = pd.date_range("2026", periods=8000, freq="h")
    adapter = support.create_adapter(frame, task="anomaly", time_column="time", time_limit=time_limit)
    assert adapter.final_signal.deviations.std() < 0.15
    assert (max(row_counts), len(row_counts)) == (expected_rows, 1 if time_limit else 2)
