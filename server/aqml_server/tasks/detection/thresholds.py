"""Chooses the score above which a row raises an alarm, from rows that the detector did not train on."""

import numpy as np

from aqml._utils.arrays import Floats, Integers
from aqml.metrics.detection import Tolerance, evaluate_alarms
from aqml_server.tasks.detection.problem import DetectionProblem

_FALSE_ALARM_RATE = 0.01
# Scores this many robust standard deviations above the median, in logarithms, are taken for anomalies.
_OUTLIER_STDS = 5.0
# So are those beyond this lower limit, if they are more than the tail of normal rows explains.
_CLUSTER_STDS, _MIN_CLUSTER_FRACTION = 4.0, 0.025
_NORMAL_QUANTILES = 0.6745, 1.175  # at 75% and 88%
_TAIL_QUANTILE = 0.75
_CANDIDATE_THRESHOLDS = 200
# Where anomalies are common and hard to see, F1 alone would be highest with a standing alarm.
_MAX_FALSE_ALARM_RATE = 0.1


def choose_threshold(problem: DetectionProblem, rows: Integers, scores: Floats) -> float:
    if problem.is_anomalous[rows].sum() >= 3:
        return _maximise_f1(problem, np.sort(rows), scores[np.argsort(rows)])
    normal = scores[~problem.is_anomalous[rows]]
    if problem.options.contamination != 0:
        logarithms = np.log(normal + 1e-12)
        # The higher quantile follows a long tail of normal rows, which would otherwise be cut off as anomalies.
        middle, *upper = np.quantile(logarithms, [0.5, 0.75, 0.88])
        std = max(*((np.array(upper) - middle) / _NORMAL_QUANTILES), 0.05)
        deviations = (logarithms - middle) / std
        has_cluster = np.mean(deviations > _CLUSTER_STDS) >= _MIN_CLUSTER_FRACTION
        normal = normal[deviations <= (_CLUSTER_STDS if has_cluster else _OUTLIER_STDS)]
    # With this method, a new row exceeds the quantile at the stated rate also if the sample is small.
    tail = np.quantile(normal, 1 - _FALSE_ALARM_RATE, method="weibull")
    # Too few scores to hold that quantile are extended by an exponential tail.
    start = np.quantile(normal, _TAIL_QUANTILE)
    extension = max(0.0, -np.log(_FALSE_ALARM_RATE * (len(normal) + 1)))
    return float(tail + extension * (normal[normal >= start].mean() - start) + 1e-9)


def round_scores(scores: Floats) -> Floats:
    """Round up by at most 0.05%. An exact score in a model file would prove that its row was in the training set."""
    mantissas, exponents = np.frexp(scores)
    return np.ldexp(np.ceil(mantissas * 4096) / 4096, exponents)


def _maximise_f1(problem: DetectionProblem, rows: Integers, scores: Floats) -> float:
    options, y_true = problem.options, problem.is_anomalous[rows]
    # The rows may be a sample, so a tolerance in rows is measured along their numbers, as if those were times.
    positions = problem.values[rows, -1] if options.tolerance_days else rows.astype(float)
    tolerance = Tolerance(days=options.tolerance_days or options.tolerance_rows or 0)
    ordered = np.unique(scores)
    middles = (ordered + np.append(0, ordered[:-1])) / 2
    target_scores = np.quantile(scores[y_true], np.linspace(0, 1, _CANDIDATE_THRESHOLDS), method="lower")
    thresholds = middles[np.unique(np.searchsorted(ordered, target_scores))]
    evaluations = {
        float(threshold): evaluate_alarms(y_true, scores > threshold, scores, tolerance, positions)
        for threshold in thresholds
    }
    feasible = [
        threshold
        for threshold, evaluation in evaluations.items()
        if evaluation.false_alarm_rate <= _MAX_FALSE_ALARM_RATE
    ]
    return (
        max(feasible, key=lambda threshold: evaluations[threshold].f1)
        if feasible
        else float(np.quantile(scores[~y_true], 1 - _FALSE_ALARM_RATE))
    )
