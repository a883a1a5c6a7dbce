"""The classical detectors that a search compares its winner with."""

import functools
from collections.abc import Callable

import numpy as np

from aqml._utils.arrays import Floats, Integers, compute_squared_distances
from aqml_server.tasks.base import BaselineCandidate
from aqml_server.tasks.detection.accumulator import WindowedScorer
from aqml_server.tasks.detection.preprocessing import fit_column_scaling
from aqml_server.tasks.detection.problem import DetectionProblem
from aqml_server.training.anomaly_scorer import create_isolation_forest

_WINDOW, _MAX_ROWS = 10, 2048

type ScoreFunction = Callable[[Floats], Floats]


def list_detector_baselines(problem: DetectionProblem) -> list[BaselineCandidate[WindowedScorer]]:
    detectors: dict[str, Callable[[Floats], ScoreFunction]] = {
        "5 nearest neighbours": _fit_nearest_neighbours,
        "Isolation Forest": functools.partial(_fit_forest, problem.options.seed),
    }
    return [
        BaselineCandidate(name, functools.partial(_fit_baseline, problem, fit_detector))
        for name, fit_detector in detectors.items()
    ]


def _fit_baseline(
    problem: DetectionProblem, fit_detector: Callable[[Floats], ScoreFunction], rows: Integers, max_rows: int
) -> WindowedScorer:
    window = min(_WINDOW, len(problem.values) // 20) if problem.options.time_ordered else 1
    values = problem.signal.get_smoothed(window)[problem.select_normal_rows(rows[:max_rows])[:_MAX_ROWS]]
    preprocessor = fit_column_scaling(problem, problem.signal, values, "range")
    compute_scores = fit_detector(preprocessor(values))
    return WindowedScorer(window, lambda other_values: compute_scores(preprocessor(other_values)))


def _fit_forest(seed: int, points: Floats) -> ScoreFunction:
    forest = create_isolation_forest(seed).fit(points)
    return lambda other_points: -forest.score_samples(other_points)


def _fit_nearest_neighbours(points: Floats) -> ScoreFunction:
    def compute_scores(others: Floats) -> Floats:
        return np.sqrt(np.partition(compute_squared_distances(others, points), 5)[:, :5]).mean(axis=1)

    return compute_scores
