"""Evaluates alarms against anomaly labels."""

import dataclasses
import datetime
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from aqml._utils.arrays import Floats, Mask
from aqml.errors import OptionError

# Times are days in floating point, so equal durations can differ by this much.
_ROUNDING_DAYS = 1e-10


@dataclass(frozen=True)
class Evaluation:
    """A metric whose denominator is 0, such as precision with no alarm, is 0. ROC-AUC is then None."""

    precision: float
    recall: float
    f1: float
    false_alarm_rate: float
    roc_auc: float | None

    def as_dict(self) -> dict[str, float | None]:
        return dataclasses.asdict(self)


@dataclass(frozen=True)
class Tolerance:
    rows: int = 0
    days: float = 0.0

    @classmethod
    def parse(cls, value: Any) -> Tolerance:
        """A number is rows. A timedelta, or text such as "10min", is time."""
        value = int(value) if isinstance(value, str) and value.strip().isdecimal() else value
        try:
            if isinstance(value, str | datetime.timedelta | np.timedelta64):
                if (days := pd.Timedelta(value) / pd.Timedelta(days=1)) >= 0:
                    return cls(days=days)
            elif isinstance(value, numbers.Real) and 0 <= (rows := int(float(value))) == value:
                return cls(rows=rows)
        except ValueError, OverflowError:
            pass
        raise OptionError(
            f"tolerance={value!r} is not valid. Give a number of rows, or a time such as '10min'."
        )

    def mark_near(self, mask: Mask, times: Floats | None) -> Mask:
        """Return which rows, in time order, are within the tolerance of a true element of `mask`."""
        if not (self.rows or self.days):
            return mask
        positions = times if self.days and times is not None else np.arange(len(mask))
        max_distance, marked_positions = (
            self.days + _ROUNDING_DAYS if self.days else self.rows,
            positions[mask],
        )
        return np.searchsorted(marked_positions, positions + max_distance, side="right") > np.searchsorted(
            marked_positions, positions - max_distance
        )


def compute_roc_auc(y_true: NDArray[Any], scores: Floats) -> float:
    """Return NaN unless `y_true` has both classes."""
    normal_scores, anomaly_scores = np.sort(scores[y_true == 0]), scores[y_true != 0]
    if not (len(normal_scores) and len(anomaly_scores)):
        return np.nan
    rank_sums = np.searchsorted(normal_scores, anomaly_scores) + np.searchsorted(
        normal_scores, anomaly_scores, side="right"
    )
    return float(rank_sums.mean() / 2 / len(normal_scores))


def evaluate_alarms(
    y_true: Mask, alarms: Mask, scores: Floats, tolerance: Tolerance, times: Floats | None
) -> Evaluation:
    """An alarm within `tolerance` of an anomaly is a true positive, and that anomaly counts as detected."""
    is_near_anomaly = tolerance.mark_near(y_true, times)
    precision, recall = (
        _compute_fraction(is_near_anomaly[alarms]),
        _compute_fraction(tolerance.mark_near(alarms, times)[y_true]),
    )
    f1 = 2 * precision * recall / (precision + recall or 1)
    roc_auc = compute_roc_auc(y_true, scores)
    return Evaluation(
        precision,
        recall,
        f1,
        _compute_fraction(alarms[~is_near_anomaly]),
        None if np.isnan(roc_auc) else roc_auc,
    )


def _compute_fraction(flags: Mask) -> float:
    return float(flags.mean()) if len(flags) else 0.0
