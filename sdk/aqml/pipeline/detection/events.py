"""Groups consecutive alarms into events."""

import msgspec
import numpy as np

from aqml._utils.arrays import Floats, Integers


class Event(msgspec.Struct, frozen=True, eq=False):
    number: int
    # Of the first and the last alarm:
    first_row: int
    last_row: int
    start: float
    end: float
    alarm_count: int
    peak_score: float
    column_scores: Floats  # the sum of the alarms' scores, divided among the columns

    def is_ongoing(self, next_row: int, max_gap: int) -> bool:
        """Return whether an alarm in `next_row` would belong to this event."""
        return next_row - self.last_row <= max_gap + 1

    def merge(self, later: Event) -> Event:
        return self.__replace__(
            last_row=later.last_row,
            end=later.end,
            alarm_count=self.alarm_count + later.alarm_count,
            peak_score=max(self.peak_score, later.peak_score),
            column_scores=self.column_scores + later.column_scores,
        )


def extend_events(
    latest: Event | None, rows: Integers, times: Floats, scores: Floats, contributions: Floats, max_gap: int
) -> list[Event]:
    """Return `latest`, if any, and the later events. The arrays describe the alarms after `latest`, in order.

    Two alarms belong to one event if at most `max_gap` rows lie between them.
    """
    events = [latest] if latest else []
    runs = np.split(np.arange(len(rows)), 1 + np.flatnonzero(np.diff(rows) > max_gap + 1))
    for run in filter(len, runs):
        event = Event(
            events[-1].number + 1 if events else 0,
            int(rows[run[0]]),
            int(rows[run[-1]]),
            float(times[run[0]]),
            float(times[run[-1]]),
            len(run),
            float(scores[run].max()),
            scores[run] @ contributions[run],
        )
        if events and events[-1].is_ongoing(event.first_row, max_gap):
            event = events.pop().merge(event)
        events.append(event)
    return events
