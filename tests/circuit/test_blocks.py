"""Embeddings and layers against PennyLane's and Qiskit's own."""

import numpy as np
import pennylane as qml
import pytest
from qiskit.circuit.library import zz_feature_map
from qiskit.quantum_info import Statevector

from aqml.circuit import NumpySimulator
from aqml.circuit.library.assembly import chain_blocks
from aqml.circuit.library.embeddings import EMBEDDINGS
from aqml.circuit.library.layers import LAYERS

RNG = np.random.default_rng(0)
# The angles and two-qubit gates of each circuit of Sim et al., on four qubits.
SIM_COUNTS = [
    *[(8, 0), (8, 3), (11, 3), (11, 3), (28, 12), (28, 12), (19, 3), (19, 3), (4, 3), (8, 4)],
    *[(12, 3), (12, 3), (16, 8), (16, 8), (8, 8), (11, 3), (11, 3), (12, 4), (12, 4)],
]


def compute_state(circuit, features, weights=()):
    return NumpySimulator().states(circuit, circuit.encode(np.array([features])), np.ravel(weights))[0]


def compute_pennylane_state(n_qubits, queue):
    return qml.QNode(
        lambda: (queue(range(n_qubits)), qml.state())[1], qml.device("default.qubit", wires=n_qubits)
    )()


def assert_same_state(actual, expected):
    assert abs(np.vdot(actual, expected)) == pytest.approx(1, abs=1e-10)


@pytest.mark.parametrize("n_features", [1, 2, 3, 6, 15])
def test_amplitude_tree_prepares_the_vector(n_features):
    x, n_qubits = RNG.normal(size=n_features), n_features.bit_length()
    expected = compute_pennylane_state(
        n_qubits, lambda wires: qml.AmplitudeEmbedding([1, *x], wires, pad_with=0)
    )
    assert_same_state(compute_state(EMBEDDINGS["amplitude"].build(n_qubits, n_features), x), expected)


def test_amplitude_embedding_distinguishes_zero_sign_and_scale():
    x, circuit = RNG.normal(size=3), EMBEDDINGS["amplitude"].build(2, 3)
    states = np.array([compute_state(circuit, row) for row in (0 * x, x, -x, 100 * x)])
    assert np.abs(states @ states.conj().T)[np.triu_indices(4, 1)].max() < 0.99


def test_iqp_embedding_matches_pennylane():
    x = RNG.normal(size=4)
    expected = compute_pennylane_state(4, lambda wires: qml.IQPEmbedding(x, wires))
    assert_same_state(compute_state(EMBEDDINGS["iqp"].build(4, 4), x), expected)


def test_zz_embedding_matches_qiskit():
    x = RNG.normal(size=3)
    expected = Statevector(
        zz_feature_map(3, reps=1, entanglement="linear").assign_parameters(x)
    ).reverse_qargs()
    assert_same_state(compute_state(EMBEDDINGS["zz"].build(3, 3), x), expected.data)


def test_chebyshev_measures_the_polynomials():
    circuit = EMBEDDINGS["chebyshev"].build(3, 1)
    values = NumpySimulator().expectations(
        circuit, ("ZII", "IZI", "IIZ"), circuit.encode(np.array([[0.3]])), np.empty(0)
    )
    np.testing.assert_allclose(values[0], np.polynomial.chebyshev.chebvander(0.3, 3)[0, 1:])


@pytest.mark.parametrize("n_qubits", [1, 2, 3, 5])
@pytest.mark.parametrize("name", ["basic", "strong"])
def test_entangler_layers_match_pennylane(name, n_qubits):
    template = {"basic": qml.BasicEntanglerLayers, "strong": qml.StronglyEntanglingLayers}[name]
    x, weights = RNG.normal(size=n_qubits), RNG.normal(size=template.shape(3, n_qubits))
    circuit = chain_blocks(
        EMBEDDINGS["angle"].build(n_qubits, n_qubits), *(LAYERS[name](n_qubits, index) for index in range(3))
    )
    expected = compute_pennylane_state(
        n_qubits, lambda wires: (qml.AngleEmbedding(np.pi / 2 - x, wires, "Y"), template(weights, wires))
    )
    # aqml's weights are in the order of the gates: one column of rotations after another.
    assert_same_state(compute_state(circuit, x, weights.swapaxes(1, -1)), expected)


def test_two_design_layer_matches_pennylane():
    weights = RNG.normal(size=5 + 8)
    expected = compute_pennylane_state(
        5, lambda wires: qml.SimplifiedTwoDesign(weights[:5], weights[5:].reshape(1, 4, 2), wires)
    )
    assert_same_state(compute_state(LAYERS["two_design"](5, 0), [], weights), expected)


def test_sim_layers_have_the_published_sizes():
    blocks = [LAYERS[f"sim{number}"](4, 0) for number in range(1, 20)]
    assert [(block.n_weights, block.n_two_qubit_gates) for block in blocks] == SIM_COUNTS


@pytest.mark.parametrize("name", LAYERS)
def test_every_layer_fits_every_width(name):
    for n_qubits in range(2, 17):
        assert {wire for gate in LAYERS[name](n_qubits, 1).gates for wire in gate.wires} == set(
            range(n_qubits)
        )
