"""What a prediction job uploads, and its result."""

import zipfile
from typing import NamedTuple

import msgspec

from aqml._utils.archive import Format
from aqml._utils.arrays import Floats
from aqml.errors import DataError, ServerError
from aqml.formats.execution import Usage
from aqml.formats.limits import MAX_UPLOAD_BYTES
from aqml.formats.model import Record
from aqml.options import Seed, Shots
from aqml.tables.writing import RowLayout


class PredictionUpload(msgspec.Struct, frozen=True, eq=False):
    """With the device, this identifies a prediction: equal uploads are one job."""

    model: Record  # without its leaderboard and alternatives
    values: Floats  # rows × the schema's columns
    layout: RowLayout = RowLayout()
    shots: Shots | None = None  # by default the model's
    seed: Seed | None = None
    tiling: bool = True


class PredictionRequest(NamedTuple):
    upload: PredictionUpload
    device: str
    budget: float | None
    title: str


class PredictionResult(msgspec.Struct, frozen=True, eq=False):
    model: Record  # decodes `scores`, so that a client needs no model file
    scores: Floats  # the predictor's
    layout: RowLayout
    usage: Usage


PREDICTION_UPLOAD_FORMAT = Format[PredictionUpload](
    "aqml prediction upload", 1, PredictionUpload, MAX_UPLOAD_BYTES, DataError, zipfile.ZIP_STORED
)

PREDICTION_RESULT_FORMAT = Format[PredictionResult](
    "aqml prediction result", 1, PredictionResult, MAX_UPLOAD_BYTES, ServerError, zipfile.ZIP_STORED
)
