"""Computes the scores of a stored model or detector from a device's measurements."""

from aqml._utils.arrays import Floats
from aqml.circuit import Executor
from aqml.formats.model import DetectorRecord, Record
from aqml.metrics.names import is_probability_metric
from aqml.pipeline.measurement import (
    Measure,
    is_second_round_worthwhile,
    measure_anomaly_scores,
    measure_class_scores,
    measure_once,
)


def uses_two_rounds(record: Record, row_count: int) -> bool:
    """A regression has no decision boundary, and a score of a series depends on the neighbouring rows."""
    has_boundary = record.task == "classification" or (
        record.task == "anomaly" and not record.summary.options.time_ordered
    )
    return has_boundary and is_second_round_worthwhile(record.summary.cost, row_count)


def compute_device_scores(
    record: Record, values: Floats, measure: Measure, shots: int | None = None
) -> Floats:
    """Return `record.pipeline.compute_scores` of `values`. With `shots`, one round gives every row that many.

    The calls of `measure` are a deterministic function of the arguments and of its earlier results.
    """
    cost = record.summary.cost

    def compute_scores(executor: Executor) -> Floats:
        return record.pipeline.compute_scores(values.copy(), executor)  # a detector modifies its argument

    if shots is not None or not uses_two_rounds(record, len(values)):
        return measure_once(compute_scores, measure, shots or cost.shots)
    if isinstance(record, DetectorRecord):
        threshold = record.thresholds.compute_threshold(record.contamination)
        return measure_anomaly_scores(compute_scores, measure, cost, threshold)
    scores_probabilities = is_probability_metric(record.summary.options.metric)
    return measure_class_scores(compute_scores, measure, cost, record.calibration, scores_probabilities)
