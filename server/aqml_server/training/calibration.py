"""Fits a classifier's calibration to out-of-fold scores."""

import numpy as np

from aqml._utils.arrays import Floats, Integers, compute_softmax
from aqml.metrics.registry import WEIGHTED_ACCURACY, Metric
from aqml.pipeline.calibration import Calibration, ClassPredictions
from aqml.pipeline.readouts import expand_class_scores
from aqml_server.training.thresholds import penalises_both_errors, tune_threshold

_MIN_INVERSE_TEMPERATURE = 1e-3
_MAX_NEWTON_STEPS = 40
# Biases are used only if each raises the log-likelihood by this much. Otherwise they add noise to the labels.
_MIN_GAIN_PER_BIAS = 2.0
# Decision weights are the class sizes to the power of minus one of these. Ties go to the first.
_WEIGHT_EXPONENTS = (0.0, 0.25, 0.5, 0.75, 1.0)
_OPTIMAL_WEIGHT_EXPONENTS = {"accuracy": 0.0, "balanced_accuracy": 1.0, WEIGHTED_ACCURACY: 1.0}


def fit_calibration(
    scores: Floats,
    y_true: Integers,
    class_weights: Floats,
    metric: Metric,
    metric_name: str,
    threshold: float | None = None,
    sample_weight: Floats | None = None,
) -> Calibration:
    """Probabilities follow the prevalence in `y_true`. The decision weights give `threshold`, or suit the metric."""
    calibration = fit_probabilities(expand_class_scores(scores), y_true, sample_weight)
    if threshold is not None:
        return calibration.with_threshold(threshold)

    def apply_exponent(exponent: float) -> Calibration:
        weights = (class_weights**exponent).tolist() if exponent else ()
        return calibration.__replace__(decision_weights=tuple(weights))

    if (exponent := _OPTIMAL_WEIGHT_EXPONENTS.get(metric_name)) is not None:
        return apply_exponent(exponent)
    probabilities = calibration.compute_probabilities(scores)

    def compute_metric(class_indices: Integers) -> float:
        return metric(y_true, ClassPredictions(probabilities, class_indices))

    if len(class_weights) == 2 and penalises_both_errors(y_true, compute_metric):
        return calibration.with_threshold(tune_threshold(probabilities[:, 1], compute_metric))
    if np.ptp(class_weights) == 0:
        return calibration
    options = map(apply_exponent, _WEIGHT_EXPONENTS)
    return max(options, key=lambda option: compute_metric(option.select_classes(probabilities)))


def fit_probabilities(scores: Floats, y_true: Integers, sample_weight: Floats | None = None) -> Calibration:
    """Maximum likelihood for the inverse temperature and, if they are significant, one bias per class."""
    row_count, class_count = scores.shape
    # Platt's smoothed targets keep the optimum finite for separable classes.
    smoothing = 1 / (row_count + 2)
    targets = np.eye(class_count)[y_true] * (1 - smoothing) + smoothing / class_count
    if (
        sample_weight is not None
    ):  # they sum to the effective row count, on which the biases' significance rests
        weights = sample_weight / sample_weight.mean()
        targets *= (weights / np.square(weights).mean())[:, None]
    scores = scores - scores.mean(axis=1, keepdims=True)
    scale = float(scores.std()) or 1.0
    start = np.append(1.0, np.zeros(class_count))
    parameters, loss = _minimise_log_loss(scores / scale, targets, start, free_count=1)
    with_biases, biased_loss = _minimise_log_loss(scores / scale, targets, parameters, 1 + class_count)
    if loss - biased_loss > _MIN_GAIN_PER_BIAS * (class_count - 1):
        return Calibration(float(with_biases[0]) / scale, tuple(with_biases[1:].tolist()))
    return Calibration(float(parameters[0]) / scale)


def _minimise_log_loss(
    scores: Floats, targets: Floats, start: Floats, free_count: int
) -> tuple[Floats, float]:
    """Newton's method on the first `free_count` of the parameters: the inverse temperature, then the biases."""

    def compute_loss(parameters: Floats) -> tuple[Floats, float]:
        probabilities = compute_softmax(scores * parameters[0] + parameters[1:])
        return probabilities, -float((targets * np.log(probabilities + 1e-300)).sum())

    parameters, row_weights = start, targets.sum(axis=1, keepdims=True)
    probabilities, loss = compute_loss(parameters)
    for _ in range(_MAX_NEWTON_STEPS):
        expected = row_weights * probabilities
        errors = expected - targets
        gradient = np.append((errors * scores).sum(), errors.sum(axis=0))
        weighted = expected * (scores - (probabilities * scores).sum(axis=1, keepdims=True))
        hessian = np.empty((len(gradient), len(gradient)))
        hessian[0] = hessian[:, 0] = np.append((weighted * scores).sum(), weighted.sum(axis=0))
        hessian[1:, 1:] = np.diag(expected.sum(axis=0)) - expected.T @ probabilities
        # At its lower bound the inverse temperature is fixed, so that the order of the scores is kept.
        free = slice(int(parameters[0] <= _MIN_INVERSE_TEMPERATURE and gradient[0] > 0), free_count)
        step = np.zeros(len(gradient))
        step[free] = np.linalg.solve((hessian + 1e-6 * np.eye(len(step)))[free, free], -gradient[free])
        if -gradient @ step < 1e-3:
            break
        for size in 0.5 ** np.arange(30):
            candidate = parameters + size * step
            candidate[0] = max(candidate[0], _MIN_INVERSE_TEMPERATURE)
            candidate_probabilities, candidate_loss = compute_loss(candidate)
            if candidate_loss < loss:
                parameters, probabilities, loss = candidate, candidate_probabilities, candidate_loss
                break
        else:
            break
    return parameters, loss
