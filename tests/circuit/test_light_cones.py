import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aqml.circuit import Circuit, NumpySimulator, create_pauli_word
from aqml.circuit.library.assembly import chain_blocks
from aqml.circuit.library.embeddings import EMBEDDINGS
from aqml.circuit.library.layers import LAYERS
from aqml.circuit.light_cones import find_factors, find_light_cones
from aqml_server.simulators.numba.simulator import NumbaSimulator
from tests import reference


@given(reference.generate_cases(max_qubits=9), st.integers(0, 12))
def test_local_observables_of_shallow_circuits_match_pennylane(case, depth):
    circuit, _, inputs, weights = case
    n = circuit.n_qubits
    circuit = Circuit(n, circuit.gates[: n + depth], circuit.inputs, circuit.n_weights)
    words = (
        *(create_pauli_word(n, {q: "XYZ"[q % 3]}) for q in range(n)),
        create_pauli_word(n, {0: "Z", n - 1: "X"}),
        "I" * n,
    )
    expected = reference.compute_expectations(circuit, words, inputs, weights)
    for simulator in (NumpySimulator(), NumbaSimulator()):
        np.testing.assert_allclose(
            simulator.expectations(circuit, words, inputs, weights), expected, atol=1e-10
        )


def test_a_product_circuit_splits_into_cones_of_at_most_three_qubits():
    words = tuple(create_pauli_word(16, {qubit: "Z"}) for qubit in range(16))
    cones = find_light_cones(EMBEDDINGS["angle"].build(16, 16), words)
    assert max(cone.subcircuit.circuit.n_qubits for cone in cones) <= 3


@pytest.mark.parametrize("layer", [None, "sim1", "sim7", "sim15"])
def test_overlaps_by_factors_equal_those_of_whole_states(layer):
    blocks = [
        EMBEDDINGS["angle"].build(7, 7),
        *([LAYERS[layer](4, 0).__replace__(n_qubits=7)] if layer else []),
    ]
    circuit, rng = chain_blocks(*blocks, blocks[0]), np.random.default_rng(0)
    inputs, weights = rng.normal(size=(601, 7)), rng.normal(size=circuit.n_weights)
    states = NumpySimulator().states(circuit, inputs, weights)
    expected = np.abs(states @ states.conj().T) ** 2
    assert len(find_factors(circuit)) == 2
    np.testing.assert_allclose(NumbaSimulator().gram(circuit, inputs, weights), expected, atol=1e-12)
    np.testing.assert_allclose(
        NumpySimulator().overlaps(circuit, inputs[:9], inputs, weights), expected[:9], atol=1e-12
    )
