"""Summarises a classifier's test probabilities as ROC, precision-recall and calibration curves."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aqml._utils.arrays import Floats, Integers
from aqml.formats.curves import ClassCurves
from aqml.pipeline.calibration import ClassPredictions

# The limit on points is shared by the classes, which bounds the size of a model file.
_MAX_POINTS, _MAX_POINTS_PER_CLASS, _MIN_POINTS_PER_CLASS = 600, 150, 12
# Of a calibration curve. A group's mean must not reveal a row's probability.
_MAX_GROUPS, _MIN_GROUP_ROWS = 10, 6


def compute_class_curves(
    y_true: Integers, y_pred: ClassPredictions, row_weights: Floats
) -> tuple[ClassCurves, ...]:
    """Return the curves of the second of two classes, or of each class. A class with no rows has none."""
    rows = row_weights > 0
    y_true, y_pred, row_weights = y_true[rows], y_pred[rows], row_weights[rows]
    class_count, present = y_pred.probabilities.shape[1], np.unique(y_true).tolist()
    max_points = int(np.clip(_MAX_POINTS // class_count, _MIN_POINTS_PER_CLASS, _MAX_POINTS_PER_CLASS))
    if len(present) < 2:
        return ()
    if class_count > 2:
        return tuple(
            _compute_curves(index, y_true == index, y_pred.probabilities[:, index], row_weights, max_points)
            for index in present
        )
    curves = _compute_curves(1, y_true == 1, y_pred.probabilities[:, 1], row_weights, max_points)
    false_positives, true_positives = _round_values(np.bincount(y_true, row_weights * y_pred.class_indices))
    return (curves.__replace__(operating_point=(false_positives, true_positives)),)


def _compute_curves(
    class_index: int, is_positive: NDArray[np.bool_], probabilities: Floats, weights: Floats, max_points: int
) -> ClassCurves:
    order = np.argsort(-probabilities, kind="stable")
    is_positive, probabilities, weights = is_positive[order], probabilities[order], weights[order]
    ends = np.append(np.flatnonzero(np.diff(probabilities)), len(order) - 1)  # of each run of equal values
    true_positives = np.cumsum(weights * is_positive)[ends]
    false_positives = np.cumsum(weights * (1 - is_positive))[ends]
    recalls, false_positive_rates = true_positives / true_positives[-1], false_positives / false_positives[-1]
    roc_auc = np.trapezoid(np.append(0, recalls), np.append(0, false_positive_rates))
    average_precision = np.diff(recalls, prepend=0) @ (true_positives / (true_positives + false_positives))
    points = np.arange(len(ends))
    if len(points) > max_points:  # equally spaced along the ROC curve
        path_lengths = recalls + false_positive_rates
        points = np.unique(np.searchsorted(path_lengths, np.linspace(0, path_lengths[-1], max_points)))
    groups = _split_calibration_groups(probabilities)

    def compute_group_means(values: NDArray[Any]) -> tuple[float, ...]:
        return _round_values(np.average(values[rows], weights=weights[rows]) for rows in groups)

    return ClassCurves(
        class_index,
        float(roc_auc),
        float(average_precision),
        _round_values(false_positives[points]),
        _round_values(true_positives[points]),
        compute_group_means(probabilities),
        compute_group_means(is_positive),
    )


def _split_calibration_groups(descending: Floats) -> list[Integers]:
    """Return runs of at least `_MIN_GROUP_ROWS` rows, in ascending order of probability.

    They are equally spaced in rank plus probability. By rank alone, a rare class would have most of them near 0.
    """
    row_count = len(descending)
    if row_count < _MIN_GROUP_ROWS:
        return []
    positions = np.linspace(0, 1, row_count) + (descending[0] - descending) / (np.ptp(descending) or 1.0)
    starts = [0]
    for start in np.searchsorted(positions, np.linspace(0, positions[-1], _MAX_GROUPS + 1)[1:-1]).tolist():
        if starts[-1] + _MIN_GROUP_ROWS <= start <= row_count - _MIN_GROUP_ROWS:
            starts.append(start)
    return np.split(np.arange(row_count), starts[1:])[::-1]


def _round_values(values: Iterable[float]) -> tuple[float, ...]:
    return tuple(float(f"{value:.6g}") for value in values)
