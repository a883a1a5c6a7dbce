"""Converts a predictor's scores to predictions, and to the columns of an output table."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from aqml._utils.arrays import Floats
from aqml.formats.model import DetectorRecord, Record


def decode_predictions(record: Record, scores: Floats) -> NDArray[Any]:
    """Return labels as they were given, values in the target's units, cluster numbers, or 1 for an anomaly."""
    if isinstance(record, DetectorRecord):
        return (scores > record.thresholds.compute_threshold(record.contamination)).astype(np.int64)
    if record.task == "regression":
        return scores[:, 0]
    if record.labels is None:
        return scores.argmax(axis=1)
    return record.labels.to_array()[record.calibration.predict(scores).class_indices]


def build_output_columns(record: Record, scores: Floats, include_probabilities: bool) -> dict[str, Any]:
    columns = {"prediction": decode_predictions(record, scores)}
    if isinstance(record, DetectorRecord):
        return columns | {"score": scores}
    if include_probabilities and record.labels is not None:
        pairs = zip(record.labels.to_array(), record.calibration.compute_probabilities(scores).T, strict=True)
        columns |= {f"probability_{label}": column for label, column in pairs}
    return columns
