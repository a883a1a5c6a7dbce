"""Divides a search's trials among families by their gain per second, in the manner of FLAML (Wang et al. 2021)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

# A family that is behind must gain its gap at this fraction of the rate at which it has gained so far.
_GAIN_RATE_FRACTION = 0.5


@dataclass
class _FamilyRecord:
    seconds_per_trial: float  # the estimate, until there are trials
    trial_count: int = 0
    total_seconds: float = 0.0
    seconds_since_gain: float = 0.0
    first_objective: float | None = None
    best_objective: float = -math.inf


class FamilyAllocator:
    def __init__(self, estimated_seconds: Mapping[str, float], rng: np.random.Generator) -> None:
        self._records = {name: _FamilyRecord(seconds) for name, seconds in estimated_seconds.items()}
        self._objectives: list[float] = []
        self._rng = rng

    def select_family(self) -> str:
        """Draw a family, with a probability inversely proportional to its expected seconds to a new best trial."""
        best = max(record.best_objective for record in self._records.values())
        # A family with few trials has not shown what it can gain, so assume the spread of all good trials.
        typical_gain = best - float(np.median(self._objectives)) if self._objectives else 0.0
        weights = np.array(
            [1 / _predict_seconds(record, best, typical_gain) for record in self._records.values()]
        )
        return list(self._records)[self._rng.choice(len(weights), p=weights / weights.sum())]

    def add_trial(self, family: str, objective: float | None, seconds: float | None) -> None:
        """`objective` is None unless the trial is complete and feasible. Without `seconds`, the estimate counts."""
        record = self._records[family]
        seconds = record.seconds_per_trial if seconds is None else max(seconds, 1e-3)
        record.trial_count += 1
        record.total_seconds += seconds
        record.seconds_since_gain += seconds
        record.seconds_per_trial = record.total_seconds / record.trial_count
        if objective is not None:
            self._objectives.append(objective)
            record.first_objective = objective if record.first_objective is None else record.first_objective
            if objective > record.best_objective:
                record.best_objective, record.seconds_since_gain = objective, 0.0


def _predict_seconds(record: _FamilyRecord, best_objective: float, typical_gain: float) -> float:
    seconds = record.seconds_per_trial + record.seconds_since_gain
    if record.first_objective is None:
        return seconds
    gain = max(record.best_objective - record.first_objective, typical_gain, 1e-9)
    return max(
        seconds,
        (best_objective - record.best_objective) / (_GAIN_RATE_FRACTION * gain) * record.total_seconds,
    )
