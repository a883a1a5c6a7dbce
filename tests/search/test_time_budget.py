"""Deadlines and row limits of `TimeBudget`, on a fake clock."""

import copy
import math
from types import SimpleNamespace

import pytest

from aqml_server.families.supervised import wide_kernel
from aqml_server.search import time_budget
from aqml_server.search.history import CompletedTrial
from aqml_server.search.time_budget import TimeBudget
from tests import support

START_TIME = 1000.0
ROW_COUNT = 5000


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    fake_clock = SimpleNamespace(now=START_TIME)
    monkeypatch.setattr(time_budget, "time", SimpleNamespace(time=lambda: fake_clock.now))
    return fake_clock


def create_budget(time_limit=100, worker_count=2):
    adapter = support.create_adapter(*support.make_regression_data(ROW_COUNT), time_limit=time_limit)
    return TimeBudget(adapter, SimpleNamespace(n_workers=worker_count), START_TIME)


def create_trial(seconds_per_fit, row_count=None, two_qubit_gates=0):
    params = SimpleNamespace(row_count=row_count, family=wide_kernel.FAMILY)
    cost_estimate = SimpleNamespace(cost=SimpleNamespace(two_qubit_gates=two_qubit_gates))
    return CompletedTrial(0, {}, params, None, cost_estimate, None, seconds_per_fit)


def test_time_is_reserved_only_for_ablations_that_need_a_fit():
    budget, unentangled, entangled = create_budget(), create_trial(0.1), create_trial(0.1, two_qubit_gates=3)
    assert budget.predict_ablation_seconds(unentangled, 0) == 0
    assert budget.get_trials_deadline([entangled]) < budget.get_trials_deadline([unentangled])


def test_no_time_limit_gives_infinite_deadlines(clock):
    budget, trial = create_budget(None), create_trial(1e6)
    clock.now += 1e9
    assert not budget.has_deadline
    assert not budget.is_expired()
    assert budget.get_trials_deadline([trial]) == budget.get_rung_deadline([trial], 0) == math.inf
    assert budget.get_candidate_budget(10) == math.inf
    assert budget.get_final_limits(trial, 0).max_rows >= ROW_COUNT


def test_startup_time_counts_towards_the_limit(clock):
    clock.now += 10
    budget = create_budget()
    clock.now += 30
    assert (budget.end, budget.duration, budget.remaining_seconds) == (START_TIME + 100, 90, 60)


@pytest.mark.parametrize(
    ("elapsed_seconds", "expected"), [(100.9, (False, False)), (101, (True, False)), (140, (True, True))]
)
def test_expiry_follows_the_grace_period_and_the_overtime(clock, elapsed_seconds, expected):
    budget = create_budget()
    clock.now += elapsed_seconds
    assert (budget.is_expired(), budget.is_overtime_expired()) == expected
    assert budget.is_phase_over(math.inf) == expected[1]
    assert budget.remaining_seconds == 0


@pytest.mark.parametrize(("time_limit", "expected_seconds"), [(None, 5), (100, 5), (2, 2)])
def test_stop_ends_the_phase_and_never_extends_the_limit(time_limit, expected_seconds):
    budget = create_budget(time_limit)
    assert not budget.is_phase_over(START_TIME + 1)
    budget.stop()
    assert budget.is_phase_over(START_TIME + 1)
    assert budget.remaining_seconds == expected_seconds


def test_candidate_budget_depends_on_trials_per_worker_and_remaining_time(clock):
    budget = create_budget(90)
    assert [budget.get_candidate_budget(count) for count in (2, 3, None)] == pytest.approx([30, 18, 18])
    clock.now += 80
    assert budget.get_candidate_budget(2) == 5


def test_slower_finalists_reserve_more_time_up_to_half_of_the_limit(clock):
    budget = create_budget()
    fast, slow, slowest = (
        budget.get_trials_deadline([create_trial(seconds)]) for seconds in (0.01, 0.1, 100)
    )
    assert budget.get_trials_deadline([]) == budget.end > fast > slow > slowest == START_TIME + 50
    clock.now += 60
    assert budget.get_rung_deadline([create_trial(100)], 0) == START_TIME + 80


def test_final_row_limit_shrinks_with_the_remaining_time_down_to_the_validated_rows(clock):
    budget, row_limits = create_budget(), []
    for elapsed_seconds in (0, 90, 100):
        clock.now = START_TIME + elapsed_seconds
        row_limits.append(budget.get_final_limits(create_trial(1), 0).max_rows)
    assert ROW_COUNT == row_limits[0] > row_limits[1] > row_limits[2] == 800


def test_subsampled_trial_is_not_refitted(clock):
    budget, trial = create_budget(), copy.replace(create_trial(1), subsample_rows=50)
    clock.now += 100
    limits = budget.get_final_limits(trial, 0)
    assert (limits.max_rows, limits.subsample_rows, limits.refit) == (50, 50, False)


def test_fixed_row_count_makes_the_predicted_time_independent_of_the_table():
    budget = create_budget()
    fixed_seconds = budget.predict_final_seconds(create_trial(1, row_count=40), 0)
    # Four fits with a safety factor of 1.3.
    assert fixed_seconds == pytest.approx(4 * 1.3, abs=0.01)
    assert budget.predict_final_seconds(create_trial(1), 0) > 3 * fixed_seconds


def test_fit_time_filter_skips_trials_that_exceed_the_remaining_worker_time():
    trials = [create_trial(seconds) for seconds in (2, 100, 2, 2)]
    assert create_budget().filter_by_fit_time(trials, busy_seconds=90) == [trials[0], trials[2]]
