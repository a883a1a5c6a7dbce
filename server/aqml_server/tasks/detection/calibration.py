"""Completes a fitted detector with its threshold, its range limits and its report data."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from aqml._utils.arrays import Floats, Integers
from aqml.formats.model import ReportData
from aqml.pipeline.detection.predictor import AnomalyScoringModel, DetectorPredictor, RangeLimits
from aqml.pipeline.detection.thresholds import Thresholds
from aqml_server.simulators import create_simulator
from aqml_server.tasks.detection.fitting import DetectorFitter
from aqml_server.tasks.detection.problem import DetectionProblem
from aqml_server.tasks.detection.series_calibration import calibrate_series
from aqml_server.tasks.detection.thresholds import choose_threshold, round_scores
from aqml_server.tasks.detection.timeline import build_timeline
from aqml_server.training.series import fit_range_limits
from aqml_server.validation.splits import Fold, shuffle_stratified

CALIBRATION_FOLDS = 4
_MAX_RARE_CATEGORY_RATE = 0.002

type RowScores = tuple[Integers, Floats]


@dataclass(frozen=True)
class CalibratedDetector:
    predictor: DetectorPredictor
    thresholds: Thresholds
    report_data: ReportData


def create_calibration_folds(problem: DetectionProblem, rows: Integers) -> list[Fold]:
    """`rows` are in ascending order. A series is divided into consecutive blocks."""
    blocks = np.arange(len(rows)) * CALIBRATION_FOLDS // len(rows)
    if not problem.options.time_ordered:
        # Unlike the search's folds, these separate copies of a row, as new rows repeat training rows too.
        rows = shuffle_stratified(rows, problem.strata, np.random.default_rng(problem.options.seed))
    return [Fold(rows[blocks != block], rows[blocks == block]) for block in range(CALIBRATION_FOLDS)]


def concatenate_scores(parts: Sequence[RowScores]) -> RowScores:
    rows, scores = zip(*parts, strict=True)
    return np.concatenate(rows), np.concatenate(scores)


def calibrate_detector(
    fitter: DetectorFitter, model: AnomalyScoringModel, held_out: Sequence[RowScores], training: RowScores
) -> CalibratedDetector:
    """`training` has the scores of `model`. Each item of `held_out` estimates its scores of new rows.

    A table gets the highest threshold of those estimates. In a series, a later estimate of a row takes precedence.
    """
    problem, signal, (rows, scores) = fitter.problem, fitter.signal, training
    if problem.options.time_ordered:
        series, threshold, scores = calibrate_series(
            problem, signal, *concatenate_scores(held_out), *training
        )
    else:
        # Where rows repeat, the last fit can score them above any fold.
        estimates = held_out if problem.is_anomalous.any() else [*held_out, training]
        series, threshold = None, max(choose_threshold(problem, *estimate) for estimate in estimates)
    window = fitter.params.preprocessing.window
    predictor = DetectorPredictor(model, _fit_limits(fitter), 0.0, signal.drift, window, series)
    stored_scores = np.sort(scores)
    if problem.options.contamination == 0:  # `rows` may be a sample, and their scores may be a device's
        all_scores = predictor.compute_scores(problem.values, create_simulator())
        stored_scores[-1] = max(stored_scores[-1], all_scores[~problem.is_anomalous].max())
    stored_scores = round_scores(stored_scores)
    predictor = replace(predictor, floor=1.01 * max(threshold, float(stored_scores[-1])))
    report_data = build_timeline(problem, predictor, signal, rows, scores)
    return CalibratedDetector(predictor, Thresholds(threshold, stored_scores), report_data)


def _fit_limits(fitter: DetectorFitter) -> RangeLimits:
    problem = fitter.problem
    values = fitter.signal.deviations[problem.select_normal_rows(np.arange(len(problem.values)))]
    limits = fit_range_limits(values, problem.numeric_columns)
    # Only a category that is too rare to be stored puts a training row outside the limits. Many text columns would
    # add up to many false alarms, so those with the most such rows get no limit.
    is_outside = values < limits.low
    order = np.argsort(is_outside.sum(axis=0), kind="stable")
    rates = np.logical_or.accumulate(is_outside[:, order], axis=1).mean(axis=0)
    low = limits.low.copy()
    low[order[rates > _MAX_RARE_CATEGORY_RATE * (problem.options.contamination != 0)]] = -np.inf
    return replace(limits, low=low)
