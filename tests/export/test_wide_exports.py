"""Exports and descriptors of circuits that no state vector can hold."""

import msgspec
import numpy as np
import pytest
import torch
from qiskit import qasm3

import aqml
from aqml import export
from aqml.circuit import Circuit, Gate, NumpySimulator, create_pauli_word
from aqml.circuit.library.assembly import add_input_gains, chain_blocks
from aqml.circuit.library.descriptors import DESCRIPTOR_NAMES, DescriptorSampling, compute_descriptors
from aqml.circuit.library.embeddings import EMBEDDINGS
from aqml.circuit.library.layers import create_coupling_layer
from aqml.formats.model import MODEL_FORMAT
from aqml.pipeline.stages import Measurement, Overlap
from aqml_server.simulators import create_simulator
from tests import reference, support

N_QUBITS = 24
ROWS = np.random.default_rng(0).normal(scale=0.2, size=(3, N_QUBITS))


def create_stage(kind):
    """The last four qubits have no gate, so their cones read no input."""
    embedding = add_input_gains(EMBEDDINGS["angle"].build(N_QUBITS, N_QUBITS))
    edges = None if kind == "measurement" else [(qubit, qubit + 1) for qubit in range(0, N_QUBITS, 2)]
    circuit = chain_blocks(embedding, create_coupling_layer(N_QUBITS, edges)).__replace__(
        n_qubits=N_QUBITS + 4
    )
    weights = np.random.default_rng(1).normal(size=circuit.n_weights)
    if kind == "overlap":
        return Overlap(circuit, weights, ROWS[:2] + 0.1)
    return Measurement(circuit, weights, reference.create_local_observables(circuit.n_qubits, "YZ"))


@pytest.mark.parametrize("kind", ["measurement", "overlap"])
def test_pennylane_and_torch_match_the_simulator_and_each_other(kind):
    stage = create_stage(kind)
    expected, node = stage(ROWS, NumpySimulator()), export.to_pennylane(stage, "default.qubit")
    np.testing.assert_allclose(node(ROWS), expected, atol=1e-10)
    np.testing.assert_allclose(node(ROWS[0]), expected[0], atol=1e-10)
    gradients = []
    for simulator in (None, create_simulator()):
        module, inputs = export.to_torch(stage, simulator), torch.tensor(ROWS, requires_grad=True)
        outputs = module(inputs)
        np.testing.assert_allclose(outputs.detach(), expected, atol=1e-10)
        (outputs * torch.linspace(-1, 2, outputs.numel()).reshape(outputs.shape)).sum().backward()
        gradients.append(np.concatenate([inputs.grad.ravel(), module.weights.grad]))
    np.testing.assert_allclose(*gradients, atol=1e-9)


def test_qiskit_and_qasm_match_the_simulator_on_aer_mps():
    stage = create_stage("measurement")
    programs = [
        export.to_qiskit(stage).assign_parameters(ROWS[0]),
        qasm3.loads(export.to_qasm(stage, ROWS[1])),
    ]
    actual = reference.measure_with_mps(programs, stage.observables)
    np.testing.assert_allclose(actual, stage(ROWS[:2], NumpySimulator()), atol=1e-8)


def test_a_drawing_abbreviates_long_bases():
    words = (create_pauli_word(40, {0: "X"}), *reference.create_local_observables(40, "Z")[1:])
    drawing = export.draw(Measurement(EMBEDDINGS["angle"].build(40, 40), np.empty(0), words))
    assert drawing.count("RY") == 40
    assert drawing.endswith("Measured in X Z×39.")


def test_descriptors_that_exceed_the_cone_limit_are_omitted():
    bell_pairs = [gate for q in range(0, 40, 2) for gate in (Gate("h", (q,)), Gate("cx", (q, q + 1)))]
    arguments = NumpySimulator(), DescriptorSampling(samples=10)
    descriptors = compute_descriptors(Circuit(80, tuple(bell_pairs)), *arguments)
    assert tuple(descriptors) == DESCRIPTOR_NAMES[1:]
    assert descriptors["entanglement"] == pytest.approx(0.5)
    chain = Circuit(40, tuple(Gate("cx", (qubit, qubit + 1)) for qubit in range(39)))
    assert compute_descriptors(chain, *arguments) == {"parameters": 0, "entangling_layers": 1}


def test_a_model_file_holds_a_wide_circuit_within_the_cone_limit(tmp_path):
    X, y = support.load_iris()
    model, path = (
        support.run_search(X, y, families="reservoir", max_qubits=3, n_trials=1),
        tmp_path / "m.aqml",
    )
    record = model.record
    stage = record.pipeline.stage.__replace__(
        circuit=model.circuit.__replace__(n_qubits=156),
        observables=tuple(word.ljust(156, "I") for word in model.observables),
    )
    record = record.__replace__(pipeline=record.pipeline.__replace__(stage=stage))
    path.write_bytes(MODEL_FORMAT.pack(record))
    loaded = aqml.load(path)
    assert loaded.circuit.n_qubits == 156
    np.testing.assert_allclose(loaded.predict_proba(X), model.predict_proba(X), atol=1e-9)

    msgspec.structs.force_setattr(stage, "observables", ("Z" * 156, *stage.observables[1:]))
    path.write_bytes(MODEL_FORMAT.pack(record))
    with pytest.raises(aqml.ModelFileError, match="light cone of observable 0 has 156 qubits"):
        aqml.load(path)
