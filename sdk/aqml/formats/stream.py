"""What the state file of a detector's stream holds."""

import copy
import hashlib
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from aqml._utils.archive import Format
from aqml.errors import ModelFileError
from aqml.formats.model import DetectorRecord
from aqml.pipeline.detection.events import Event
from aqml.pipeline.detection.sensors import SeriesState
from aqml.pipeline.detection.series import BLOCK_ROWS

type Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class StreamState(msgspec.Struct, eq=False):
    detector_digest: str
    series: SeriesState | None  # None for a detector without a time column
    row_count: Count = 0
    last_time_row_count: Count = 0  # of the scored rows whose time is `series.last_time`
    latest_event: Event | None = None


STREAM_STATE_FORMAT = Format[StreamState]("aqml stream state", 1, StreamState, 1 << 29, ModelFileError)


def create_stream_state(record: DetectorRecord) -> StreamState:
    series_filter = record.pipeline.series_filter
    return StreamState(_compute_digest(record), series_filter.create_state() if series_filter else None)


def read_stream_state(path: Path, record: DetectorRecord) -> StreamState:
    if not path.is_file():
        raise ModelFileError(f"There is no state file {path}.")
    state = STREAM_STATE_FORMAT.unpack(path, str(path))
    if state.detector_digest != _compute_digest(record):
        raise ModelFileError(f"{path} is the state of another detector. Start a new stream for this one.")
    try:
        _validate_state(state, record)
    except (ValueError, LookupError, TypeError) as error:
        raise ModelFileError(f"{path} is damaged: it does not fit the detector ({error}).") from error
    return state


def _compute_digest(record: DetectorRecord) -> str:
    """These arrays differ between any two fits, and no format upgrade changes them."""
    arrays = record.thresholds.training_scores, record.pipeline.envelope.low, record.pipeline.envelope.high
    return hashlib.sha256(np.concatenate(arrays).tobytes()).hexdigest()


@np.errstate(all="ignore")
def _validate_state(state: StreamState, record: DetectorRecord) -> None:
    """Filter one block of rows. An inconsistent state raises the error of the operation that fails."""
    if (state.series is None) != (record.pipeline.series_filter is None):
        raise ValueError("only one of them is for a series")
    rows = record.pipeline.prepare(
        np.zeros((BLOCK_ROWS, len(record.schema.columns))), copy.deepcopy(state.series)
    )
    if not np.isfinite(rows.include_excursions(rows.signal.sum(axis=1))).all():
        raise ValueError("it holds values that are not finite")
    if state.latest_event and state.latest_event.column_scores.shape != rows.signal.shape[1:]:
        raise ValueError("its event has the wrong number of columns")
