"""Selects the adapter and the ablator for an upload's task."""

from collections.abc import Callable
from pathlib import Path

from aqml.formats.upload import UPLOAD_FORMAT, Upload
from aqml.options import Options, TaskType
from aqml_server.simulators.noise import DeviceNoiseProfile
from aqml_server.tasks.ablation import Ablator
from aqml_server.tasks.base import TaskAdapter
from aqml_server.tasks.classification import ClassificationAdapter
from aqml_server.tasks.clustering import ClusteringAdapter
from aqml_server.tasks.design import check_design
from aqml_server.tasks.detection.ablation import DetectorAblator
from aqml_server.tasks.detection.adapter import DetectionAdapter
from aqml_server.tasks.model_ablation import ModelAblator
from aqml_server.tasks.regression import RegressionAdapter

_ADAPTERS: dict[TaskType, Callable[[Upload, Options, DeviceNoiseProfile | None], TaskAdapter]] = {
    "classification": ClassificationAdapter,
    "regression": RegressionAdapter,
    "clustering": ClusteringAdapter,
    "anomaly": DetectionAdapter,
}
_ABLATORS: dict[TaskType, type[Ablator]] = dict.fromkeys(_ADAPTERS, ModelAblator) | {
    "anomaly": DetectorAblator
}


def create_task_adapter(
    upload: Upload | Path, options: Options, profile: DeviceNoiseProfile | None = None
) -> TaskAdapter:
    upload = UPLOAD_FORMAT.unpack(upload, "The upload") if isinstance(upload, Path) else upload
    adapter = _ADAPTERS[upload.dataset.task](upload, options, profile)
    if upload.design is not None and adapter.has_fixed_design:
        adapter.notes += check_design(adapter, upload.design)
    return adapter


def create_ablator(adapter: TaskAdapter) -> Ablator:
    return _ABLATORS[adapter.dataset.task](adapter)
