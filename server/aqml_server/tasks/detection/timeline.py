"""What a detector's report shows: the training rows' scores in order, and the columns behind the highest."""

import numpy as np

from aqml._utils.arrays import Floats, Integers
from aqml.formats.model import ReportData
from aqml.pipeline.detection.predictor import DetectorPredictor
from aqml_server.simulators import create_simulator
from aqml_server.tasks.detection.problem import DetectionProblem
from aqml_server.tasks.detection.signal import Signal
from aqml_server.tasks.detection.thresholds import round_scores
from aqml_server.training.aggregates import split_sorted_rows

_MAX_POINTS = 1200
_TOP_FRACTION = 0.05


def build_timeline(
    problem: DetectionProblem, pipeline: DetectorPredictor, signal: Signal, rows: Integers, scores: Floats
) -> ReportData:
    """`scores` are those of `rows`, before the range penalty."""
    scores = pipeline.apply_range_penalty(
        scores.copy(), *pipeline.envelope.find_outside(signal.deviations[rows])
    )
    top_rows = rows[np.argsort(-scores)[: max(5, int(_TOP_FRACTION * len(rows)))]]
    residuals = pipeline.core.compute_squared_residuals(
        signal.get_smoothed(pipeline.window)[top_rows], create_simulator()
    )
    importance = (residuals / residuals.sum(axis=1, keepdims=True).clip(1e-300)).mean(axis=0)
    times = problem.values[rows, -1] if problem.options.time_ordered else rows + 1
    order = np.argsort(rows)
    runs = [order[run] for run in split_sorted_rows(len(rows), _MAX_POINTS)]
    # The highest score of each run, so that no alarm is hidden.
    table = [(times[run].mean(), scores[run].max(), problem.is_anomalous[rows[run]].any()) for run in runs]
    evidence = ReportData(importance, np.array(table, dtype=float))
    evidence.table[:, 1] = round_scores(evidence.table[:, 1])
    return evidence
