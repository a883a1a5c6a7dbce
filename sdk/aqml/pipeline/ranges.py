"""The range of each column in training, and how rows outside it are moved to its boundary."""

import msgspec
import numpy as np

from aqml._utils.arrays import Floats, Integers


class ColumnRanges(msgspec.Struct, frozen=True, eq=False):
    """Each array has one value per column of the schema. The limits of a text column are infinite."""

    low: Floats
    high: Floats
    means: Floats
    # Nearly collinear columns share an index. Clipping only one of them would give a row unlike any in training.
    group_indices: Integers

    def clip(self, values: Floats) -> tuple[Integers, Floats]:
        """Return the indices of the rows outside the range, and those rows clipped.

        The columns of a group move towards their means by one factor, until all are within the limits.
        """
        rows = np.flatnonzero(((values < self.low) | (values > self.high)).any(axis=1))
        outside = values[rows]
        if not len(rows):
            return rows, outside
        row_indices, columns = np.nonzero((outside < self.low) | (outside > self.high))
        deviations = outside - self.means
        limits = outside[row_indices, columns].clip(self.low[columns], self.high[columns])
        group_factors = np.ones(outside.shape)
        np.minimum.at(
            group_factors,
            (row_indices, self.group_indices[columns]),
            (limits - self.means[columns]) / deviations[row_indices, columns],
        )
        factors = group_factors[:, self.group_indices]
        return rows, np.where(factors < 1, self.means + factors * deviations, outside)

    def count_distant_values(self, values: Floats) -> Integers:
        """For each column, the values that are outside its range by more than the range's width."""
        widths = self.high - self.low
        return ((values < self.low - widths) | (values > self.high + widths)).sum(axis=0)
