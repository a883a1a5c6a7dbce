import numpy as np
import pytest
from scipy.signal import lfilter

from aqml_server.training.cycles import fit_cycles
from aqml_server.training.excursions import fit_excursion_scorer
from aqml_server.training.series_statistics import compute_correlation_rows, find_failures
from tests.anomaly.recordings import compute_daily_wave, draw_noise, is_office_hour

HOURS = np.arange(2000.0)
IRREGULAR_HOURS = (np.random.default_rng(1).exponential(0.7, 2000) + 60 * (HOURS % 500 == 499)).cumsum()


def subtract_cycles(cycles, levels, times):
    for cycle in cycles:
        levels = cycle.subtract(levels, times, cycle.create_state())
    return levels


@pytest.mark.parametrize(
    ("hours", "expected_values", "expected_hours"),
    [
        (HOURS, 5 * compute_daily_wave(HOURS), [24]),
        (IRREGULAR_HOURS, 5 * compute_daily_wave(IRREGULAR_HOURS), [24]),
        (HOURS, 8 * (is_office_hour(HOURS) & (HOURS // 24 % 7 < 5)), [168]),
        (HOURS, 5 * np.sin(2 * np.pi * HOURS / 37.3), [37.3]),
        (HOURS, 12 * (HOURS % 50 < 5), [50]),
        (HOURS, 5 * compute_daily_wave(HOURS) + 3 * np.sin(2 * np.pi * HOURS / 12.42), [24, 12.42]),
    ],
    ids=["daily", "irregular", "weekly", "other", "pulses", "two"],
)
def test_periods_are_detected_and_leave_only_noise(hours, expected_values, expected_hours):
    levels = expected_values - expected_values.mean() + draw_noise(len(hours))
    cycles, _ = fit_cycles(levels, hours / 24, has_dates=True)
    assert [24 * cycle.period for cycle in cycles] == pytest.approx(expected_hours, rel=1e-3)
    assert subtract_cycles(cycles, levels, hours / 24)[200:].std() < 1.25


@pytest.mark.parametrize("autocorrelation", [0, 0.9, 1])
@pytest.mark.parametrize("seed", range(4))
def test_noise_has_no_cycle(autocorrelation, seed):
    levels = lfilter([1], [1, -autocorrelation], draw_noise(1500, seed))
    assert fit_cycles(levels, HOURS[:1500] / 24, has_dates=True) == ((), 1)


@pytest.mark.parametrize("change_row", [900, 2500], ids=["in training", "after training"])
@pytest.mark.parametrize("shift", [-1, 1])
def test_daylight_saving_shift_is_followed_within_three_days(change_row, shift):
    hours = np.arange(3000.0)
    levels = 10 * is_office_hour(hours + shift * (hours >= change_row)) - 4 + draw_noise(3000)
    cycles, _ = fit_cycles(levels[:2000], hours[:2000] / 24, has_dates=True)
    residuals = np.delete(subtract_cycles(cycles, levels, hours / 24), np.s_[change_row : change_row + 72])
    assert np.abs(residuals).max() < 5


def test_cycle_without_a_clock_is_followed_from_any_phase():
    levels = 6 * np.sin(2 * np.pi * HOURS / 41.5) + draw_noise(2000)
    cycles, _ = fit_cycles(levels, HOURS, has_dates=False)
    for first_row in (7, 20, 33):
        assert subtract_cycles(cycles, levels[first_row:][:500], HOURS[:500])[42:].std() < 1.15


def test_correlation_rows_match_those_of_an_autoregressive_process():
    values = lfilter([1], [1, -0.8], draw_noise(100_000))
    assert compute_correlation_rows(values) == pytest.approx((1 + 0.8) / (1 - 0.8), rel=0.1)


def test_failure_is_found_but_a_heavy_tail_and_a_permanent_change_are_not():
    values = np.random.default_rng(0).standard_t(3, 2000)
    assert not find_failures(values).any()
    assert not find_failures(values + 10 * (HOURS > 1600)).any()
    is_failure = find_failures(values + 10 * ((HOURS >= 700) & (HOURS < 900)))
    assert is_failure[700:900].all()
    assert is_failure.sum() < 250


def test_amplitude_follows_the_seasons_but_not_an_outage():
    hours = np.arange(6000.0)
    amplitudes = 6 * (1 + hours / 8000) * ((hours < 4000) | (hours >= 4100))
    levels = amplitudes * compute_daily_wave(hours) + 0.5 * draw_noise(6000)
    cycles, _ = fit_cycles(levels[:1500], hours[:1500] / 24, has_dates=True)
    residuals = subtract_cycles(cycles, levels, hours / 24)
    assert residuals[4076:4100].std() > 5
    assert max(residuals[4100:4300].std(), residuals[5500:].std()) < 0.7


@pytest.mark.parametrize("seed", range(10))
def test_random_walk_under_noise_is_not_stationary(seed):
    noise, steps = draw_noise((2, 2000), seed)
    for values, is_stationary in (noise, True), (noise + 0.1 * steps.cumsum(), False):
        scorer = fit_excursion_scorer(values, values, HOURS, np.ones(2000, dtype=bool))
        assert scorer.baseline.is_stationary == is_stationary
