"""The circuit with one rotation per qubit, which repeats the features until its qubits are full."""

import functools

import numpy as np

from aqml.circuit import create_pauli_word
from aqml.circuit.library.embeddings import EMBEDDINGS
from aqml.pipeline.stages import Measurement

# More repeats of a column reduce its shot noise no further in any way that a score shows.
MAX_REPEATS = 8


@functools.lru_cache(maxsize=32)  # the simulator caches its programs by the circuit's identity
def build_product_stage(qubit_count: int, feature_count: int) -> Measurement:
    observables = tuple(create_pauli_word(qubit_count, {qubit: "Z"}) for qubit in range(qubit_count))
    return Measurement(EMBEDDINGS["angle"].build(qubit_count, feature_count), np.zeros(0), observables)
