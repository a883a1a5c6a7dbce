"""Scores a detector by ROC-AUC, against labelled or synthetic anomalies."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from aqml._utils.arrays import Floats, Integers
from aqml.metrics.detection import compute_roc_auc
from aqml.pipeline.calibration import Calibration
from aqml_server.tasks.detection.problem import DetectionProblem
from aqml_server.tasks.detection.series_calibration import compute_gain
from aqml_server.tasks.detection.synthetic_anomalies import generate_synthetic_anomalies
from aqml_server.validation.estimate import Estimate, estimate_by_jackknife


@dataclass(frozen=True)
class WindowedScorer:
    window: int
    compute_scores: Callable[[Floats], Floats]  # of signal rows that are smoothed over `window`


@dataclass(frozen=True)
class ScoredCases:
    """Rows with their labels or, without labels, normal rows and a synthetic anomaly made from each."""

    rows: Integers
    y_true: Integers
    values: Floats


class RocAucAccumulator:
    """Pools the scores of held-out normal rows and of anomalies."""

    def __init__(
        self, problem: DetectionProblem, uses_labels: bool, synthetic_cache: dict[bytes, Floats]
    ) -> None:
        self._problem, self._uses_labels, self._synthetic_cache = problem, uses_labels, synthetic_cache
        self._batches: list[tuple[Integers, Integers, Floats]] = []

    def build_cases(self, rows: Integers, window: int) -> ScoredCases:
        problem = self._problem
        rows = rows if self._uses_labels else problem.select_normal_rows(rows)
        values = problem.signal.get_smoothed(window)[rows]
        if self._uses_labels or not len(rows):
            return ScoredCases(rows, problem.strata[rows], values)
        anomalies = self._get_synthetic_anomalies(rows, window)
        return ScoredCases(np.tile(rows, 2), np.repeat([0, 1], len(rows)), np.vstack([values, anomalies]))

    def add_fold(self, rows: Integers, scorer: WindowedScorer) -> None:
        cases = self.build_cases(rows, scorer.window)
        if len(cases.rows):
            self.add_scores(cases, scorer.compute_scores(cases.values))

    def compute_intermediate_score(self) -> float:
        return compute_roc_auc(*self._concatenate_batches()[1:]) if self._batches else math.nan

    def compute_estimate(self) -> tuple[Estimate, Calibration]:
        rows, y_true, scores = self._concatenate_batches()
        group_ids = self._problem.splitter.get_error_groups(rows)
        return estimate_by_jackknife(
            compute_roc_auc, y_true, scores, group_ids, 1 / (len(rows) + 1)
        ), Calibration()

    def add_scores(self, cases: ScoredCases, scores: Floats) -> None:
        if not np.isfinite(scores).all():
            raise ValueError("its scores are not finite")
        excursions = self._problem.signal.excursions
        # Synthetic anomalies have no excursion scores, so on them only the autoencoder is scored.
        if excursions is not None and self._uses_labels and (is_normal := cases.y_true == 0).any():
            excursions = excursions[cases.rows]
            scores = np.maximum(scores, compute_gain(scores[is_normal], excursions[is_normal]) * excursions)
        self._batches.append((cases.rows, cases.y_true, scores))

    def _concatenate_batches(self) -> tuple[Integers, Integers, Floats]:
        rows, y_true, scores = map(np.concatenate, zip(*self._batches, strict=True))
        return rows, y_true, scores

    def _get_synthetic_anomalies(self, rows: Integers, window: int) -> Floats:
        """Cached for the next candidate, except in a series, where they are cheap and depend on the window."""
        if self._problem.options.time_ordered:
            return generate_synthetic_anomalies(self._problem, rows, window)
        if (key := rows.tobytes()) not in self._synthetic_cache:
            self._synthetic_cache[key] = generate_synthetic_anomalies(self._problem, rows, window)
        return self._synthetic_cache[key]
