"""Scores a detector's rows as they arrive."""

import copy
import datetime
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
import pandas as pd

from aqml._utils.arrays import Floats, Integers
from aqml._utils.files import write_atomically
from aqml.errors import DataError, ModelFileError, OptionError
from aqml.formats.model import DetectorRecord
from aqml.formats.stream import STREAM_STATE_FORMAT, create_stream_state, read_stream_state
from aqml.options import check_option
from aqml.pipeline.detection.events import Event, extend_events
from aqml.pipeline.detection.explanations import compute_contributions, list_top_columns
from aqml.pipeline.detection.prepared_rows import PreparedRows
from aqml.tables.detection import validate_times

type LateRows = Literal["raise", "skip", "score"]

_MAX_EVENT_COLUMNS = 3
_MICROSECONDS_PER_DAY = 86_400e6


class DetectorStream:
    """Gives each row the score that it has in the whole recording. `Detector.open_stream` creates it."""

    def __init__(
        self,
        record: DetectorRecord,
        compute_scores: Callable[[PreparedRows, dict[str, Any]], Floats],
        state_path: str | os.PathLike[str] | None,
        max_gap: int,
        late_rows: LateRows,
    ) -> None:
        self._record, self._compute_scores = record, compute_scores
        self._max_gap = check_option("max_gap", max_gap, Annotated[int, msgspec.Meta(ge=0, le=2**31)])
        self._late_rows = check_option("late_rows", late_rows, Literal["raise", "skip", "score"])
        if late_rows != "raise" and not record.pipeline.series_filter:
            raise OptionError(
                f"late_rows={late_rows!r} needs a detector that was trained with a `time_column`."
            )
        if not isinstance(state_path, str | os.PathLike | None):
            raise OptionError(f"state must be the path of a file, not a {type(state_path).__name__}.")
        self._state = (
            create_stream_state(record)
            if state_path is None
            else read_stream_state(Path(state_path).expanduser(), record)
        )
        self._events: list[Event] = []
        self.threshold = record.thresholds.compute_threshold(record.contamination)

    @property
    def row_count(self) -> int:
        """The number of rows scored so far, including those before the state was saved."""
        return self._state.row_count

    @property
    def events(self) -> pd.DataFrame:
        """The events that the latest `update` started, continued or ended, indexed by their number."""
        events, names = self._events, [column.name for column in self._record.schema.columns]

        def collect(name: str, dtype: type) -> Any:
            return np.array([getattr(event, name) for event in events], dtype)

        columns = [
            list_top_columns(scores[None] / (scores.sum() or 1), names, _MAX_EVENT_COLUMNS)[0]
            for scores in (event.column_scores for event in events)
        ]
        return pd.DataFrame(
            {
                "start": self._convert_times(collect("start", float)),
                "end": self._convert_times(collect("end", float)),
                **{name: collect(name, int) for name in ("first_row", "last_row", "alarm_count")},
                "peak_score": collect("peak_score", float),
                "columns": columns,
                "ongoing": np.array(
                    [event.is_ongoing(self.row_count, self._max_gap) for event in events], bool
                ),
            },
            index=pd.Index(collect("number", int), name="event"),
        )

    def update(self, X: Any, **execution_options: Any) -> pd.DataFrame:
        """Score the next rows. If this raises an error, the stream is unchanged.

        Returns the `prediction`, `score` and `event` number of each scored row, indexed by its position in X.
        The keywords are those of `Model.predict`.
        """
        state, values = copy.deepcopy(self._state), self._record.schema.read(X)
        input_rows = self._select_new_rows(values)
        values = values if len(input_rows) == len(values) else values[input_rows]
        times = values[:, -1] if state.series else state.row_count + np.arange(len(values), dtype=float)
        rows = self._record.pipeline.prepare(values, state.series)
        scores = self._compute_scores(rows, execution_options) if len(values) else np.zeros(0)
        order = np.argsort(times, kind="stable")
        ranks = np.flatnonzero(scores[order] > self.threshold)
        alarms, alarm_rows = order[ranks], state.row_count + ranks
        contributions = (
            compute_contributions(self._record.pipeline, rows.take(alarms)) if len(alarms) else values
        )
        events = extend_events(
            state.latest_event, alarm_rows, times[alarms], scores[alarms], contributions, self._max_gap
        )
        self._events = [event for event in events if event.is_ongoing(state.row_count, self._max_gap)]
        state.latest_event = events[-1] if events else None
        state.row_count += len(values)
        if state.series and self._state.series:
            is_same_time = state.series.last_time == self._state.series.last_time
            state.last_time_row_count *= is_same_time
            state.last_time_row_count += int(np.sum(times == state.series.last_time))
        self._state = state
        event_numbers = np.full(len(scores), -1)
        if events:
            last_rows = [event.last_row for event in events]
            event_numbers[alarms] = events[0].number + np.searchsorted(last_rows, alarm_rows)
        return pd.DataFrame(
            {
                "prediction": (event_numbers >= 0).astype(np.int64),
                "score": scores,
                "event": pd.arrays.IntegerArray(event_numbers, event_numbers < 0),
            },
            index=pd.Index(input_rows, name="row"),
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state, from which `Detector.open_stream` continues."""
        try:
            write_atomically(Path(path).expanduser(), STREAM_STATE_FORMAT.pack(self._state))
        except OSError as error:
            raise ModelFileError(f"Cannot write {path}: {error.strerror}.") from error

    def _select_new_rows(self, values: Floats) -> Integers:
        if not (series := self._state.series):
            return np.arange(len(values))
        times = validate_times(self._record.schema.columns[-1], values[:, -1])
        if series.last_time is None or self._late_rows == "score":
            return np.arange(len(values))
        is_late = times < series.last_time
        if self._late_rows == "skip":
            is_late[np.flatnonzero(times == series.last_time)[: self._state.last_time_row_count]] = True
        elif is_late.any():
            time, last_time = self._convert_times(np.array([times[is_late.argmax()], series.last_time]))
            raise DataError(
                f"Row {is_late.argmax() + 1} has the time {time}, but the stream has reached {last_time}. Set "
                "`late_rows` to 'skip' if the rows were scored already, or to 'score' if the clock was set back."
            )
        return np.flatnonzero(~is_late)

    def _convert_times(self, times: Floats) -> Any:
        """Return timestamps for a time column of dates, and row numbers if there is no time column."""
        if not self._state.series:
            return times.astype(np.int64)
        column = self._record.schema.columns[-1]
        if column.kind != "date":
            return times
        timestamps = pd.DatetimeIndex(np.round(times * _MICROSECONDS_PER_DAY).astype("datetime64[us]"))
        if isinstance(column.time_zone, int):
            return timestamps.tz_localize(datetime.timezone(datetime.timedelta(minutes=column.time_zone)))
        return timestamps
