"""The rule by which a weak trial stops before its last fold."""

from collections.abc import Sequence

import numpy as np

_MIN_COMPLETED_TRIALS = 5


class MedianPruner:
    def __init__(self, min_score: float | None) -> None:
        self._min_score = min_score
        self._intermediate_scores: list[Sequence[float]] = []
        self._standard_errors: list[float] = []

    def add_trial(self, intermediate_scores: Sequence[float], standard_error: float) -> None:
        self._intermediate_scores.append(intermediate_scores)
        self._standard_errors.append(standard_error)

    def compute_thresholds(self) -> tuple[float, ...]:
        """Return the pruning threshold for each fold except the last, or () until 5 trials have completed.

        It is the median intermediate score of completed trials, minus two standard errors.
        """
        if len(self._standard_errors) < _MIN_COMPLETED_TRIALS:
            return ()
        medians = np.median(np.nan_to_num(self._intermediate_scores, nan=-np.inf), axis=0)
        if self._min_score is not None:
            medians = np.minimum(medians, self._min_score)
        errors = np.median(self._standard_errors) * np.sqrt(len(medians) / np.arange(1, len(medians)) - 1)
        return tuple((medians[:-1] - 2 * errors).tolist())
