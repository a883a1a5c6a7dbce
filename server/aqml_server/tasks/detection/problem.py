"""A detector search's rows: which are normal, and the signal that detectors read."""

from functools import cached_property

import numpy as np
from msgspec.structs import replace

from aqml._utils.arrays import Integers
from aqml.errors import DataError
from aqml.metrics.detection import Tolerance
from aqml_server.tasks.detection.signal import Signal, count_max_fit_rows
from aqml_server.training.data import SearchContext
from aqml_server.validation.problem import Problem
from aqml_server.validation.splits import Fold

_MIN_TRAINING_ROWS = 8


class DetectionProblem(Problem):
    context: SearchContext

    def initialise_signal(self) -> None:
        options, schema = self.options, self.dataset.schema
        self.is_anomalous = self.strata != 0
        tolerance = Tolerance(options.tolerance_rows or 0, options.tolerance_days or 0)
        # A row within the tolerance of a label may be the anomaly that it refers to.
        self._is_near_anomaly = tolerance.mark_near(self.is_anomalous, self.values[:, -1])
        self.schema = replace(schema, columns=schema.columns[:-1] if options.time_ordered else schema.columns)
        self.numeric_columns = np.flatnonzero([column.kind != "text" for column in self.schema.columns])
        row_count = min(len(self.select_normal_rows(fold.train)) for fold in self.get_cv_repeats(0)[0])
        if row_count < _MIN_TRAINING_ROWS or not self.schema.columns:
            raise DataError(
                f"There are too few normal rows: each training fold needs at least {_MIN_TRAINING_ROWS}, but the "
                f"smallest has {row_count} (cv={options.cv}). Add rows, or reduce `cv` or `tolerance`."
            )
        self.signal = Signal(self, self.holdout.train)

    @cached_property
    def final_signal(self) -> Signal:
        """The signal that is fitted to all rows, unless `time_limit` leaves no time for a second fit."""
        if count_max_fit_rows(self) < len(self.values):
            return self.signal
        return Signal(self, np.arange(len(self.values)))

    def select_normal_rows(self, rows: Integers) -> Integers:
        return rows[~self._is_near_anomaly[rows]]

    def select_scored_rows(self, rows: Integers, count: int) -> Integers:
        """ROC-AUC does not depend on the fraction of anomalies, so a sample keeps as many as it can."""
        rows = self.draw_sample(rows, len(rows))
        normal_rows = self.select_normal_rows(rows)
        anomalies = rows[self.is_anomalous[rows]][: max(count // 2, count - len(normal_rows))]
        return np.concatenate([anomalies, normal_rows[: count - len(anomalies)]])

    def _create_cv_repeats(self, rung: int) -> list[list[Fold]]:
        repeats = super()._create_cv_repeats(rung)
        if self.options.time_ordered:  # the earliest folds have too few rows to score a long window
            return [repeats[0][: (self.options.cv + 1) // 2]]
        return repeats
