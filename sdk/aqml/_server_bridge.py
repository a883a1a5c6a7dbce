"""The only SDK module that imports aqml_server. It imports lazily, as that needs an extra."""

import importlib.util
import sys
from typing import Any

from aqml._utils.imports import import_optional
from aqml.errors import MissingDependencyError

# For each extra: modules that show whether it is installed, and where it can be installed.
_LOCAL_MODULES = (
    "cloudpickle",
    "filelock",
    "grpc_health",
    "numba",
    "optuna",
    "psutil",
    "sklearn",
    "sqlalchemy",
)
_EXTRAS = {
    "local": (_LOCAL_MODULES, ""),
    "server": ((*_LOCAL_MODULES, "prometheus_client", "ray"), ", on Linux with Python 3.14"),
}
_MIN_COMPILED_KERNEL_VALUES = 300_000_000


def _require_extra(extra: str, feature: str, alternative: str = "") -> None:
    modules, platform = _EXTRAS[extra]
    if not all(map(importlib.util.find_spec, modules)):
        raise MissingDependencyError(
            f"{feature} needs aqml's {extra} extra{platform}. "
            f"In a checkout, run: pip install '.[{extra}]'{alternative}"
        )


def get_local_service_command() -> list[str]:
    _require_extra(
        "local", "A search on this machine", ". Or name a server with server='HOST:PORT' or AQML_SERVER."
    )
    # -P keeps the user's own files, such as a signal.py, from shadowing what the service imports.
    return [sys.executable, "-P", "-m", "aqml_server.service.local"]


def run_server(**config: Any) -> None:
    _require_extra("server", "aqml serve")
    from aqml_server.service import shared_server
    from aqml_server.service.config import ServerConfig

    shared_server.serve(ServerConfig(**config))


def create_numba_simulator() -> Any:
    _require_extra("local", "fast=True")
    from aqml_server.simulators import create_simulator

    return create_simulator()


def load_kernel_evaluator(value_count: int) -> Any:
    """Return the compiled `evaluate_kernel` if Numba is installed and `value_count` repays its import, or None."""
    if value_count < _MIN_COMPILED_KERNEL_VALUES or not importlib.util.find_spec("numba"):
        return None
    from aqml_server.simulators.numba.radial_kernels import evaluate_compiled_kernel

    return evaluate_compiled_kernel


def run_study(*args: Any, **kwargs: Any) -> Any:
    _require_extra("local", "aqml study")
    import_optional("torch", "aqml study", "torch")
    from aqml_server.tasks.detection import study

    return study.run_study(*args, **kwargs)
