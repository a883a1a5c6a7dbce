"""A Boltzmann machine's energy for dimod samplers."""

from typing import Any

import numpy as np

from aqml._utils.arrays import Floats
from aqml._utils.imports import import_optional
from aqml.pipeline.stages import Dense


def to_bqm(visible_bias: Floats, hidden: Dense) -> Any:
    """−a·v − b·h − vᵀWh over v0, v1, … and h0, h1, …: samplers seek low energy, which means likely."""
    dimod = import_optional("dimod", "to_bqm()", "dimod")
    n_visible, n_hidden = hidden.weights.shape
    rows, columns = np.indices(hidden.weights.shape).reshape(2, -1)
    return dimod.BinaryQuadraticModel.from_numpy_vectors(
        -np.concatenate([visible_bias, hidden.bias]),
        (rows, columns + n_visible, -hidden.weights.ravel()),
        0.0,
        dimod.BINARY,
        variable_order=[f"v{unit}" for unit in range(n_visible)] + [f"h{unit}" for unit in range(n_hidden)],
    )
