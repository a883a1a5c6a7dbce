"""The values that a search's detectors read."""

import copy
from typing import Protocol

import numpy as np

from aqml._utils.arrays import Floats, Integers
from aqml.options import Options
from aqml.pipeline.detection.sensors import SeriesFilter
from aqml.pipeline.detection.series import DriftCompensator
from aqml.tables.dataset import Dataset
from aqml.tables.schema import Schema
from aqml_server.training.sensors import SeriesFit, fit_series

# The cycles and limits of this many readings are fitted in about a tenth of a second.
_FIT_CELLS_PER_LIMIT_SECOND, _MIN_FIT_ROWS = 10_000, 5000


class SignalSource(Protocol):
    """The part of `DetectionProblem` that a signal is computed from."""

    options: Options
    dataset: Dataset
    schema: Schema
    values: Floats
    numeric_columns: Integers

    def select_normal_rows(self, rows: Integers) -> Integers: ...


def count_max_fit_rows(problem: SignalSource) -> int:
    """Return how many of a series' latest rows its sensors are fitted to. That fit cannot be interrupted."""
    if problem.options.time_limit is None:
        return len(problem.values)
    cell_count = problem.options.time_limit * _FIT_CELLS_PER_LIMIT_SECOND
    return max(_MIN_FIT_ROWS, int(cell_count / max(1, len(problem.numeric_columns))))


class Signal:
    """A table's values as they are, or a series' deviations from its cycles and drifting levels."""

    def __init__(self, problem: SignalSource, training_rows: Integers) -> None:
        self._problem = problem
        self.deviations = problem.values[:, : len(problem.schema.columns)]
        self.series: SeriesFit | None = None
        self.drift: DriftCompensator | None = None
        self.excursions: Floats | None = None  # each row's largest, before `SeriesModel.gain`
        self._smoothed: tuple[int, Floats] | None = None
        if problem.options.time_ordered:
            self._filter_series(training_rows)

    def get_smoothed(self, window: int) -> Floats:
        if not self.series:
            return self.deviations
        if not self._smoothed or window != self._smoothed[0]:
            self._smoothed = window, self.deviations.copy(order="F")
            series_filter = SeriesFilter(self.series.drift, self.series.model, window)
            series_filter.smooth(self._smoothed[1], series_filter.create_state())
        return self._smoothed[1]

    def select_fit_rows(self, rows: Integers) -> Integers:
        """Return the normal ones of `rows`. A failure is left out unless it holds most of them."""
        rows = self._problem.select_normal_rows(rows)
        if self.series and self.series.is_failure[rows].mean() < 0.5:
            return rows[~self.series.is_failure[rows]]
        return rows

    def _filter_series(self, training_rows: Integers) -> None:
        problem, times = self._problem, self._problem.values[:, -1]
        # Rows after the last training row play no part in the fit.
        is_normal = (
            np.bincount(problem.select_normal_rows(training_rows), minlength=training_rows.max() + 1) > 0
        )
        normal_rows, max_rows = np.flatnonzero(is_normal), count_max_fit_rows(problem)
        rows = slice(normal_rows[-max_rows] if len(normal_rows) > max_rows else 0, len(is_normal))
        series = fit_series(
            self.deviations[rows],
            times[rows],
            problem.numeric_columns,
            is_normal[rows],
            has_dates=problem.dataset.schema.columns[-1].kind == "date",
            finds_failures=problem.options.contamination != 0,
        )
        self.series = copy.replace(
            series, is_failure=np.pad(series.is_failure, (rows.start, len(times) - rows.stop))
        )
        self.drift, self.deviations = self.series.drift, self.deviations.copy(order="F")
        series_filter = SeriesFilter(self.drift, self.series.model)
        excursions = series_filter.subtract_expected(self.deviations, times, series_filter.create_state())
        assert excursions is not None
        self.excursions = excursions.max(axis=1)
