"""Angles and states reach the circuit as given. Qiskit generates the data and checks the circuits."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.circuit.library import efficient_su2, pauli_feature_map, zz_feature_map
from qiskit.quantum_info import Operator, Statevector, random_unitary
from sklearn import datasets
from sklearn.preprocessing import minmax_scale, scale

import aqml
from aqml.circuit import NumpySimulator
from aqml.circuit.library.embeddings import ALL_EMBEDDINGS, create_state_embedding
from aqml.circuit.library.lowering import lower_templates
from aqml.circuit.observables import group_by_basis, list_pauli_words
from aqml.pipeline.stages import Measurement
from tests import support
from tests.model.test_privacy import compute_recovered_fraction, list_stored_numbers


def compute_states(circuit, rows, weights=()):
    return NumpySimulator().states(circuit, circuit.encode(np.atleast_2d(rows)), np.array(weights, float))


def assert_same_state(actual, qiskit_circuit):
    assert abs(np.vdot(actual, Statevector(qiskit_circuit).reverse_qargs().data)) == pytest.approx(
        1, abs=1e-9
    )


def make_ad_hoc_data(row_count, seed=0, qubit_count=2):
    """The data of Havlíček et al.: the sign of a random observable after the ZZ feature map, with a gap."""
    X = np.random.default_rng(seed).uniform(0, 2 * np.pi, (6 * row_count, qubit_count))
    states = compute_states(ALL_EMBEDDINGS["zz_full"].build(qubit_count, qubit_count), X)
    parities = 1.0 - 2 * (np.bitwise_count(np.arange(2**qubit_count)) % 2)
    values = np.abs(states @ random_unitary(2**qubit_count, seed).data) ** 2 @ parities
    rows = np.flatnonzero(np.abs(values) > 0.3)[:row_count]
    return X[rows], values[rows] > 0


def make_coset_data(row_count, seed=0, qubit_count=6):
    """The data of Glick et al.: each class is one rotation times random stabilisers of a line's graph state."""
    rng = np.random.default_rng(seed)
    labels = np.arange(row_count) % 2
    angles = rng.uniform(-0.35, 0.35, (2, qubit_count, 2))[labels]
    has_x = rng.integers(2, size=(row_count, qubit_count))
    has_z = has_x @ (np.eye(qubit_count, k=1) + np.eye(qubit_count, k=-1)) % 2
    angles[..., 1] *= 1 - 2 * has_x
    angles -= np.pi / 2 * np.stack([has_x, has_z], axis=-1)
    return angles.reshape(row_count, -1) + rng.normal(0, 0.1, (row_count, 2 * qubit_count)), labels


@pytest.mark.parametrize("qubit_count", [2, 3, 4])
def test_full_zz_embedding_matches_qiskit(qubit_count):
    x = np.random.default_rng(0).uniform(0, 2 * np.pi, qubit_count)
    state = compute_states(ALL_EMBEDDINGS["zz_full"].build(qubit_count, qubit_count), x)[0]
    assert_same_state(state, zz_feature_map(qubit_count, reps=2, entanglement="full").assign_parameters(x))


def test_covariant_embedding_has_the_kernel_of_the_graph_state_on_the_coupling_map():
    edges, (X, y) = [(0, 2), (1, 2), (2, 3)], make_coset_data(12, qubit_count=4)
    embedding = support.create_adapter(X, y, coupling_map=edges, embeddings="covariant").context.embeddings[
        "covariant"
    ]
    expected_states = []
    for row in X:
        circuit = QuantumCircuit(4)
        circuit.h(range(4))
        circuit.cz(*zip(*edges, strict=True))
        for qubit in range(4):
            circuit.rz(-2 * row[2 * qubit + 1], qubit)
            circuit.rx(-2 * row[2 * qubit], qubit)
        expected_states.append(Statevector(circuit).data)
    actual, expected = (
        np.abs(states @ states.conj().T)
        for states in (compute_states(embedding.build(4, 8), X), np.array(expected_states))
    )
    np.testing.assert_allclose(actual, expected, atol=1e-10)


def test_pauli_expectations_give_the_fidelity_kernel():
    circuit, X = ALL_EMBEDDINGS["zz_full"].build(3, 3), np.random.default_rng(0).normal(size=(5, 3))
    words, states = list_pauli_words(3), compute_states(circuit, X)
    values = Measurement(circuit, np.zeros(0), words)(X, NumpySimulator())
    np.testing.assert_allclose((1 + values @ values.T) / 8, np.abs(states @ states.conj().T) ** 2, atol=1e-10)
    assert len(group_by_basis(words)) == 27


@pytest.mark.parametrize(
    ("make_data", "embedding"), [(make_ad_hoc_data, "zz_full"), (make_coset_data, "covariant")]
)
@pytest.mark.slow
def test_first_trials_find_the_embedding_and_store_no_row(make_data, embedding):
    X, y = make_data(300)
    model = support.run_search(X[:80], y[:80], n_trials=6, n_seeds=1)
    assert (model.settings["embedding"], model.settings["scaling"]) == (embedding, "none")
    assert model.score(X[80:], y[80:]) > 0.95
    assert not np.isin(X[:80].round(9), list_stored_numbers(model.record).round(9)).any()


@pytest.mark.parametrize("family", ["projected_kernel", "fidelity_kernel"])
def test_no_row_is_recovered_from_the_landmarks_of_a_covariant_kernel(family):
    X, y = make_coset_data(50, qubit_count=8)
    adapter = support.create_adapter(X, y, families=family, embeddings="covariant", shots="exact")
    params = adapter.resolve_params(
        next(settings for settings in adapter.build_portfolio() if settings["unscaled"])
    )
    predictor = adapter.refit(params, len(X), np.inf).predictor
    if kernel := predictor.readout.kernel:
        landmarks, rows = kernel.centres, predictor.stage(X, NumpySimulator())
    else:
        landmarks, rows = predictor.stage.stored, X
    assert compute_recovered_fraction(landmarks, rows) < 0.1


@pytest.mark.parametrize("transform", [np.asarray, scale, minmax_scale, lambda X: minmax_scale(X, (-1, 1))])
@pytest.mark.parametrize(
    "load",
    [
        datasets.load_iris,
        datasets.load_wine,
        lambda return_X_y: datasets.make_moons(300, noise=0.25, random_state=0),
    ],
)
def test_ordinary_table_gets_no_unscaled_candidate(load, transform):
    X, y = load(return_X_y=True)
    adapter = support.create_adapter(transform(X), y)
    assert not any("unscaled" in settings for settings in adapter.build_portfolio())
    assert "zz_full" not in adapter.context.embeddings


@given(st.integers(2, 17), st.booleans(), st.integers(0, 100))
def test_state_embedding_prepares_the_row(amplitude_count, is_complex, seed):
    rng = np.random.default_rng(seed)
    state = rng.normal(size=(amplitude_count, 2)) @ [1, 1j * is_complex] * (rng.random(amplitude_count) < 0.8)
    state[rng.integers(amplitude_count)] = -1
    features, qubit_count = (
        state.view(float) if is_complex else state.real,
        int(np.ceil(np.log2(amplitude_count))),
    )
    prepared = compute_states(create_state_embedding(is_complex).build(qubit_count, len(features)), features)[
        0
    ]
    assert abs(np.vdot(prepared[:amplitude_count], state)) == pytest.approx(np.linalg.norm(state))


@pytest.mark.parametrize("is_file", [False, True])
@pytest.mark.slow
def test_complex_states_are_classified_by_a_relative_phase(is_file, tmp_path):
    rng = np.random.default_rng(0)
    y = np.arange(120) % 2
    states = np.zeros((120, 4), complex)  # two columns are constant, and are still amplitudes
    states[:, 0], states[:, 3] = 1, np.exp(1j * (np.pi * (y - 0.5) + rng.normal(0, 0.3, 120)))
    states *= np.exp(1j * rng.uniform(0, 7, (120, 1)))
    table = states
    if is_file:
        pd.DataFrame(states, columns=list("abcd")).to_csv(table := tmp_path / "states.csv", index=False)
    model = support.run_search(table, y, preprocessing="none", embeddings="amplitude", n_trials=2, n_seeds=1)
    model.save(tmp_path / "m.aqml")
    assert model.n_qubits == 2
    assert np.array_equal(aqml.load(tmp_path / "m.aqml").predict(table), y)
    assert model.to_html()
    with pytest.raises(aqml.DataError, match="preprocessing='none'"):
        support.create_adapter(states, y)


@pytest.mark.parametrize(
    ("circuit", "role"),
    [
        (zz_feature_map(3), "embedding"),
        (pauli_feature_map(2, paulis=["X", "YZ"]), "embedding"),
        (efficient_su2(3, reps=1), "layer"),
    ],
    ids=["zz", "pauli", "su2"],
)
def test_qiskit_circuit_is_lowered_to_the_same_state(circuit, role):
    [name], templates = lower_templates([circuit], role, 10)
    values = np.random.default_rng(0).normal(size=circuit.num_parameters)
    arguments = (values,) if role == "embedding" else (np.zeros(0), values)
    assert_same_state(
        compute_states(templates[name][circuit.num_qubits], *arguments)[0], circuit.assign_parameters(values)
    )


@pytest.mark.slow
def test_search_takes_qiskit_circuits():
    layer = QuantumCircuit(2)
    layer.unitary(Operator(random_unitary(4, seed=0)), [0, 1])
    layer.ry(Parameter("w"), 0)
    model = support.run_search(
        *support.load_iris(), embeddings=zz_feature_map(2), layers=layer, n_trials=2, n_seeds=1
    )
    assert (model.n_qubits, model.settings["layer_1"]) == (2, "custom:circuit")


@pytest.mark.parametrize(
    ("add_operation", "message"),
    [
        (lambda circuit: circuit.h(0), "no parameters"),
        (lambda circuit: circuit.rx(Parameter("x").sin(), 0), "is not a sum"),
        (lambda circuit: (circuit.rx(Parameter("x"), 0), circuit.measure_all()), "'measure'"),
    ],
)
def test_unsupported_qiskit_embedding_is_refused(add_operation, message):
    add_operation(circuit := QuantumCircuit(1))
    with pytest.raises(aqml.OptionError, match=message):
        lower_templates([circuit], "embedding", 10)
