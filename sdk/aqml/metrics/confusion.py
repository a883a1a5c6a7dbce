"""scikit-learn's metrics of the confusion matrix, in NumPy.

Tuning a threshold calls the metric about 20 times, and scikit-learn validates its input for 2 ms in each call.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aqml._utils.arrays import Floats, Integers
from aqml.pipeline.calibration import ClassPredictions

# Each class's score is its true positives over this function of those, its true rows and its predicted rows.
_DENOMINATORS: dict[str, Callable[[Floats, Floats, Floats], Floats]] = {
    "f1": lambda _, true, predicted: (true + predicted) / 2,
    "jaccard": lambda correct, true, predicted: true + predicted - correct,
    "precision": lambda _, __, predicted: predicted,
    "recall": lambda _, true, __: true,
}


def get_positive_index(labels: NDArray[Any]) -> int:
    """scikit-learn's positive class is the label 1. Where there is no such label, it is the second class here."""
    return 0 if len(labels) == 2 and labels.tolist()[0] == 1 else 1


def find_confusion_metric(name: str, labels: NDArray[Any]) -> Callable[..., float] | None:
    if name == "matthews_corrcoef":
        return functools.partial(_compute_matthews_correlation, len(labels))
    kind, separator, average = name.partition("_")
    if kind in _DENOMINATORS and (average in ("macro", "weighted") if separator else len(labels) == 2):
        return functools.partial(_compute_ratio, kind, average, len(labels), get_positive_index(labels))
    return None


def _count_rows(
    class_count: int, y_true: Integers, y_pred: ClassPredictions, sample_weight: Floats | None
) -> tuple[Floats, Floats, Floats]:
    """Return each class's correct, true and predicted rows."""
    weights = np.ones(len(y_true)) if sample_weight is None else sample_weight
    return (
        np.bincount(y_true, weights * (y_true == y_pred.class_indices), class_count).astype(float),
        np.bincount(y_true, weights, class_count).astype(float),
        np.bincount(y_pred.class_indices, weights, class_count).astype(float),
    )


def _compute_ratio(
    kind: str,
    average: str,
    class_count: int,
    positive_index: int,
    y_true: Integers,
    y_pred: ClassPredictions,
    sample_weight: Floats | None = None,
) -> float:
    correct, true, predicted = _count_rows(class_count, y_true, y_pred, sample_weight)
    denominators = _DENOMINATORS[kind](correct, true, predicted)
    scores = np.divide(correct, denominators, out=np.zeros(class_count), where=denominators > 0)
    if not average:
        return float(scores[positive_index])
    return float(np.average(scores, weights=true if average == "weighted" else true + predicted > 0))


def _compute_matthews_correlation(
    class_count: int, y_true: Integers, y_pred: ClassPredictions, sample_weight: Floats | None = None
) -> float:
    correct, true, predicted = _count_rows(class_count, y_true, y_pred, sample_weight)
    true_variance, predicted_variance = (counts.sum() ** 2 - counts @ counts for counts in (true, predicted))
    if min(true_variance, predicted_variance) <= 0:
        return 0.0
    return float(
        (correct.sum() * true.sum() - true @ predicted) / np.sqrt(true_variance * predicted_variance)
    )
