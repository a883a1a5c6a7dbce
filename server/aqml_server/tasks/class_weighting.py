"""How classes are weighted in training and in the metric: by the user, or by their sizes."""

import numpy as np

from aqml._utils.arrays import Floats, Integers
from aqml.formats.upload import Upload
from aqml.metrics.registry import WEIGHTED_ACCURACY

# Past this ratio between the largest and the smallest class, plain accuracy hides the smallest.
_MAX_IMBALANCE_FOR_ACCURACY = 5
_MIN_IMBALANCE_FOR_WEIGHTS = 1.5
# A class below both limits is too small to be learnt, unless it is one of the two largest.
_MIN_CLASS_ROWS, _MIN_CLASS_FRACTION = 10, 0.03


class ClassWeighting:
    def __init__(self, upload: Upload, metric_name: str | None) -> None:
        dataset = upload.dataset
        self._class_indices = np.asarray(dataset.target).astype(np.int64)
        self._sample_weight, self._class_weight = dataset.sample_weight, dataset.class_weight
        trainable = slice(dataset.trainable_row_count)
        sizes = np.bincount(self._class_indices[trainable])
        totals = np.bincount(self._class_indices[trainable], self.get_row_weights(trainable)).astype(float)
        self._balancing_weights = _compute_balancing_weights(sizes, totals)
        imbalance = self._balancing_weights.max()
        # Whether a candidate may balance the classes in training.
        self.may_balance = self._class_weight is None and bool(
            imbalance > _MIN_IMBALANCE_FOR_WEIGHTS or "balance_classes" in (upload.design or {})
        )
        # Balanced accuracy would cancel weights that express the costs of the classes.
        expresses_costs = (totals / sizes).max() > _MIN_IMBALANCE_FOR_WEIGHTS * (totals / sizes).min()
        self.default_metric: tuple[str, str | None] = "accuracy", None  # with the reason
        if upload.arguments.class_weight == "balanced":
            self.default_metric = "balanced_accuracy", "class_weight is 'balanced'"
        elif self._class_weight is not None:
            self.default_metric = WEIGHTED_ACCURACY, "class_weight gives the cost of an error in each class"
        elif imbalance > _MAX_IMBALANCE_FOR_ACCURACY and not expresses_costs:
            self.default_metric = "balanced_accuracy", "Some classes are rare"
        # What the decision weights and the proper score are derived from.
        self.metric_weights = self._balancing_weights
        if self._class_weight is not None and (metric_name or self.default_metric[0]) == WEIGHTED_ACCURACY:
            self.metric_weights = self._class_weight

    def get_row_weights(self, rows: Integers | slice, class_weights: Floats | None = None) -> Floats:
        """Return sample_weight times `class_weights`, with a mean of 1."""
        class_indices = self._class_indices[rows]
        weights = np.ones(len(class_indices)) if class_weights is None else class_weights[class_indices]
        if self._sample_weight is not None:
            weights = weights * self._sample_weight[rows]
        return weights / weights.mean()

    def get_training_weights(self, rows: Integers, balances_classes: bool = False) -> Floats:
        """The user's class_weight takes precedence over `balances_classes`."""
        if self._class_weight is not None:
            return self.get_row_weights(rows, self._class_weight)
        return self.get_row_weights(rows, self._balancing_weights if balances_classes else None)


def _compute_balancing_weights(sizes: Integers, totals: Floats) -> Floats:
    """Inversely proportional to the classes' total weights, and 1 for the largest.

    A class with too few rows to be learnt gets weight 1: predicting it more often would only cost accuracy.
    """
    min_size = min(_MIN_CLASS_ROWS, _MIN_CLASS_FRACTION * sizes.sum(), np.sort(sizes)[-2])
    return np.where(sizes >= max(2, min_size), totals.max() / totals, 1.0)
