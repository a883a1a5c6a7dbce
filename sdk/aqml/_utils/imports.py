"""Imports optional dependencies."""

import importlib
from types import ModuleType

from aqml.errors import MissingDependencyError


def import_optional(module: str, purpose: str, package: str) -> ModuleType:
    """Import an optional dependency, or raise MissingDependencyError with the install command."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingDependencyError(f"{purpose} needs {package}. Run: pip install {package}") from error
