"""Combines the autoencoder's scores of a series with its excursion scores, and sets their threshold."""

import numpy as np

from aqml._utils.arrays import Floats, Integers
from aqml.pipeline.detection.sensors import SeriesModel
from aqml_server.tasks.detection.problem import DetectionProblem
from aqml_server.tasks.detection.signal import Signal
from aqml_server.tasks.detection.thresholds import choose_threshold
from aqml_server.training.sensors import SeriesFit
from aqml_server.training.series_statistics import compute_correlation_rows, compute_smooth_quantile

_ALARM_RATE = 0.01
# A failure's mask may also cover extremes of normal rows, so the other rows understate the tail.
_ALARM_RATE_AFTER_FAILURE = 0.007
# The two scores are scaled to be equal at this quantile, so each raises about half of the false alarms.
_MATCHED_QUANTILE = 0.995
# Few independent samples understate a tail. So it is raised by this number, divided by their count, times its
# distance from the median.
_CORE_MARGIN_SAMPLES, _MAX_CORE_MARGIN = 40, 0.7
_THRESHOLD_MARGIN_RUNS = 0.7
# Above this many rows, the margins may only remove a decreasing fraction of the alarms.
_RELIABLE_ROWS = 900


def calibrate_series(
    problem: DetectionProblem,
    signal: Signal,
    held_out_rows: Integers,
    held_out_scores: Floats,
    training_rows: Integers,
    training_scores: Floats,
) -> tuple[SeriesModel, float, Floats]:
    """Return the series model, the threshold and the combined scores of `training_rows`.

    The score arguments are the autoencoder's. `training_rows` is a sample of the whole recording.
    """
    assert signal.series is not None
    assert signal.excursions is not None
    # A held-out score replaces the row's training score, unless it is lower.
    row_scores = np.full(len(signal.excursions), -np.inf)
    row_scores[held_out_rows] = held_out_scores
    rows = np.sort(problem.select_normal_rows(training_rows))
    row_scores[training_rows] = np.maximum(row_scores[training_rows], training_scores)
    rows = rows[~signal.series.is_failure[rows]]
    gain = compute_gain(row_scores[rows], signal.excursions[rows])
    excursions = gain * signal.excursions
    if problem.is_anomalous[held_out_rows].sum() >= 3:
        threshold = choose_threshold(
            problem, held_out_rows, np.maximum(held_out_scores, excursions[held_out_rows])
        )
    else:
        threshold = _choose_unlabelled_threshold(np.maximum(row_scores, excursions)[rows], signal.series)
    model = signal.series.model.__replace__(gain=gain)
    return model, threshold, np.maximum(training_scores, excursions[training_rows])


def compute_gain(core_scores: Floats, excursions: Floats) -> float:
    """Return the factor that puts `excursions` on the scale of `core_scores`. Both are of normal rows."""
    core_tail, excursion_tail = (
        compute_smooth_quantile(scores, _MATCHED_QUANTILE) for scores in (core_scores, excursions)
    )
    core_tail += (core_tail - float(np.median(core_scores))) * min(
        _CORE_MARGIN_SAMPLES * compute_correlation_rows(core_scores) / len(core_scores), _MAX_CORE_MARGIN
    )
    # Below 1, the division would cancel the margins of the excursion limits.
    return (core_tail or 1.0) / max(excursion_tail, 1.0)


def _choose_unlabelled_threshold(normal_scores: Floats, series: SeriesFit) -> float:
    rate = _ALARM_RATE_AFTER_FAILURE if series.is_failure.any() else _ALARM_RATE
    median, tail = np.quantile(normal_scores, [0.5, 1 - rate])
    run_count = 1 + np.sum(np.diff(np.flatnonzero(normal_scores >= tail)) > 4)
    margin = _THRESHOLD_MARGIN_RUNS / run_count
    threshold = series.error_ratio * tail + margin * (tail - median)
    if len(normal_scores) > _RELIABLE_ROWS:
        min_rate = rate * (1 - (_RELIABLE_ROWS / len(normal_scores)) ** 2)
        threshold = min(threshold, np.quantile(normal_scores, 1 - min_rate))
    return float(threshold + 1e-9)
