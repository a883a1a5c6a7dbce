"""The classes and functions that users call."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from aqml.api import detector as detector
    from aqml.api import model as model


def __getattr__(name: str) -> ModuleType:
    """Let an annotation such as `api.model.Model` import its module, and pandas, only when it is evaluated."""
    if name in ("detector", "model"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
