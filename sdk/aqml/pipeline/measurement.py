"""Measures rows on a device in two rounds: a few shots for every row, and more where the answer is uncertain.

A row's uncertainty is estimated by a parametric bootstrap, which adds shot noise to its first values again.
"""

from collections.abc import Callable, Sequence

import numpy as np
from msgspec.structs import replace

from aqml._utils.arrays import Floats, Integers
from aqml.circuit import Executor
from aqml.circuit.experiments import Experiment, record_experiments, replay_experiments
from aqml.options import DEFAULT_SHOTS
from aqml.pipeline.calibration import Calibration
from aqml.pipeline.cost import SECONDS_PER_JOB, Cost

# One call is one round. It takes the experiments and the shots, and returns the values of each experiment.
type Measure = Callable[[Sequence[Experiment], int], Sequence[Floats]]
# Row i of its experiments, taken together, gives row i of its result.
type ScoreRows = Callable[[Executor], Floats]

_MIN_FIRST_SHOTS = 16
_FIRST_ROUND_DIVISOR = 8
_MAX_CLASSIFIER_FIRST_SHOTS = 64  # half of it for a row of several circuits
_BOOTSTRAP_PAIRS = 6
_CURVATURE_GAIN = 0.75
# The expected loss of accuracy from shot noise. Below it, shots are added while each gains enough.
_MAX_LOSS = 0.007
_MIN_GAIN_PER_SHOT = 0.01 / 300  # for one more shot of one circuit on every row
# Noise costs about 1.5 times as much accuracy as it adds squared error to probabilities. They get half its limit.
_LOSS_PER_SQUARED_ERROR = 3.0
_SHOT_RATIOS = (3, 4, 6, 8, 12, 16, 24, 32, 64)  # of both rounds to the first
_DETECTOR_STANDARD_ERRORS = 4.0
_MIN_FREQUENT_COPIES = 5


def run_experiment(experiment: Experiment, executor: Executor) -> Floats:
    circuit, inputs, weights = experiment.circuit, experiment.inputs, experiment.weights
    if experiment.stored is None:
        return executor.expectations(circuit, experiment.observables, inputs, weights)
    return executor.overlaps(circuit, inputs, experiment.stored, weights)


def compute_shot_variances(experiment: Experiment, values: Floats, shots: int) -> Floats:
    """Return the variance of each mean of `shots` outcomes. It is positive even if all outcomes were equal."""
    if experiment.stored is None:
        return ((1 - np.square(values)).clip(0) + 2 / shots) / shots
    return ((values * (1 - values)).clip(0) + 0.5 / shots) / shots


def draw_shot_noise(experiment: Experiment, values: Floats, shots: int, rng: np.random.Generator) -> Floats:
    return np.sqrt(compute_shot_variances(experiment, values, shots)) * rng.standard_normal(values.shape)


def measure_once(compute: ScoreRows, measure: Measure, shots: int) -> Floats:
    experiments = record_experiments(compute)
    return replay_experiments(compute, zip(experiments, measure(experiments, shots), strict=True))


def is_second_round_worthwhile(cost: Cost, row_count: int) -> bool:
    """Return whether the shots that two rounds can save are worth twice the overhead of another job."""
    saved_fraction = 1 - _get_first_shots(cost) / cost.shots
    return saved_fraction * row_count * cost.qpu_seconds_per_prediction > 2 * SECONDS_PER_JOB


def measure_class_scores(
    compute: ScoreRows, measure: Measure, cost: Cost, calibration: Calibration, scores_probabilities: bool
) -> Floats:
    """Return a classifier's scores, for at most the QPU time of one round at `cost.shots`.

    The second round goes to the rows whose class is uncertain or, with `scores_probabilities`, whose probability is.
    """
    max_first_shots = _MAX_CLASSIFIER_FIRST_SHOTS // min(2, cost.circuits_per_prediction)
    first = _FirstRound(compute, measure, min(_get_first_shots(cost), max_first_shots))
    logits = _compute_logits(calibration, first.scores)
    top_classes = np.argsort(logits, axis=1)[:, -2:]

    def compute_margins(scores: Floats) -> Floats:
        return np.diff(np.take_along_axis(_compute_logits(calibration, scores), top_classes, axis=1))[:, 0]

    margins = compute_margins(first.scores)
    biases, errors = first.estimate_errors(compute_margins)
    variances = np.square(errors)
    # A row's own few draws give a noisy estimate, so it is averaged with that of all rows. Around noisy values a
    # curved readout is flatter than around the true ones, so the bootstrap understates its errors.
    curvature = np.sqrt(np.square(biases).sum() / (variances.sum() + 1e-300))
    stds = np.sqrt((variances + variances.mean()) / 2) * (1 + _CURVATURE_GAIN * curvature)
    # Under decision weights, an error on a row of a rare class counts more.
    row_weights = calibration.compute_probabilities(first.scores) * (calibration.decision_weights or 1.0)
    fractions = row_weights.sum(axis=1) / row_weights.sum()
    losses = fractions * _compute_expected_losses(margins, stds, scores_probabilities)
    return first.add_shots(*_plan_second_round(losses, stds, first.shots, cost))


def measure_anomaly_scores(compute: ScoreRows, measure: Measure, cost: Cost, threshold: float) -> Floats:
    """Return a detector's scores. Rows near `threshold` get `cost.shots` in all, at which it was calibrated."""
    first = _FirstRound(compute, measure, _get_first_shots(cost))
    biases, stds = first.estimate_errors(lambda scores: scores)
    # Shot noise raises a distance, and the threshold allows only for the noise of `cost.shots`.
    scores = (first.scores - biases * (1 - first.shots / cost.shots)).clip(min(0.0, first.scores.min()))
    # Copies of a row share one measurement, so its error would shift the rank of them all.
    _, indices, copy_counts = np.unique(first.scores, return_inverse=True, return_counts=True)
    is_frequent = copy_counts[indices] >= _MIN_FREQUENT_COPIES
    rows = np.flatnonzero(is_frequent | (np.abs(scores - threshold) <= _DETECTOR_STANDARD_ERRORS * stds))
    scores[rows] = first.add_shots(rows, cost.shots - first.shots)[rows]
    return scores


def _get_first_shots(cost: Cost) -> int:
    """It is under half of `cost.shots`, or all. The cache would answer a round of equal shots with the same values."""
    shots = max(_MIN_FIRST_SHOTS, cost.shots // _FIRST_ROUND_DIVISOR)
    return shots if 2 * shots < cost.shots else cost.shots


class _FirstRound:
    def __init__(self, compute: ScoreRows, measure: Measure, shots: int) -> None:
        self._compute, self._measure, self.shots = compute, measure, shots
        self._experiments = record_experiments(compute)
        self._values = measure(self._experiments, shots)
        self.scores = self._compute_scores(self._values)

    def estimate_errors(self, compute_statistic: Callable[[Floats], Floats]) -> tuple[Floats, Floats]:
        """Return the bias and the root-mean-square error of each row's statistic of the scores."""
        rng, statistics = np.random.default_rng(0), compute_statistic(self.scores)
        changes = []
        for _ in range(_BOOTSTRAP_PAIRS):
            pairs = [
                (values, draw_shot_noise(experiment, values, self.shots, rng))
                for experiment, values in zip(self._experiments, self._values, strict=True)
            ]
            for sign in (1, -1):  # antithetic draws cancel in the bias, except for the curvature
                scores = self._compute_scores([values + sign * noise for values, noise in pairs])
                changes.append(compute_statistic(scores) - statistics)
        return np.mean(changes, axis=0), np.sqrt(np.mean(np.square(changes), axis=0))

    def add_shots(self, rows: Integers, shots: int) -> Floats:
        """Measure `rows` again, and return the scores of all rows from the shots of both rounds."""
        if not len(rows):
            return self.scores
        is_selected = np.isin(np.arange(len(self.scores)), rows)
        masks = np.split(is_selected, np.cumsum([len(values) for values in self._values])[:-1])
        subsets = {
            index: replace(experiment, inputs=experiment.inputs[mask])
            for index, (experiment, mask) in enumerate(zip(self._experiments, masks, strict=True))
            if mask.any()
        }
        combined, weight = [values.copy() for values in self._values], shots / (shots + self.shots)
        for index, values in zip(subsets, self._measure(list(subsets.values()), shots), strict=True):
            combined[index][masks[index]] += weight * (values - combined[index][masks[index]])
        return self._compute_scores(combined)

    def _compute_scores(self, values: Sequence[Floats]) -> Floats:
        return replay_experiments(self._compute, zip(self._experiments, values, strict=True))


def _compute_logits(calibration: Calibration, scores: Floats) -> Floats:
    margins = calibration.compute_margins(scores)
    return np.hstack([np.zeros_like(margins), margins]) if margins.shape[1] == 1 else margins


def _compute_expected_losses(margins: Floats, stds: Floats, scores_probabilities: bool) -> Floats:
    """Return each row's loss from deciding on its positive log-odds `margins`, which have normal errors."""
    nodes = np.linspace(-4, 4, 33)
    weights, losses = np.exp(-np.square(nodes) / 2), np.zeros(len(margins))
    for node, weight in zip(nodes, weights / weights.sum(), strict=True):
        leads = np.tanh((margins + node * stds) / 2)  # of the predicted class's probability over the other's
        if scores_probabilities:
            losses += weight * _LOSS_PER_SQUARED_ERROR * np.square((leads - np.tanh(margins / 2)) / 2)
        else:
            losses -= weight * leads.clip(max=0)
    return losses


def _plan_second_round(losses: Floats, stds: Floats, first_shots: int, cost: Cost) -> tuple[Integers, int]:
    """Return the rows and shots that are worth their price, and keep the sum of `losses` within its limit."""
    order = np.argsort(-losses, kind="stable")
    plans: list[tuple[float, float, int, int]] = []
    # The second job's overhead and check circuits, as shots of one row.
    overhead_shots = 1.5 * SECONDS_PER_JOB * cost.shots / cost.qpu_seconds_per_prediction
    max_total_shots = max(0.0, len(order) * (cost.shots - first_shots) - overhead_shots)
    for ratio in _SHOT_RATIOS:
        if plans and ratio * first_shots > max(DEFAULT_SHOTS, cost.shots):
            break
        shots = (ratio - 1) * first_shots
        rows = order[: int(max_total_shots / shots)]
        # A loss grows with the variance of a margin while that is small, and then with its standard deviation.
        remaining_fractions = (3 + stds[rows]) / (3 + stds[rows] / np.sqrt(ratio)) / ratio
        totals = losses.sum() - np.append(0, np.cumsum(losses[rows] * (1 - remaining_fractions)))
        mean_shots = np.arange(len(totals)) * shots * cost.circuits_per_prediction / len(order)
        excesses, objectives = (totals - _MAX_LOSS).clip(0), totals + _MIN_GAIN_PER_SHOT * mean_shots
        row_count = int(np.lexsort([objectives, excesses])[0])
        plans.append((excesses[row_count], objectives[row_count], row_count, shots))
    *_, row_count, shots = min(plans)
    return order[:row_count], shots
