"""The training and test curves that a model file holds. Arrays would each take an entry of the archive."""

import msgspec


class LossCurve(msgspec.Struct, frozen=True):
    """One optimisation of a fit. Each loss is the mean over the steps since the previous point."""

    phase: str
    steps: tuple[int, ...]  # counted from 1
    losses: tuple[float, ...]

    def __post_init__(self) -> None:
        if len(self.steps) != len(self.losses) or not self.steps:
            raise ValueError("a loss curve needs at least one step, and one loss for each")


class ClassCurves(msgspec.Struct, frozen=True):
    """One class against the others, on the test rows. It holds no single row's probability."""

    class_index: int
    roc_auc: float
    average_precision: float
    # Points of the ROC and precision-recall curves, by descending threshold. The last has all rows.
    false_positives: tuple[float, ...]
    true_positives: tuple[float, ...]
    # For each group of rows with similar probabilities: their mean, and the class's frequency.
    mean_probabilities: tuple[float, ...]
    frequencies: tuple[float, ...]
    # With two classes, the false and true positives at the decision threshold that was tested.
    operating_point: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if len(self.false_positives) != len(self.true_positives) or not self.true_positives:
            raise ValueError("false_positives and true_positives need the same length, of at least 1")
        if min(self.false_positives[-1], self.true_positives[-1]) <= 0:
            raise ValueError("a class's curves need both positive and negative rows")
        if len(self.mean_probabilities) != len(self.frequencies):
            raise ValueError("mean_probabilities and frequencies differ in length")
