"""Reads what a detector is given: the table, its time column and its labels."""

import datetime
from typing import Any

import numpy as np
import pandas as pd

from aqml._utils.arrays import Floats, Mask
from aqml._utils.text import format_names
from aqml.errors import DataError
from aqml.tables import cells, dates
from aqml.tables.categories import get_value_key
from aqml.tables.columns import check_size, describe_columns, locate_excluded_columns, read_columns
from aqml.tables.dataset import Dataset
from aqml.tables.inference import infer_column, infer_number_column
from aqml.tables.loading import open_table
from aqml.tables.notes import Note
from aqml.tables.schema import Column, Schema
from aqml.tables.source import Source
from aqml.tables.vectors import ColumnMatch, locate_column, match_column, read_vector

MIN_ROWS, MIN_SERIES_ROWS = 20, 100
_ANOMALY_LABELS = {
    "1",
    "true",
    "yes",
    "y",
    "anomaly",
    "anomalous",
    "abnormal",
    "outlier",
    "alarm",
    "fault",
    "bad",
}
_NORMAL_LABELS = {"", "0", "false", "no", "n", "none", "normal", "inlier", "ok", "good"}


def prepare_detection_dataset(table: Any, labels: Any, time_column: str | int | None, ignore: Any) -> Dataset:
    """Return the dataset. `time_column` becomes its last column, and the rows are sorted by it."""
    source = open_table(table)
    check_size(source)
    time_name = None if time_column is None else str(time_column)
    time_spec, times = (None, None) if time_name is None else _read_time_column(source, time_name)
    is_anomaly, match = None, ColumnMatch()
    if labels is not None:
        is_anomaly = read_labels(source, labels, time_spec, times)
        if not _are_alarm_times(labels, time_spec, times):
            match = match_column(source, labels, read_vector(source, labels, "labels"), "labels")
    excluded = locate_excluded_columns(source, ignore, match.excluded_name, time_name)
    columns, values, notes = read_columns(source, excluded, for_detection=True)
    notes += match.notes
    description = describe_columns(columns)
    normal_count, min_rows = (
        len(values) - (0 if is_anomaly is None else is_anomaly.sum()),
        MIN_SERIES_ROWS if time_spec else MIN_ROWS,
    )
    if normal_count < min_rows:
        raise DataError(f"The data has {normal_count} normal rows; a detector needs at least {min_rows}.")
    if time_spec and times is not None:
        order = np.argsort(times, kind="stable")
        columns, values = [*columns, time_spec], np.column_stack([values, times])[order]
        is_anomaly = None if is_anomaly is None else is_anomaly[order]
        description += f", in the order of {time_spec.name!r}"
    label_summary = "" if is_anomaly is None else f", with {is_anomaly.sum():,} rows labelled as anomalies"
    notes.insert(0, f"Read {len(values):,} rows and {description}. Task: anomaly detection{label_summary}.")
    schema = Schema.from_source(source, columns, match.identical_name)
    return Dataset(
        schema,
        "anomaly",
        values,
        None if is_anomaly is None else is_anomaly.astype(float),
        notes=tuple(map(Note, notes)),
    )


def _read_time_column(source: Source, name: str) -> tuple[Column, Floats]:
    index = locate_column(source, name)
    series = source.column(index)
    time_spec = infer_column(source.names[index], series, source.decimal_mark)
    if time_spec.kind == "text" and series.astype("str").str.isdigit().all():  # a zero-padded counter
        time_spec = infer_number_column(time_spec.name, series, source.decimal_mark)
    if time_spec.kind == "text":
        raise DataError(f"The time column {time_spec.name!r} must hold dates or numbers.")
    if isinstance(time_spec.time_zone, str):
        # Local time repeats an hour when daylight saving ends, so a series uses one fixed offset.
        time_spec = time_spec.__replace__(time_zone=dates.find_utc_offset(series))
    return time_spec, validate_times(time_spec, time_spec.read(series, source.decimal_mark))


def validate_times(time_spec: Column, times: Floats) -> Floats:
    if (is_missing := np.isnan(times)).any():
        raise DataError(
            f"The time column {time_spec.name!r} is empty in row {is_missing.argmax() + 1}. Every row needs a time."
        )
    return times


def read_labels(source: Source, labels: Any, time_spec: Column | None, times: Floats | None) -> Mask:
    """Return the anomaly mask. `labels` is a column name, one value per row, or alarm times."""
    if _are_alarm_times(labels, time_spec, times):
        if time_spec is None or times is None:
            raise DataError("The labels are alarm times, so the table needs a `time_column`.")
        return _mark_alarm_rows(validate_times(time_spec, time_spec.read(pd.Series(labels))), times)
    codes, texts = cells.factorize_texts(read_vector(source, labels, "labels"))
    names = [get_value_key(text) for text in texts]
    if invalid_labels := [name for name in names if name not in _ANOMALY_LABELS | _NORMAL_LABELS]:
        raise DataError(
            f"Labels must be 1 for an anomaly and 0 for a normal row, but include {format_names(invalid_labels, 5)}."
        )
    return np.array([name in _ANOMALY_LABELS for name in names])[codes]


def _are_alarm_times(labels: Any, time_spec: Column | None, times: Floats | None) -> bool:
    if isinstance(labels, str) or np.ndim(labels) != 1:
        return False
    labels = pd.Series(labels)
    if time_spec and time_spec.kind == "number" and times is not None:
        return len(labels) != len(times) and not (len(labels) > 2 and labels.isin([0, 1]).all())
    first_label = next(iter(labels), None)
    text = cells.normalize_text(first_label)
    return (
        isinstance(first_label, datetime.date)
        or dates.is_date(text)
        or dates.expand_period(text) is not None
        or (first_label is None and bool(time_spec))
    )


def _mark_alarm_rows(alarm_times: Floats, times: Floats) -> Mask:
    """Return the mask of the rows nearest to each alarm time. Alarms outside the range of `times` are ignored."""
    distinct_times = np.unique(times)
    median_interval = np.median(np.diff(distinct_times)) if len(distinct_times) > 1 else 0.0
    nearest_times = distinct_times[
        np.searchsorted((distinct_times[1:] + distinct_times[:-1]) / 2, alarm_times)
    ]
    is_alarm = np.isin(times, nearest_times[np.abs(nearest_times - alarm_times) <= median_interval])
    if len(alarm_times) and not is_alarm.any():
        raise DataError(
            f"None of the {len(alarm_times):,} alarm times is near a row's time. Check the dates and time zones."
        )
    return is_alarm
