"""aqml finds a quantum model for a table, with an honest score and its price on hardware."""

import importlib
from typing import TYPE_CHECKING, Any

from aqml._utils.imports import import_optional
from aqml.errors import (
    AqmlError,
    AuthenticationError,
    BudgetError,
    DataError,
    DataWarning,
    DeviceError,
    JobCancelledError,
    JobNotFoundError,
    LimitError,
    MissingDependencyError,
    ModelFileError,
    OptionError,
    PermissionDeniedError,
    SearchError,
    ServerError,
    ServerUnavailableError,
    UnsupportedError,
)

if TYPE_CHECKING:
    from aqml.api.client import Client
    from aqml.api.comparison import Comparison, compare_models
    from aqml.api.descriptors import circuit_descriptors
    from aqml.api.detector import Detector
    from aqml.api.estimators import AutoQMLClassifier as AutoQMLClassifier
    from aqml.api.estimators import AutoQMLRegressor as AutoQMLRegressor
    from aqml.api.finder import ModelFinder, find_detector, find_model, fit_model
    from aqml.api.job import Job
    from aqml.api.loading import load
    from aqml.api.model import Model
    from aqml.api.tuner import HyperparameterTuner, TuningResult
    from aqml.options import MLTaskType
    from aqml.rpc.converters import JobStatus

# Imported at first use: the service's processes, and a program that only predicts, each need a part.
_LAZY_EXPORTS = {
    "aqml.api.client": ("Client",),
    "aqml.api.comparison": ("Comparison", "compare_models"),
    "aqml.api.job": ("Job",),
    "aqml.rpc.converters": ("JobStatus",),
    "aqml.api.estimators": ("AutoQMLClassifier", "AutoQMLRegressor"),
    "aqml.api.finder": ("ModelFinder", "find_detector", "find_model", "fit_model"),
    "aqml.api.detector": ("Detector",),
    "aqml.api.loading": ("load",),
    "aqml.api.descriptors": ("circuit_descriptors",),
    "aqml.api.model": ("Model",),
    "aqml.options": ("MLTaskType",),
    "aqml.api.tuner": ("HyperparameterTuner", "TuningResult"),
}

# The estimators are left out, so that `from aqml import *` works without scikit-learn.
__all__ = [
    "AqmlError",
    "AuthenticationError",
    "BudgetError",
    "Client",
    "Comparison",
    "DataError",
    "DataWarning",
    "Detector",
    "DeviceError",
    "HyperparameterTuner",
    "Job",
    "JobCancelledError",
    "JobNotFoundError",
    "JobStatus",
    "LimitError",
    "MLTaskType",
    "MissingDependencyError",
    "Model",
    "ModelFileError",
    "ModelFinder",
    "OptionError",
    "PermissionDeniedError",
    "SearchError",
    "ServerError",
    "ServerUnavailableError",
    "TuningResult",
    "UnsupportedError",
    "circuit_descriptors",
    "compare_models",
    "find_detector",
    "find_model",
    "fit_model",
    "load",
]


def __getattr__(name: str) -> Any:
    for module_name, names in _LAZY_EXPORTS.items():
        if name in names:
            if module_name == "aqml.api.estimators":
                import_optional("sklearn", name, "scikit-learn")
            return getattr(importlib.import_module(module_name), name)
    raise AttributeError(f"module 'aqml' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
