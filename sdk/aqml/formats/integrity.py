"""Checks that the members of a decoded model record are consistent with each other."""

import numpy as np

from aqml.circuit import NumpySimulator
from aqml.formats.model import DetectorRecord, ModelRecord, Record


@np.errstate(all="ignore")
def validate_record(record: Record) -> None:
    """Predict two rows. An inconsistent record raises ValueError, or the error of the operation that fails."""
    column_count, report_data = len(record.schema.columns), record.summary.evidence
    labels = None if isinstance(record, DetectorRecord) else record.labels
    table_widths = (2, 3) if record.task == "regression" else (3,)
    shapes = [(len(labels),) * 2] if labels else [(len(report_data.table), width) for width in table_widths]
    if report_data.table.shape not in shapes or len(report_data.importance) > column_count:
        raise ValueError("the evidence does not match the task")
    if any(not 0 <= curves.class_index < len(labels or ()) for curves in report_data.class_curves):
        raise ValueError("the curves do not match the classes")
    if isinstance(record, DetectorRecord):
        record.thresholds.compute_threshold(0.1)
    scores = record.pipeline.compute_scores(np.zeros((2, column_count)), NumpySimulator())
    if not np.isfinite(scores).all():
        raise ValueError("it predicts values that are not finite")
    if isinstance(record, ModelRecord) and labels is not None:
        probabilities = record.calibration.predict(scores).probabilities
        if probabilities.shape[1] != len(labels) or not np.isfinite(probabilities).all():
            raise ValueError("the readout does not match the classes")
        if len(labels) == 2 and not 0 <= record.calibration.threshold <= 1:
            raise ValueError("the decision threshold is not a probability")
