"""Converts a classifier's scores to probabilities and, as a separate step, probabilities to classes."""

from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from aqml._utils.arrays import Floats, Integers, compute_softmax
from aqml.pipeline.readouts import expand_class_scores

_MIN_WEIGHT = 1e-300  # keeps the margins finite at a threshold of 0 or 1


@dataclass(frozen=True)
class ClassPredictions:
    probabilities: Floats  # rows × classes
    class_indices: Integers

    def __getitem__(self, rows: Any) -> ClassPredictions:
        return ClassPredictions(self.probabilities[rows], self.class_indices[rows])


class Calibration(msgspec.Struct, frozen=True):
    """Each tuple has one value per class, or is empty for no effect."""

    inverse_temperature: float = 1.0
    biases: tuple[float, ...] = ()
    # The predicted class maximises probability × weight.
    decision_weights: tuple[float, ...] = ()

    @property
    def threshold(self) -> float:
        """With two classes, the probability above which the second is predicted."""
        first_weight, second_weight = self.decision_weights or (1.0, 1.0)
        return first_weight / (first_weight + second_weight)

    def with_threshold(self, threshold: float) -> Calibration:
        return self.__replace__(decision_weights=(threshold, 1 - threshold))

    def compute_probabilities(self, scores: Floats) -> Floats:
        return compute_softmax(self._compute_logits(scores))

    def compute_margins(self, scores: Floats) -> Floats:
        """Return logits whose argmax is the predicted class. Two classes share a column, positive for the second."""
        weights = np.array(self.decision_weights or 1.0).clip(_MIN_WEIGHT)
        logits = self._compute_logits(scores) + np.log(weights)
        return np.diff(logits) if logits.shape[1] == 2 else logits

    def select_classes(self, probabilities: Floats) -> Integers:
        return (probabilities * np.array(self.decision_weights or 1.0)).argmax(axis=1)

    def predict(self, scores: Floats) -> ClassPredictions:
        probabilities = self.compute_probabilities(scores)
        return ClassPredictions(probabilities, self.select_classes(probabilities))

    def _compute_logits(self, scores: Floats) -> Floats:
        return expand_class_scores(scores) * self.inverse_temperature + np.array(self.biases or 0.0)
