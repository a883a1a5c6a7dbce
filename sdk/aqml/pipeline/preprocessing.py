"""The fitted recipe that turns a table's values into a circuit's features."""

from functools import cached_property

import msgspec
import numpy as np

from aqml._utils.arrays import Floats, Integers
from aqml.pipeline.ranges import ColumnRanges

# The roles of an expansion's outputs. Their numbers are stored. The last four read `lookup_table`.
NUMBER, CATEGORY, MISSING_INDICATOR, SINE, COSINE = range(5)
CATEGORY_LOOKUP, HOUR_LOOKUP, WEEKDAY_LOOKUP, MONTH_LOOKUP = range(5, 9)
DAYS_PER_YEAR = 365.2425
# Bins per period, and the period in days.
CALENDAR_FIELDS = {HOUR_LOOKUP: (24, 1.0), WEEKDAY_LOOKUP: (7, 7.0), MONTH_LOOKUP: (12, DAYS_PER_YEAR)}
# Times are days in floating point, so a whole hour can be just below its value.
_ROUNDING_DAYS = 1e-9


def compute_lookup_indices(values: Floats, role: int) -> Integers:
    """Return 0 for a missing date or an unknown category, and otherwise 1 + the category or calendar bin."""
    if role != CATEGORY_LOOKUP:
        bin_count, period = CALENDAR_FIELDS[role]
        values = np.floor((values + _ROUNDING_DAYS) * (bin_count / period)) % bin_count
    return np.nan_to_num(values + 1).astype(np.int64)


class Expansion(msgspec.Struct, frozen=True, eq=False, dict=True):
    """Output j is computed from the column sources[j], as roles[j] says."""

    sources: Integers
    roles: Integers
    # By role: the imputed value, the category's index, the period in days, or the offset in `lookup_table`.
    constants: Floats
    lookup_table: Floats | None = None

    @cached_property
    def _derived_outputs(self) -> list[int]:
        return np.flatnonzero(self.roles > MISSING_INDICATOR).tolist()

    def __call__(self, values: Floats) -> Floats:
        selected = values[:, self.sources]
        is_missing = np.isnan(selected)
        indicators = np.where(self.roles == MISSING_INDICATOR, is_missing, selected == self.constants)
        outputs = np.where(self.roles == NUMBER, np.where(is_missing, self.constants, selected), indicators)
        for index in self._derived_outputs:
            outputs[:, index] = self._derive_output(
                selected[:, index], self.roles[index], self.constants[index]
            )
        return outputs

    def _derive_output(self, column: Floats, role: int, constant: float) -> Floats:
        if role in (SINE, COSINE):
            angles = column % constant * (2 * np.pi / constant)
            return np.nan_to_num(np.sin(angles) if role == SINE else np.cos(angles))
        return np.take(np.asarray(self.lookup_table), int(constant) + compute_lookup_indices(column, role))

    def take(self, outputs: Integers) -> Expansion:
        return Expansion(
            self.sources[outputs], self.roles[outputs], self.constants[outputs], self.lookup_table
        )


class Scaling(msgspec.Struct, frozen=True, eq=False):
    centre: Floats
    gain: Floats
    # With these, each column is first replaced by its rank: knots[j] maps to ranks[j], linearly between.
    knots: Floats | None = None
    ranks: Floats | None = None

    def __call__(self, columns: Floats) -> Floats:
        if self.knots is not None and self.ranks is not None:
            parts = zip(columns.T, self.knots, self.ranks, strict=True)
            columns = np.column_stack([np.interp(*part) for part in parts])
        return (columns - self.centre) * self.gain

    def take(self, outputs: Integers) -> Scaling:
        knots, ranks = (None if table is None else table[outputs] for table in (self.knots, self.ranks))
        return Scaling(self.centre[outputs], self.gain[outputs], knots, ranks)


class Preprocessor(msgspec.Struct, frozen=True, eq=False):
    expansion: Expansion
    scaling: Scaling
    projection: Floats | None
    # Rotations are periodic, so a value far outside training would come round as an ordinary one.
    low: Floats
    high: Floats
    ranges: ColumnRanges | None = None

    def __call__(self, values: Floats) -> Floats:
        columns = self.expansion(values)
        if self.ranges is not None:
            rows, clipped = self.ranges.clip(values)
            if len(rows):  # a date's hour and season are those of the date as given
                columns[rows] = np.where(
                    self.expansion.roles == NUMBER, self.expansion(clipped), columns[rows]
                )
        return self.transform_columns(columns)

    def transform_columns(self, columns: Floats) -> Floats:
        """From the outputs of `expansion` to features."""
        features = self.scaling(columns)
        if self.projection is not None:
            features = features @ self.projection
        return features.clip(self.low, self.high)
