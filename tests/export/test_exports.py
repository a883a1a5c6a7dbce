"""Every export gives `model.expectations`, on circuits in which each qubit is different."""

import functools

import numpy as np
import pytest
import torch
from qiskit import qasm3
from qiskit.quantum_info import Pauli, Statevector

import aqml
from tests import support

CASES = {
    "qnn": {"families": "qnn", "layers": "sim14", "n_epochs": 3},
    "qnn on amplitudes": {"families": "qnn", "embeddings": "amplitude", "layers": "strong", "n_epochs": 3},
    "adaptive_qnn": {"families": "adaptive_qnn", "max_weights": 8, "require_entanglement": True, "cv": 2},
    "projected_kernel": {"families": "projected_kernel", "embeddings": "iqp", "layers": "sim6"},
    "reservoir": {"families": "reservoir", "embeddings": "zz", "layers": "qcnn"},
    "fidelity_kernel": {"families": "fidelity_kernel", "embeddings": "dense_angle", "layers": "sim13"},
    "spectral": {"families": "spectral", "embeddings": "chebyshev", "layers": "two_design"},
}


@functools.cache
def find_cached_model(case):
    X, y = (part[::4] for part in support.load_iris())
    return support.run_search(X, None if case == "spectral" else y, n_trials=1, max_qubits=3, **CASES[case])


@pytest.fixture(params=CASES)
def model(request):
    return find_cached_model(request.param)


ROWS = support.load_iris()[0][[1, 70, 141]]


def measure_with_qiskit(model, bind):
    states = [Statevector(bind(row)) for row in model.encode(ROWS)]
    if model.family in ("fidelity_kernel", "spectral"):
        stored = [Statevector(bind(row)) for row in model.record.pipeline.stage.stored]
        return [[abs(state.inner(other)) ** 2 for other in stored] for state in states]
    return [
        [state.expectation_value(Pauli(word[::-1])).real for word in model.observables] for state in states
    ]


def test_pennylane_export_matches_the_model(model):
    node = model.to_pennylane()
    np.testing.assert_allclose(node(model.encode(ROWS)), model.expectations(ROWS), atol=1e-9)
    np.testing.assert_allclose(node(model.encode(ROWS)[0]), model.expectations(ROWS)[0], atol=1e-9)


def test_torch_has_the_trained_weights_and_the_same_gradients_when_fast(model):
    gradients = []
    for fast in (False, True):
        module, inputs = model.to_torch(fast=fast), torch.tensor(model.encode(ROWS), requires_grad=True)
        outputs = module(inputs)
        np.testing.assert_allclose(outputs.detach(), model.expectations(ROWS), atol=1e-9)
        (outputs * torch.linspace(-1, 2, outputs.numel()).reshape(outputs.shape)).sum().backward()
        gradients.append(np.concatenate([inputs.grad.ravel(), module.weights.grad]))
    np.testing.assert_allclose(*gradients, atol=1e-9)


def test_qiskit_export_matches_the_model(model):
    circuit = model.to_qiskit()
    np.testing.assert_allclose(
        measure_with_qiskit(model, circuit.assign_parameters), model.expectations(ROWS), atol=1e-9
    )


def test_qasm_export_matches_the_model(model):
    bound = measure_with_qiskit(model, lambda row: qasm3.loads(model.to_qasm(row)))
    np.testing.assert_allclose(bound, model.expectations(ROWS), atol=1e-9)
    circuit = qasm3.loads(model.to_qasm())
    parametrised = measure_with_qiskit(
        model, lambda row: circuit.assign_parameters({f"x{i}": x for i, x in enumerate(row)})
    )
    np.testing.assert_allclose(parametrised, model.expectations(ROWS), atol=1e-9)


def test_drawing_shows_every_rotation(model):
    rotations = [gate for gate in model.record.pipeline.stage.circuit.gates if gate.angle]
    assert model.draw().count("R") == sum(2 if gate.name == "rzz" else 1 for gate in rotations)


def test_qasm_rejects_a_row_of_the_wrong_size(model):
    with pytest.raises(aqml.DataError, match="encode"):
        model.to_qasm(np.zeros(99))


def test_a_single_observable_still_gives_a_column():
    X, y = support.load_iris()
    model = support.run_search(X, y, max_qubits=1, n_trials=1)
    inputs, expected = model.encode(X[:5]), model.expectations(X[:5])
    assert expected.shape == (5, 1)
    for actual in (model.to_pennylane()(inputs), model.to_torch()(torch.tensor(inputs)).detach().numpy()):
        np.testing.assert_allclose(actual, expected, atol=1e-6, strict=True)
