"""The section of a report that lists the events in a sensor series' training rows."""

import numpy as np
import pandas as pd

from aqml._utils.text import pluralize
from aqml.formats.model import DetectorRecord, Record
from aqml.report.markup import Markup, render_section, render_table

_MAX_EVENTS = 10


def render_events(record: Record) -> Markup | None:
    """A record holds no row, so an event is a sequence of the timeline's points above the threshold."""
    if not (isinstance(record, DetectorRecord) and record.summary.options.time_ordered):
        return None
    times, scores, labels = record.summary.evidence.table.T
    alarms = np.flatnonzero(scores > record.thresholds.compute_threshold(record.contamination))
    hint = "To list those of any table, with the columns behind each: aqml events MODEL FILE"
    if not len(alarms):
        return render_section("Events", f"The timeline has no alarm. {hint}")
    events = np.split(alarms, 1 + np.flatnonzero(np.diff(alarms) > 1))
    highest = sorted(events, key=lambda points: -scores[points].max())[:_MAX_EVENTS]
    is_date, column_count = record.schema.columns[-1].kind == "date", 3 + bool(labels.any())

    def format_time(time: float) -> str:
        return str(pd.Timestamp(time, unit="D").round("s")) if is_date else f"{time:,.10g}"

    rows = [
        [
            *map(format_time, times[points[[0, -1]]]),
            float(scores[points].max()),
            "yes" if labels[points].any() else "no",
        ][:column_count]
        for points in sorted(highest, key=lambda points: points[0])
    ]
    selection = f", of which these {len(highest)} score highest" * (len(highest) < len(events))
    return render_section(
        "Events",
        f"Consecutive alarms in the timeline form {pluralize(len(events), 'event')}{selection}. "
        f"Each time is the middle of a run of rows. {hint}",
        render_table(["start", "end", "peak score", "labelled"][:column_count], rows, is_wrapped=True),
    )
