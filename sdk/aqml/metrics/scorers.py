"""scikit-learn's scorers as metrics."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import metrics

from aqml.errors import OptionError
from aqml.metrics.confusion import get_positive_index
from aqml.metrics.passthrough import create_passthrough_estimator
from aqml.options import TaskType
from aqml.pipeline.calibration import ClassPredictions

_REGRESSION_WORDS = ("error", "deviance", "variance", "r2")
_BINARY_SCORERS = ("f1", "precision", "recall", "jaccard", "average_precision")
# These raise on a sample that lacks a class, unless `labels` is passed.
_METRICS_WITH_LABELS = {
    "neg_log_loss": (metrics.log_loss, -1),
    "neg_brier_score": (metrics.brier_score_loss, -1),
    "d2_log_loss_score": (metrics.d2_log_loss_score, 1),
}


def wrap_scorer(name: str, task: TaskType, labels: NDArray[Any] | None) -> Callable[..., float]:
    if any(word in name for word in _REGRESSION_WORDS) != (task == "regression"):
        raise OptionError(f"The metric {name!r} is not for {task}.")
    scorer = metrics.get_scorer(name)
    estimator = create_passthrough_estimator(None if labels is None else np.arange(len(labels)))
    if labels is None:
        return lambda y_true, y_pred, **weights: float(scorer(estimator, y_pred, y_true, **weights))
    swaps_classes = name in _BINARY_SCORERS and get_positive_index(labels) == 0

    def score_classes(y_true: NDArray[Any], y_pred: ClassPredictions, **weights: Any) -> float:
        if name in _METRICS_WITH_LABELS:
            function, sign = _METRICS_WITH_LABELS[name]
            return sign * float(function(y_true, y_pred.probabilities, labels=estimator.classes_, **weights))
        if swaps_classes:
            y_true, y_pred = (
                1 - y_true,
                ClassPredictions(y_pred.probabilities[:, ::-1], 1 - y_pred.class_indices),
            )
        return float(scorer(estimator, y_pred, y_true, **weights))

    return score_classes
