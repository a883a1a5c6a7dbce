"""A table's rows after the filters that precede a detector's autoencoder."""

from dataclasses import dataclass

import numpy as np

from aqml._utils.arrays import Floats, Integers


@dataclass(frozen=True)
class PreparedRows:
    signal: Floats  # the input of the autoencoder; for a series, in time order
    # The indices of the values outside the range limits.
    outside_rows: Integers
    outside_columns: Integers
    excursions: Floats | None = None  # rows × columns
    order: Integers | None = None  # the index in the input of each row

    def include_excursions(self, scores: Floats) -> Floats:
        return scores if self.excursions is None else np.maximum(scores, self.excursions.max(axis=1))

    def take(self, input_rows: Integers) -> PreparedRows:
        """Return the rows that have the distinct indices `input_rows` in the input, in that order."""
        rows = input_rows if self.order is None else np.argsort(self.order)[input_rows]
        new_indices = np.full(len(self.signal), -1)
        new_indices[rows] = np.arange(len(rows))
        is_taken = new_indices[self.outside_rows] >= 0
        return PreparedRows(
            self.signal[rows],
            new_indices[self.outside_rows[is_taken]],
            self.outside_columns[is_taken],
            None if self.excursions is None else self.excursions[rows],
        )

    def restore_order(self, values: Floats) -> Floats:
        return values if self.order is None else values[np.argsort(self.order)]
