"""What the name of a metric says about it."""

_PROBABILITY_METRIC_WORDS = ("auc", "log_loss", "brier", "average_precision")


def is_probability_metric(name: str | None) -> bool:
    """Return whether the metric scores a classifier's probabilities, and not only its labels."""
    return any(word in str(name) for word in _PROBABILITY_METRIC_WORDS)
