"""Two-round measurement, against exact simulation and against the shots that it really requests."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import datasets

from aqml.circuit import NumpySimulator, ShotExecutor
from aqml.formats.device_scores import compute_device_scores
from aqml.pipeline import predictor
from aqml.pipeline.measurement import compute_shot_variances, run_experiment
from tests import support

X, Y = datasets.make_moons(4300, noise=0.25, random_state=0)
X_TRAIN, Y_TRAIN, X_FRESH, Y_FRESH = X[:300], Y[:300], X[300:], Y[300:]


class SamplingDevice:
    """Draws bit strings, and records each round as (experiments, shots, values)."""

    def __init__(self, seed=0):
        self.rounds, self._rng = [], np.random.default_rng(seed)

    def __call__(self, experiments, shots):
        executor = ShotExecutor(NumpySimulator(), shots, self._rng)
        values = [run_experiment(experiment, executor) for experiment in experiments]
        self.rounds.append((experiments, shots, values))
        return values

    def list_rounds(self):
        return [(sum(len(e.inputs) for e in experiments), shots) for experiments, shots, _ in self.rounds]


def replace_cost(record, **changes):
    summary = record.summary
    return record.__replace__(summary=summary.__replace__(cost=summary.cost.__replace__(**changes)))


@pytest.fixture(scope="module")
def classifier():
    return support.run_search(X_TRAIN, Y_TRAIN, families="projected_kernel", n_trials=1)


def test_two_rounds_keep_the_accuracy_for_a_quarter_of_the_shots(classifier, monkeypatch):
    monkeypatch.setattr(predictor, "_BYTES_AT_ONCE", 20_000)  # so that the rows span several experiments
    device, record = SamplingDevice(), classifier.record
    labels = record.calibration.predict(compute_device_scores(record, X_FRESH, device)).class_indices
    (first_rows, first_shots), (second_rows, second_shots) = device.list_rounds()
    assert len(device.rounds[0][0]) > 1
    assert first_rows == len(X_FRESH) > second_rows
    assert first_rows * first_shots + second_rows * second_shots < 256 * len(X_FRESH)
    assert np.mean(labels == Y_FRESH) > classifier.score(X_FRESH, Y_FRESH) - 0.01
    inputs = np.vstack([experiment.inputs for experiment in device.rounds[1][0]])
    is_repeated = np.isin(classifier.encode(X_FRESH)[:, 0], inputs[:, 0])
    distances = np.abs(classifier.predict_proba(X_FRESH)[:, 1] - 0.5)
    assert distances[is_repeated].mean() < distances[~is_repeated].mean() - 0.1


def test_a_probability_metric_gives_more_precise_probabilities(classifier):
    record, errors = classifier.record, {}
    for metric in ("accuracy", "neg_log_loss"):
        options = record.summary.options.__replace__(metric=metric)
        changed = record.__replace__(summary=record.summary.__replace__(options=options))
        scores = compute_device_scores(changed, X_FRESH, SamplingDevice())
        errors[metric] = np.std(
            record.calibration.compute_probabilities(scores) - classifier.predict_proba(X_FRESH)
        )
    assert errors["neg_log_loss"] < min(0.05, errors["accuracy"])


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(1, 1500), st.integers(16, 4096), st.sampled_from([1, 4, 35]))
def test_two_rounds_never_cost_more_than_one(classifier, row_count, shots, tiles):
    record, device = replace_cost(classifier.record, shots=shots, tiles=tiles), SamplingDevice()
    compute_device_scores(record, X_FRESH[:row_count], device)
    cost, rounds = record.summary.cost, device.list_rounds()
    seconds = sum(cost.__replace__(shots=count).estimate_row_seconds(rows) for rows, count in rounds)
    assert seconds <= cost.estimate_row_seconds(row_count) + 1e-9
    assert len({count for _, count in rounds}) == len(rounds)  # or the cache would repeat the first round


@pytest.mark.parametrize(("row_count", "shots", "expected_shots"), [(4000, 100, 100), (10, None, 1024)])
def test_given_shots_or_few_rows_take_one_round(classifier, row_count, shots, expected_shots):
    compute_device_scores(classifier.record, X_FRESH[:row_count], device := SamplingDevice(), shots)
    assert device.list_rounds() == [(row_count, expected_shots)]


def test_shot_variances_match_sampled_bit_strings(classifier):
    compute_device_scores(
        classifier.record, np.repeat(X_FRESH[:1], 4000, axis=0), device := SamplingDevice(), 200
    )
    [([experiment], _, [values])] = device.rounds
    expected = compute_shot_variances(experiment, values.mean(axis=0), 200)
    np.testing.assert_allclose(values.var(axis=0), expected, rtol=0.1)


def test_a_detector_measures_only_rows_near_its_threshold_again():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1800, 2)) @ rng.normal(size=(2, 5)) + rng.normal(0, 0.3, (1800, 5))
    rows[-50:] += rng.normal(0, 3, (50, 5))
    detector, fresh_rows = support.run_detector_search(rows[:300], n_trials=1), rows[300:]
    record, device = replace_cost(detector.record, tiles=1), SamplingDevice()
    alarms = compute_device_scores(record, fresh_rows, device) > detector.threshold
    (first_rows, first_shots), (second_rows, second_shots) = device.list_rounds()
    assert (first_rows, first_shots + second_shots) == (len(fresh_rows), detector.cost.shots)
    assert second_rows < first_rows
    expected_alarms = detector.predict(fresh_rows, shots=detector.cost.shots, seed=1)
    assert np.mean(alarms != expected_alarms) < 0.02
    assert alarms[-50:].mean() > 0.8
