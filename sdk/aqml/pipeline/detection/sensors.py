"""What a series detector stores about its sensors, and the state that carries over to the next rows."""

from dataclasses import dataclass

import msgspec
import numpy as np

from aqml._utils.arrays import Floats, Integers
from aqml.pipeline.detection.cycles import Cycle, CycleState
from aqml.pipeline.detection.excursions import ExcursionScorer, ExcursionState
from aqml.pipeline.detection.series import DriftCompensator, DriftState, apply_trailing_mean, find_gaps


class SensorState(msgspec.Struct, eq=False):
    cycles: list[CycleState]
    excursions: ExcursionState


class SeriesState(msgspec.Struct, eq=False):
    """All that the scores of later rows depend on. Its size does not grow with the number of rows."""

    drift: DriftState
    history: Floats  # the latest deviations, for the trailing mean
    sensors: list[SensorState]
    relations: list[ExcursionState]
    last_time: float | None = None


class Sensor(msgspec.Struct, frozen=True, eq=False):
    """A numeric column that varied in training."""

    column: int
    median: float
    cycles: tuple[Cycle, ...]
    excursions: ExcursionScorer
    resolution: float = 0.0  # the autoencoder reads a smaller deviation as 0

    def create_state(self) -> SensorState:
        return SensorState([cycle.create_state() for cycle in self.cycles], self.excursions.create_state())

    def process(self, readings: Floats, times: Floats, state: SensorState) -> Floats:
        """Subtract the cycles from `readings` in place, advance `state`, and return the excursion scores."""
        scores, is_present = np.zeros(len(readings)), ~np.isnan(readings)
        if not is_present.any():
            return scores
        levels = residuals = readings[is_present] - self.median
        for cycle, cycle_state in zip(self.cycles, state.cycles, strict=True):
            residuals = cycle.subtract(residuals, times[is_present], cycle_state)
        readings[is_present] -= levels - residuals
        scores[is_present] = self.excursions.compute_scores(
            levels, residuals, times[is_present], state.excursions
        )
        return scores


class Relation(msgspec.Struct, frozen=True, eq=False):
    """The error of predicting the first of `columns` from the others, which is scored like a sensor."""

    columns: Integers
    weights: Floats
    median: float
    excursions: ExcursionScorer

    def compute_scores(self, values: Floats, times: Floats, state: ExcursionState) -> Floats:
        """`values` are without their cycles. A row in which one of `columns` is missing scores 0."""
        errors = values[:, self.columns] @ self.weights - self.median
        scores, is_present = np.zeros(len(errors)), ~np.isnan(errors)
        if is_present.any():
            errors = errors[is_present]
            scores[is_present] = self.excursions.compute_scores(errors, errors, times[is_present], state)
        return scores


class SeriesModel(msgspec.Struct, frozen=True, eq=False):
    sensors: tuple[Sensor, ...]
    max_interval: float  # a longer one between two rows resets the baselines of drifting sensors
    max_deviations: Floats  # for each numeric column; deviations are clipped to it before the trailing mean
    gain: float = 1.0  # converts an excursion score to the scale of the autoencoder's scores
    relations: tuple[Relation, ...] = ()

    def compute_excursions(self, values: Floats, times: Floats, state: SeriesState) -> Floats:
        """Subtract the cycles from `values` in place, and return the excursion scores, rows × columns."""
        scores = np.zeros(values.shape, order="F")
        for sensor, sensor_state in zip(self.sensors, state.sensors, strict=True):
            scores[:, sensor.column] = sensor.process(values[:, sensor.column], times, sensor_state)
        for relation, relation_state in zip(self.relations, state.relations, strict=True):
            # A fault breaks the relations of the sensor's partners too. Its own score keeps it the highest.
            own_scores = scores[:, relation.columns[0]]
            relation_scores = relation.compute_scores(values, times, relation_state)
            own_scores[:] = np.maximum(own_scores, relation_scores * np.maximum(own_scores, 1))
        scores *= self.gain
        return scores


@dataclass(frozen=True)
class SeriesFilter:
    """The causal filters of a series, which the search and the finished detector share."""

    drift: DriftCompensator
    model: SeriesModel | None  # None in format 1
    window: int = 1

    def create_state(self) -> SeriesState:
        return SeriesState(
            self.drift.create_state(),
            np.zeros((self.window - 1, len(self.drift.columns))),
            [sensor.create_state() for sensor in self.model.sensors] if self.model else [],
            [relation.excursions.create_state() for relation in self.model.relations] if self.model else [],
        )

    def subtract_expected(self, values: Floats, times: Floats, state: SeriesState) -> Floats | None:
        """Subtract cycles and drift from `values` in place. Return the excursion scores, rows × columns."""
        excursions, gap_rows = None, np.zeros(0, dtype=np.int64)
        if self.model:
            excursions = self.model.compute_excursions(values, times, state)
            gap_rows = find_gaps(times, state.last_time, self.model.max_interval)
        self.drift.subtract(values, gap_rows, state.drift)
        for sensor in self.model.sensors if self.model else ():
            values[np.abs(values[:, sensor.column]) < sensor.resolution, sensor.column] = 0
        if len(times):
            state.last_time = float(times[-1])
        return excursions

    def smooth(self, deviations: Floats, state: SeriesState) -> None:
        """Replace `deviations` by their trailing means, in place."""
        if self.model:
            for column, limit in zip(self.drift.columns, self.model.max_deviations, strict=True):
                deviations[:, column] = deviations[:, column].clip(-limit, limit)
        apply_trailing_mean(deviations, self.drift.columns, state.history)
