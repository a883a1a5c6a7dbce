"""Turns a model file, or a job's result, into a model or a detector."""

import os
from collections.abc import Callable
from typing import Any

from aqml.api.detector import Detector
from aqml.api.model import Model
from aqml.formats.model import DetectorRecord, Record
from aqml.formats.model_file import read_record


def create_model(record: Record, custom_metric: Callable[[Any, Any], float] | None = None) -> Any:
    return Detector(record) if isinstance(record, DetectorRecord) else Model(record, custom_metric)


def load(path: str | os.PathLike[str]) -> Any:
    """Return the Model or Detector in a file that `save` wrote."""
    record = read_record(path)
    model_class = Detector if isinstance(record, DetectorRecord) else Model
    return model_class.from_stored_record(record, str(path))
