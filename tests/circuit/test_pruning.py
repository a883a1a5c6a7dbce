"""The removal of inert gates, against PennyLane's values and against matrices."""

import numpy as np
import pennylane as qml
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aqml.circuit import Circuit, Gate, NumpySimulator, Term, create_pauli_word
from aqml.circuit.library.assembly import chain_blocks
from aqml.circuit.library.embeddings import EMBEDDINGS
from aqml.circuit.library.layers import LAYERS
from aqml.circuit.light_cones import trace_dependencies
from aqml.circuit.pruning import prune_circuit
from aqml.export import to_qiskit
from aqml.pipeline.stages import Measurement, Overlap
from tests import reference


@st.composite
def generate_sparse_cases(draw):
    """Cases with many inert gates: qubits that start in |0⟩ or |+⟩, repeated gates, and local observables."""
    circuit, words, inputs, weights = draw(reference.generate_cases(max_qubits=4))
    qubit_count, rng = circuit.n_qubits, np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    gates = [Gate("h", (qubit,)) for qubit in range(qubit_count) if rng.random() < 0.3]
    for gate in circuit.gates[draw(st.integers(0, qubit_count)) :]:
        gates += [gate, *gates[-2:-1] * (rng.random() < 0.2)]
    if draw(st.booleans()):
        letter = draw(st.sampled_from("XYZ"))
        words = tuple(
            create_pauli_word(qubit_count, {q: letter}) for q in range(1 + len(words) % qubit_count)
        )
    return circuit.__replace__(gates=tuple(gates)), words, inputs[:4], weights


@given(generate_sparse_cases())
def test_pruning_never_changes_an_expectation(case):
    circuit, words, inputs, weights = case
    stage = Measurement(circuit, weights, words).remove_inert_gates()
    expected = reference.compute_expectations(circuit, words, inputs, weights)
    actual = stage(inputs, NumpySimulator())
    np.testing.assert_allclose(actual, np.broadcast_to(expected, actual.shape), atol=1e-10)
    assert stage.remove_inert_gates().circuit is stage.circuit


@given(generate_sparse_cases())
def test_pruning_never_changes_an_overlap(case):
    circuit, _, inputs, weights = case
    stage = Overlap(circuit, weights, inputs).remove_inert_gates()
    states = np.broadcast_to(
        reference.compute_states(circuit, inputs, weights), (len(inputs), 2**circuit.n_qubits)
    )
    np.testing.assert_allclose(
        stage(inputs, NumpySimulator()), np.abs(states @ states.conj().T) ** 2, atol=1e-10
    )


@given(generate_sparse_cases())
def test_no_remaining_gate_is_outside_the_light_cones_or_commutes_to_the_measurement(case):
    circuit, words, inputs, weights = case
    stage, wires = Measurement(circuit, weights, words).remove_inert_gates(), range(circuit.n_qubits)
    assert all(trace_dependencies(stage.circuit, words).gate_dependents)
    assert {term.weight for gate in stage.circuit.gates for term in gate.angle} - {None} == set(
        range(stage.n_weights)
    )
    later_matrices = [
        qml.pauli.pauli_word_to_matrix(qml.pauli.string_to_pauli_word(word), {q: q for q in wires})
        for word in words
    ]
    for gate, angle in reversed(list(stage.circuit.bind(inputs[0], stage.weights))):
        operation = reference.PENNYLANE_GATES[gate.name](*([] if angle is None else [1.0]), wires=gate.wires)
        matrix = qml.matrix(operation, wire_order=wires)
        if len(gate.wires) == 2:
            assert not all(np.allclose(matrix @ later, later @ matrix) for later in later_matrices), gate
        later_matrices.append(matrix)


def test_diagonal_entanglers_before_a_z_measurement_are_removed():
    circuit = chain_blocks(EMBEDDINGS["angle"].build(4, 4), LAYERS["sim3"](4, 0))
    pruned, weight_indices = prune_circuit(circuit, reference.create_local_observables(4, "Z"))
    assert [gate.name for gate in pruned.gates] == ["ry"] * 4 + ["rx"] * 4
    assert weight_indices == [0, 1, 2, 3]
    assert prune_circuit(circuit, reference.create_local_observables(4, "X"))[0].n_two_qubit_gates == 3


@pytest.mark.parametrize(
    ("gates", "words"),
    [
        ([("cx", (1, 0))], ("ZZ", "XI")),
        ([("rzz", (0, 1))], ("XI",)),
        ([("ry", (1,)), ("cz", (0, 1)), ("rz", (0,)), ("cz", (1, 0))], ("XI",)),
        ([("ry", (1,)), ("rzz", (0, 1))], ("XX", "ZI")),
        ([("ry", (1,)), ("crx", (0, 1))], ("ZX",)),
    ],
    ids=["control in zero", "partner in zero", "cancelling pair", "even anticommutation", "target axis"],
)
def test_two_qubit_gate_without_an_entangling_effect_is_removed(gates, words):
    angle = (Term(weight=0),)
    gates = [Gate(name, wires, angle * ("r" in name)) for name, wires in [("ry", (0,)), *gates]]
    assert prune_circuit(Circuit(2, tuple(gates), n_weights=1), words)[0].n_two_qubit_gates == 0


def test_last_layer_cancels_out_of_an_overlap():
    embedding = EMBEDDINGS["angle"].build(3, 3)
    assert prune_circuit(chain_blocks(embedding, LAYERS["strong"](3, 0)), None)[0].gates == embedding.gates


def test_qiskit_export_takes_the_inputs_of_removed_gates():
    stage = Measurement(EMBEDDINGS["dense_angle"].build(2, 4), np.zeros(0), ("ZI", "IZ")).remove_inert_gates()
    assert len(stage.circuit.gates) == 2
    assert to_qiskit(stage).assign_parameters([1.0, 2.0, 3.0, 4.0]).global_phase == 0
