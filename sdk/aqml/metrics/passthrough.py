"""A scorer requires an estimator. These take finished predictions as their X, and return them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from aqml._utils.arrays import Floats
from aqml.pipeline.calibration import ClassPredictions


class _PassthroughClassifier(ClassifierMixin, BaseEstimator):
    classes_: NDArray[Any]

    def predict(self, predictions: ClassPredictions) -> NDArray[Any]:
        return self.classes_[predictions.class_indices]

    def predict_proba(self, predictions: ClassPredictions) -> Floats:
        return predictions.probabilities

    def decision_function(self, predictions: ClassPredictions) -> Floats:
        logits = np.log(predictions.probabilities.clip(1e-300))
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits


class _PassthroughRegressor(RegressorMixin, BaseEstimator):
    def predict(self, values: Floats) -> Floats:
        return values


def create_passthrough_estimator(classes: NDArray[Any] | None) -> Any:
    if classes is None:
        return _PassthroughRegressor()
    estimator = _PassthroughClassifier()
    estimator.classes_ = classes
    return estimator
