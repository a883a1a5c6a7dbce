"""A prediction on a named device, which runs as a job on a server or on the local service."""

from collections.abc import Callable
from typing import Any

from aqml._utils.arrays import Floats
from aqml._utils.text import pluralize
from aqml.errors import OptionError, UnsupportedError
from aqml.export.pennylane_device import is_device_object
from aqml.formats.execution import Usage
from aqml.formats.model import Record
from aqml.formats.prediction import PredictionRequest, PredictionUpload
from aqml.options import SIMULATOR
from aqml.pipeline.stages import CircuitStage
from aqml.tables.writing import RowLayout
from aqml.transport.device_executor import validate_execution_options


def is_job_device(device: object) -> bool:
    return device not in (None, SIMULATOR) and not is_device_object(device)


def build_prediction_request(
    record: Record, X: Any, read_values: Callable[[Any], Floats], execution_options: dict[str, Any]
) -> PredictionRequest:
    if not is_job_device(execution_options.get("device")):
        raise OptionError(
            "A prediction job needs the name of a `device`, such as 'fake:kingston'. "
            "The simulator and PennyLane device objects predict in this process, with `predict`."
        )
    options = validate_execution_options(execution_options)
    if not isinstance(record.pipeline.stage, CircuitStage):
        raise UnsupportedError("This model has no circuit, so it cannot run on a device.")
    source = record.schema.open_table(X)
    upload = PredictionUpload(
        record.__replace__(summary=record.summary.__replace__(candidates=()), alternatives={}),
        read_values(source),
        RowLayout.from_source(source),
        None if execution_options.get("shots") is None else options.shot_count,
        None if execution_options.get("seed") is None else options.seed,
        options.tiling,
    )
    title = f"{record.task} of {pluralize(len(upload.values), 'row')} on {options.device}"
    return PredictionRequest(upload, options.device, options.budget, title)


def run_prediction_job(
    record: Record, X: Any, read_values: Callable[[Any], Floats], execution_options: dict[str, Any]
) -> tuple[Floats, Usage]:
    """Return the predictor's scores, and what was sent to the device for them."""
    from aqml.transport.predictions import run_prediction  # gRPC is slow to import

    options = dict(execution_options)
    if not callable(on_submit := options.pop("on_submit", None) or (lambda job_id: None)):
        raise OptionError(f"on_submit must be a function of the job id, not a {type(on_submit).__name__}.")
    request = build_prediction_request(record, X, read_values, options)
    return run_prediction(request, options.get("server"), options.get("token"), on_submit)
