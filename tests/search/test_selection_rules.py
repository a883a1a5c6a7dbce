"""Which trial wins, when a search ends, how families share its trials, and what it is compared with."""

import math
import time
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import datasets, metrics
from sklearn.linear_model import LinearRegression

from aqml.pipeline.calibration import Calibration, ClassPredictions
from aqml.pipeline.cost import Cost
from aqml_server.search.history import CompletedTrial
from aqml_server.search.proposers.families import FamilyAllocator
from aqml_server.search.search import Search
from aqml_server.search.selection import Selector, compute_pareto_front
from aqml_server.tasks.results import CostEstimate, TrialResult
from aqml_server.tasks.work import FindBaseline, ValidateCandidate
from aqml_server.validation.cross_validation import ValidationResult
from aqml_server.validation.estimate import Estimate
from tests import support

STANDARD_ERROR = 0.01
# Its mean is 0 and its standard error 1.
UNIT_NOISE = np.tile([-1.0, 1.0], 10) * math.sqrt(19)
SELECTOR = Selector(min_score=None)


def create_estimate(score, standard_error=0.0, proper_score=None):
    return Estimate(score, score + standard_error * UNIT_NOISE, proper_score=proper_score)


def create_cost_estimate(qpu_seconds):
    """A job takes 2 s."""
    return CostEstimate(Cost(0, qpu_seconds // 2, 1, 0, 0), 1)


def create_trial(number, estimate, qpu_seconds=10):
    return CompletedTrial(number, {}, None, estimate, create_cost_estimate(qpu_seconds), Calibration(), 0.1)


@st.composite
def draw_trials(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10_000)))
    replicates = rng.normal(0.8, 0.05, (draw(st.integers(1, 12)), 20))
    return [
        create_trial(number, Estimate(row.mean(), row), 2 * 4 ** int(rng.integers(6)))
        for number, row in enumerate(replicates)
    ]


def estimate_random_predictions(class_sizes, metric):
    y = np.repeat(np.arange(len(class_sizes)), class_sizes)
    rng = np.random.default_rng(0)
    adapter = support.create_adapter(rng.normal(size=(len(y), 2)), y, metric=metric)
    probabilities = rng.dirichlet(np.ones(len(class_sizes)), len(y))
    predictions = ClassPredictions(probabilities, probabilities.argmax(axis=1))
    return adapter.estimate_score(predictions, np.arange(len(y))), y, probabilities


@pytest.mark.parametrize("class_sizes", [(40, 20), (30, 20, 10)])
@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy"])
def test_proper_score_matches_the_scikit_learn_brier_score(class_sizes, metric):
    estimate, y, probabilities = estimate_random_predictions(class_sizes, metric)
    class_weights = np.ones(len(class_sizes)) / (class_sizes if metric == "balanced_accuracy" else 1)
    probabilities = probabilities * class_weights / (probabilities @ class_weights)[:, None]
    expected = metrics.brier_score_loss(y, probabilities, sample_weight=class_weights[y], scale_by_half=False)
    assert estimate.ranking.score == pytest.approx(-expected)


@pytest.mark.parametrize("metric", ["roc_auc", "neg_log_loss"])
def test_probability_metric_is_its_own_ranking(metric):
    estimate = estimate_random_predictions((40, 20), metric)[0]
    assert estimate.ranking is estimate


@pytest.mark.parametrize(("gap_in_standard_errors", "expected_winner"), [(0, 1), (0.9, 1), (1.1, 0)])
def test_brier_score_ranks_trials_within_one_standard_error(gap_in_standard_errors, expected_winner):
    score = 0.9 + gap_in_standard_errors * STANDARD_ERROR
    trials = [
        create_trial(0, create_estimate(score, STANDARD_ERROR, create_estimate(-0.2))),
        create_trial(1, create_estimate(0.9, proper_score=create_estimate(-0.1))),
    ]
    assert SELECTOR.select_winner(trials).number == expected_winner


@pytest.mark.parametrize(
    ("cost_ratio", "gap_in_standard_errors", "expected_winner"),
    [(9, 0.1, 1), (11, 0.1, 0), (11, 1.6, 0), (11, 1.7, 1), (1000, 2.6, 0), (1000, 2.7, 1)],
)
def test_tenfold_cost_wins_only_if_significantly_better(cost_ratio, gap_in_standard_errors, expected_winner):
    score = 0.8 + gap_in_standard_errors * STANDARD_ERROR
    trials = [
        create_trial(0, create_estimate(0.8), 10),
        create_trial(1, create_estimate(score, STANDARD_ERROR), 10 * cost_ratio),
    ]
    assert SELECTOR.select_winner(trials).number == expected_winner


@pytest.mark.parametrize(("brier_gain", "expected_winner"), [(0.01, 0), (0.03, 1)])
def test_tenfold_cost_wins_by_a_significant_brier_gain_at_equal_accuracy(brier_gain, expected_winner):
    proper_scores = create_estimate(-0.2), create_estimate(brier_gain - 0.2, STANDARD_ERROR)
    trials = [
        create_trial(number, create_estimate(0.9, proper_score=proper_scores[number]), qpu_seconds)
        for number, qpu_seconds in enumerate([10, 200])
    ]
    assert SELECTOR.select_winner(trials).number == expected_winner


@pytest.mark.parametrize(
    ("rival_score", "rival_qpu_seconds", "expected_winner"),
    [(0.83, 200, 0), (0.84, 200, 1), (0.79, 10, 1), (0.78, 10, 0)],
)
def test_preferred_trial_loses_to_a_significant_gain_or_a_close_cheaper_trial(
    rival_score, rival_qpu_seconds, expected_winner
):
    trials = [
        create_trial(0, create_estimate(0.8), 200),
        create_trial(1, create_estimate(rival_score, 0.02), rival_qpu_seconds),
    ]
    selector = Selector(None, is_preferred=lambda trial: trial.number == 0)
    assert selector.select_winner(trials).number == expected_winner


@given(draw_trials())
def test_winner_is_order_independent_and_significantly_better_than_far_cheaper_trials(trials):
    winner, best = SELECTOR.select_winner(trials), max(trials, key=lambda trial: trial.estimate.score)
    assert SELECTOR.select_winner(trials[::-1]) is winner
    assert SELECTOR.select_finalists(trials, 3)[0] is winner
    assert winner is best or 10 * winner.qpu_seconds < best.qpu_seconds
    for trial in trials:
        if 10 * trial.qpu_seconds < winner.qpu_seconds:
            assert stats.ttest_rel(best.estimate.replicates, trial.estimate.replicates).statistic > 1.645


@given(draw_trials())
def test_pareto_front_holds_exactly_the_non_dominated_trials(trials):
    def is_dominated(trial):
        return any(
            other.qpu_seconds <= trial.qpu_seconds and other.estimate.score > trial.estimate.score
            for other in trials
        )

    expected = sorted((trial for trial in trials if not is_dominated(trial)), key=lambda t: t.qpu_seconds)
    assert compute_pareto_front(trials) == expected


@pytest.mark.parametrize(
    ("gains", "options", "expected_trial_count"),
    [
        ({}, {}, 7),
        ({4: 0.1}, {}, 11),
        ({4: 0.1, 10: 0.2}, {}, 17),
        ({4: 0.4 * STANDARD_ERROR}, {}, 7),
        ({}, {"n_trials": 10}, 10),
    ],
    ids=["no_gain", "one_gain", "gain_in_last_trial", "insignificant_gain", "explicit_n_trials"],
)
def test_default_search_stops_after_max_stalled_trials(monkeypatch, gains, options, expected_trial_count):
    def return_scripted_result(item, _adapter):
        score = 0.5 + gains.get(item.trial, -0.3 if item.trial else 0.0)
        estimate = create_estimate(score, STANDARD_ERROR * bool(item.trial))
        return TrialResult(ValidationResult((score,) * 5, estimate=estimate), create_cost_estimate(10))

    class TrialsFinishedError(Exception):
        pass

    def record_progress(progress, _finished_trial):
        if progress.phase != "searching":
            raise TrialsFinishedError(progress.trials_done)

    monkeypatch.setattr(ValidateCandidate, "run", return_scripted_result)
    monkeypatch.setattr(FindBaseline, "run", lambda *_arguments: None)
    adapter = support.create_adapter(*support.make_regression_data(2000), **options)
    assert adapter.max_stalled_trials == 6
    with pytest.raises(TrialsFinishedError) as raised:
        Search(adapter, support.InlineRunner(adapter), time.time(), record_progress).run()
    assert raised.value.args == (expected_trial_count,)


def test_search_with_min_score_does_not_stop_early():
    """It minimises the cost, which can fall while the score does not rise."""
    assert support.create_adapter(*support.load_iris(), min_score=0.9).max_stalled_trials is None


def measure_family_shares(estimated_seconds, trials=()):
    allocator = FamilyAllocator(estimated_seconds, np.random.default_rng(0))
    for trial in trials:
        allocator.add_trial(*trial)
    counts = Counter(allocator.select_family() for _ in range(600))
    return [counts[family] / 600 for family in estimated_seconds]


@pytest.mark.parametrize(
    ("trials", "expected_share"),
    [
        ([], 0.8),
        ([("a", 0.5, 9.0), ("b", 0.5, 1.0)], 0.1),
        ([("a", 0.5, None), ("b", 0.5, None)], 0.8),
        ([("a", 0.5, 1.0), ("b", 0.5, 1.0), *[("a", 0.5, 1.0)] * 8], 0.1),
        ([("a", 0.5, 1.0), ("b", 0.5, 1.0), *[("a", None, 1.0)] * 8], 0.1),
    ],
    ids=["estimated_seconds", "measured_seconds", "unmeasured_trials", "stalled_family", "failing_family"],
)
def test_family_share_is_inversely_proportional_to_seconds_per_gain(trials, expected_share):
    assert measure_family_shares({"a": 1.0, "b": 4.0}, trials)[0] == pytest.approx(expected_share, abs=0.05)


def test_family_that_gains_faster_gets_more_trials_at_the_same_objective():
    objectives = {"leader": [0.9] * 5, "fast": [0.3, 0.7], "slow": [0.69, 0.7]}
    trials = [(family, objective, 1.0) for family, values in objectives.items() for objective in values]
    _, fast_share, slow_share = measure_family_shares(dict.fromkeys(objectives, 1.0), trials)
    assert fast_share > 5 * slow_share


@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.none() | st.floats(-1e6, 1), st.none() | st.floats(0, 1e4)))
)
def test_allocator_selects_a_family_after_any_history(trials):
    allocator = FamilyAllocator({"a": 0.1, "b": 1.0, "c": 2.0}, np.random.default_rng(0))
    for trial in trials:
        allocator.add_trial(*trial)
    assert allocator.select_family() in {"a", "b", "c"}


@pytest.mark.slow
def test_short_search_puts_a_usable_cheaper_model_on_the_pareto_front():
    X, y = datasets.make_moons(1200, noise=0.25, random_state=0)
    model = support.run_search(X[:400], y[:400], n_trials=5, cv=2, max_qubits=4)
    cheapest = model.alternative(model.front["trial"][0])
    assert len(model.front) >= 2
    # Each pays 2 s for its job, which is most of a tiled price.
    assert cheapest.cost.qpu_seconds - 2 < (model.front["qpu_seconds"].max() - 2) / 5
    assert cheapest.score(X[400:], y[400:]) > 0.8


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_baseline_finds_a_nonlinear_signal(task):
    X = np.random.default_rng(0).uniform(-1, 1, (250, 3))
    y = X[:, 0] * X[:, 1] if task == "regression" else X[:, 0] * X[:, 1] > 0
    assert LinearRegression().fit(X, y).score(X, y) < 0.05
    baseline = FindBaseline(math.inf).execute(support.create_adapter(X, y, cv=2))
    assert baseline.name != "linear model"
    assert baseline.score > 0.9


@pytest.mark.parametrize(("qpu_seconds", "expected_winner"), [(500, 1), (5000, 0)])
def test_a_better_proper_score_alone_justifies_under_a_hundred_times_the_cost(qpu_seconds, expected_winner):
    cheap = create_trial(0, create_estimate(0.98, proper_score=create_estimate(-0.1)))
    costly = create_trial(1, create_estimate(0.98, proper_score=create_estimate(-0.01, 0.001)), qpu_seconds)
    assert SELECTOR.select_winner([cheap, costly]).number == expected_winner


@pytest.mark.parametrize(
    ("score", "standard_error", "expected_number"),
    [(1.0, 0.0, 1), (0.97, 0.03, 1), (0.97, 0.01, 0), (0.9, 0.1, 0)],
)
def test_structure_preserving_trial_wins_only_a_tie(score, standard_error, expected_number):
    selector = Selector(
        None,
        is_preferred=lambda trial: trial.number == 0,
        preserves_structure=lambda trial: trial.number == 1,
    )
    trials = [
        create_trial(0, create_estimate(1.0)),
        create_trial(1, create_estimate(score, standard_error), 40),
    ]
    assert selector.select_winner(trials).number == expected_number


@pytest.mark.parametrize(("lead", "expected_numbers"), [(0.5, [0, 1]), (1.5, [0, 1, 2])])
def test_a_costly_rival_is_a_finalist_only_with_a_clear_lead(lead, expected_numbers):
    cheap = create_trial(0, create_estimate(0.8))
    best = create_trial(1, create_estimate(0.801 + lead * STANDARD_ERROR, STANDARD_ERROR), 1000)
    rival = create_trial(2, create_estimate(0.8 + lead * STANDARD_ERROR, -STANDARD_ERROR), 1000)
    finalists = SELECTOR.select_finalists([cheap, best, rival], 5)
    assert sorted(trial.number for trial in finalists) == expected_numbers
