"""The score above which a row raises an alarm."""

import msgspec
import numpy as np

from aqml._utils.arrays import Floats


class Thresholds(msgspec.Struct, frozen=True, eq=False):
    default: float  # from held-out rows
    training_scores: Floats  # sorted

    def compute_threshold(self, contamination: float | None) -> float:
        if contamination == 0:
            return max(self.default, float(self.training_scores[-1]))
        return float(np.quantile(self.training_scores, 1 - contamination)) if contamination else self.default
