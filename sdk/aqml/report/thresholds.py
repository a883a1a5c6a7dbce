"""Describes a binary classifier's decision threshold."""

import math

from aqml.formats.model import ModelRecord, Record


def get_decision_threshold(record: Record) -> float | None:
    if isinstance(record, ModelRecord) and record.labels is not None and len(record.labels) == 2:
        return record.calibration.threshold
    return None


def format_threshold_change(record: Record) -> str | None:
    """Return a warning if the threshold was set after the model was tested."""
    threshold, tested_threshold = get_decision_threshold(record), record.summary.evidence.tested_threshold
    if threshold is None or math.isclose(threshold, tested_threshold):
        return None
    return (
        f"decision_threshold is now {threshold:.3g}, but the test scores are for {tested_threshold:.3g}. "
        "Use score on new rows, or refit."
    )


def format_threshold_lines(record: Record) -> list[str]:
    """Return the lines of a printed summary. The usual threshold of 0.5 has none."""
    if change := format_threshold_change(record):
        return [change]
    threshold = get_decision_threshold(record)
    return [] if threshold in (None, 0.5) else [f"decision threshold: {threshold:.3g}"]
