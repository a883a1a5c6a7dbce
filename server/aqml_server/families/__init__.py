"""Model families. Each is one module with a `FAMILY`, and an installed plugin can add more."""

import functools
import importlib.metadata
import pkgutil
from typing import Any

from aqml_server.families.base import Family

# In the order in which a search first tries them.
_BUILT_IN_FAMILIES = {
    "wide_kernel": "supervised.wide_kernel:FAMILY",
    "projected_kernel": "supervised.projected_kernel:FAMILY",
    "qnn": "supervised.qnn:FAMILY",
    "fidelity_kernel": "supervised.fidelity_kernel:FAMILY",
    "reservoir": "supervised.reservoir:FAMILY",
    "adaptive_qnn": "supervised.adaptive_qnn:FAMILY",
    "spectral": "clustering.spectral:FAMILY",
    "rbm": "clustering.rbm:FAMILY",
    "wide_autoencoder": "detection.wide_autoencoder:FAMILY",
    "linear_autoencoder": "detection.linear_autoencoder:FAMILY",
    "tanh_autoencoder": "detection.tanh_autoencoder:FAMILY",
    "paper": "detection.paper:FAMILY",
    "paper_plain": "detection.paper:PLAIN_CONTROL",
    "paper_classical": "detection.paper:CLASSICAL_CONTROL",
}


@functools.cache
def get_families() -> dict[str, Family[Any, Any]]:
    plugins = {entry.name: entry.load() for entry in importlib.metadata.entry_points(group="aqml.families")}
    return {
        name: pkgutil.resolve_name(f"{__name__}.{path}") for name, path in _BUILT_IN_FAMILIES.items()
    } | plugins
