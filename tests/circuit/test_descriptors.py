import math

import numpy as np
import pennylane as qml
import pytest

import aqml
from aqml.circuit import Circuit, Gate, NumpySimulator, Term
from aqml.circuit.library.catalogue import CATALOGUE
from aqml.circuit.library.descriptors import (
    DESCRIPTOR_NAMES,
    DescriptorSampling,
    compute_descriptors,
    compute_fourier_coefficients,
)
from aqml_server.simulators.numba.simulator import NumbaSimulator
from tests import reference, support

SIM_SAMPLING = {"samples": 5000, "bins": 75, "angles": (0, math.tau)}
# Sim et al.'s expressibility as commonly quoted, and the entanglement from two independent simulations.
EXPRESSIBILITY = [
    *(0.2999, 0.2860, 0.2396, 0.1343, 0.0602, 0.0061, 0.0977, 0.0858, 0.6773, 0.2286),
    *(0.1312, 0.1984, 0.0516, 0.0144, 0.1892, 0.2602, 0.1359, 0.2340, 0.0809),
]
ENTANGLEMENT = [
    *(0.000, 0.620, 0.171, 0.310, 0.291, 0.685, 0.212, 0.289, 1.000, 0.375),
    *(0.536, 0.401, 0.405, 0.547, 0.711, 0.172, 0.293, 0.220, 0.386),
]


def describe_gates(n_qubits, *gates, n_weights=0):
    return compute_descriptors(
        Circuit(n_qubits, gates, n_weights=n_weights), NumbaSimulator(), DescriptorSampling(**SIM_SAMPLING)
    )


@pytest.mark.parametrize("number", range(1, 20))
def test_descriptors_match_the_values_of_sim_et_al(number):
    descriptors = aqml.circuit_descriptors(layers=f"sim{number}", **SIM_SAMPLING)
    assert descriptors["expressibility"] == pytest.approx(
        EXPRESSIBILITY[number - 1], abs=0.1 if number == 9 else 0.05
    )
    assert descriptors["entanglement"] == pytest.approx(ENTANGLEMENT[number - 1], abs=0.015)


@pytest.mark.parametrize("n_qubits", [1, 4, 12])
def test_expressibility_of_an_empty_circuit_matches_the_closed_form(n_qubits):
    assert describe_gates(n_qubits)["expressibility"] == pytest.approx((2**n_qubits - 1) * math.log(75))


def test_one_qubit_expressibility_matches_published_values():
    gates = Gate("h", (0,)), Gate("rz", (0,), (Term(weight=0),)), Gate("rx", (0,), (Term(weight=1),))
    assert describe_gates(1, *gates[:2], n_weights=1)["expressibility"] == pytest.approx(0.21, abs=0.03)
    assert describe_gates(1, *gates, n_weights=2)["expressibility"] == pytest.approx(0.02, abs=0.015)


def test_a_ghz_state_is_fully_entangled():
    descriptors = describe_gates(3, Gate("h", (0,)), Gate("cx", (0, 1)), Gate("cx", (1, 2)))
    assert (descriptors["entanglement"], descriptors["entangling_layers"], descriptors["parameters"]) == (
        1,
        1,
        0,
    )


def test_a_deep_circuit_approximates_the_haar_distribution():
    descriptors = aqml.circuit_descriptors(layers=["sim6"] * 4, **SIM_SAMPLING)
    assert descriptors["entanglement"] == pytest.approx(14 / 17, abs=0.01)
    assert descriptors["expressibility"] < 0.008


@pytest.mark.parametrize("number", [2, 14, 20, 21, 22, 24])
def test_fourier_spectra_match_pennylanes(number):
    circuit = CATALOGUE[number].build()
    weights, degree = np.random.default_rng(0).normal(size=circuit.n_weights), 4 * CATALOGUE[number].repeats

    def evaluate_circuit(x):
        return reference.compute_expectations(circuit, ("IZII",), np.full(4, x[0]), weights)[0]

    actual = compute_fourier_coefficients(circuit, NumpySimulator(), weights[None])[0, :, 1]
    np.testing.assert_allclose(
        actual[: degree + 1], qml.fourier.coefficients(evaluate_circuit, 1, degree)[: degree + 1], atol=1e-10
    )
    assert np.abs(actual[degree + 1 :]).max() < 1e-10


def test_repeating_the_embedding_adds_frequencies():
    descriptors = [aqml.circuit_descriptors(number) for number in (20, 21, 22)]
    assert [(row["frequencies"], row["entangling_layers"], row["parameters"]) for row in descriptors] == [
        (4, 1, 8),
        (8, 2, 16),
        (12, 3, 24),
    ]


def test_the_catalogue_has_over_thirty_different_circuits():
    assert len({entry.build().gates for entry in CATALOGUE.values()}) == len(CATALOGUE) > 30


@pytest.mark.slow
def test_templates_and_models_can_be_described(wine_model):
    template = aqml.circuit_descriptors(embedding=qml.AngleEmbedding, layers=qml.BasicEntanglerLayers)
    assert template == pytest.approx(aqml.circuit_descriptors(embedding="rx", layers="basic"))
    assert wine_model.leaderboard.loc[0, list(DESCRIPTOR_NAMES)].to_dict() == pytest.approx(
        aqml.circuit_descriptors(wine_model)
    )


def test_the_command_lists_the_catalogue():
    lines = support.run_cli("circuits", "--samples", 20, check=True).stdout.splitlines()
    assert len(lines) == 1 + len(CATALOGUE)
    assert "expressibility" in lines[0]
