"""What a regressor predicts outside its training range, and how uncertain that is.

A circuit's rotations are periodic and a kernel decays to the mean, so neither can continue a trend.
"""

from collections.abc import Callable

import msgspec
import numpy as np

from aqml._utils.arrays import Floats, Integers
from aqml.pipeline.ranges import ColumnRanges
from aqml.tables.schema import OTHER_CATEGORY

# The standard deviation of an extrapolated slope, as a fraction of its size.
_SLOPE_UNCERTAINTY = 0.25


class Extrapolation(msgspec.Struct, frozen=True, eq=False):
    lower_slopes: Floats  # of the target, for each column below its range
    upper_slopes: Floats
    target_std: float
    # None if a training target was negative, 0 if one was zero, and otherwise a value below all of them.
    target_floor: float | None
    imputations: Floats  # equally likely values × columns, which stand for an unknown one

    def adjust_predictions(self, predictions: Floats, values: Floats, ranges: ColumnRanges) -> Floats:
        """Add the trend to `predictions` for clipped rows, in place, and keep the target's sign.

        The trend is linear for one range width and logarithmic after that, as it is ever less likely to hold.
        """
        rows, excess = _compute_excess(values, ranges)
        if len(rows):
            distances = np.abs(excess) / (ranges.high - ranges.low)
            damping = (1 + np.log(distances.clip(1))) / distances.clip(1)
            predictions[rows] += (self._select_slopes(excess) * excess * damping).sum(axis=1)
        if (floor := self.target_floor) is None:
            return predictions
        if floor == 0:
            return predictions.clip(0)
        # Continuous in value and slope at the floor, increasing, and always positive.
        return np.where(predictions < floor, floor / (2 - predictions.clip(max=floor) / floor), predictions)

    def compute_variances(
        self, values: Floats, ranges: ColumnRanges, predict: Callable[[Floats], Floats]
    ) -> Floats:
        """The variance that distance from the training range and unknown values add to each prediction."""
        variances = np.zeros(len(values))
        rows, excess = _compute_excess(values, ranges)
        slopes = np.abs(self._select_slopes(excess)) + self.target_std / (ranges.high - ranges.low)
        variances[rows] = np.square(_SLOPE_UNCERTAINTY * slopes * excess).sum(axis=1)
        is_unknown = np.isnan(values) | ((values == OTHER_CATEGORY) & np.isinf(ranges.low))
        for column in np.flatnonzero(is_unknown.any(axis=0)):
            completed, predictions = values[is_unknown[:, column]], []
            for imputation in self.imputations[:, column]:
                completed[:, column] = imputation
                predictions.append(predict(completed))
            variances[is_unknown[:, column]] += np.var(predictions, axis=0)
        return variances

    def _select_slopes(self, excess: Floats) -> Floats:
        return np.where(excess < 0, self.lower_slopes, self.upper_slopes)


def _compute_excess(values: Floats, ranges: ColumnRanges) -> tuple[Integers, Floats]:
    rows, clipped = ranges.clip(values)
    return rows, np.nan_to_num(values[rows] - clipped)
