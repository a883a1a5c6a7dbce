"""Circuits of more than 16 qubits on each kind of device."""

import numpy as np
import pytest
from qiskit_aer import AerSimulator

import aqml
from aqml.circuit import Circuit, Gate, NumpySimulator, Term, create_pauli_word
from aqml.circuit.experiments import Experiment
from aqml.circuit.library.assembly import chain_blocks
from aqml.circuit.library.embeddings import EMBEDDINGS
from aqml.circuit.library.layers import LAYERS, create_coupling_layer
from aqml.formats.execution import ExecutionRequest
from aqml_server.broker import templates
from aqml_server.broker.devices.fake_device import split_components
from aqml_server.broker.devices.qiskit_device import select_parameter_values
from aqml_server.broker.devices.registry import load_free_device
from aqml_server.broker.tiling.decoding import create_shot_results
from aqml_server.simulators.noise import compute_attenuation
from aqml_server.store.ledger import Account
from tests import reference
from tests.broker.helpers import create_broker

SHOTS = 4000


def create_wide_experiment(n_qubits, edges, letters="YZ", extra_observables=()):
    circuit = chain_blocks(
        EMBEDDINGS["angle"].build(n_qubits, n_qubits), create_coupling_layer(n_qubits, edges)
    )
    rng = np.random.default_rng(0)
    observables = reference.create_local_observables(n_qubits, letters) + extra_observables
    return Experiment(
        circuit, rng.normal(size=circuit.n_weights), rng.normal(size=(2, n_qubits)), observables
    )


def simulate_exactly(case):
    return NumpySimulator().expectations(case.circuit, case.observables, case.inputs, case.weights)


def sample_values(device, case, shots=SHOTS):
    batches, results, rng = templates.lower_experiment(case, "", True), {}, np.random.default_rng(0)
    for batch in batches:
        compiled = device.compile(batch.template)
        results |= create_shot_results(
            batch.keys, compiled.readout_error_rates, device.sample(compiled, batch.angles, shots, rng)
        )
    return templates.compute_values(case, batches, results)


@pytest.mark.parametrize("plugin", ["default.qubit", "lightning.qubit"])
def test_pennylane_devices_sample_a_connected_circuit_by_light_cones(plugin):
    correlation = create_pauli_word(40, {15: "Y", 16: "Y"})
    case = create_wide_experiment(40, None, extra_observables=(correlation,))
    values = sample_values(load_free_device(f"pennylane:{plugin}"), case)
    np.testing.assert_allclose(values, simulate_exactly(case), atol=5 / np.sqrt(SHOTS))


@pytest.mark.slow
def test_a_layer_on_the_coupling_edges_runs_on_kingston_without_routing():
    device = load_free_device("fake:kingston")
    profile = device.get_noise_profile()
    assert profile.n_qubits == 156
    assert profile.readout_errors[:140].max() < 0.1 < profile.readout_errors[-10:].max()
    assert profile.one_qubit_errors[:140].max() < 0.01
    edges = profile.get_coupling_edges(140)
    case = create_wide_experiment(140, edges, "Y")
    [batch] = templates.lower_experiment(case, "", True)
    assert len(edges) > 130
    assert device.compile(batch.template).native.count_ops()["cz"] == 2 * len(edges)
    attenuation, _ = compute_attenuation(profile, case.circuit, case.observables)
    assert attenuation.min() > 0.9
    errors = sample_values(device, case) - simulate_exactly(case)
    assert np.abs(errors).max() < 0.2
    assert errors.std() < 0.03


@pytest.mark.parametrize("name", ["fake:manila", "fake:sherbrooke"])
def test_pauli_transfer_sampling_matches_aer_density_matrices(name):
    circuit = chain_blocks(EMBEDDINGS["iqp"].build(3, 3), LAYERS["sim14"](3, 0))
    rng, device, shots = np.random.default_rng(0), load_free_device(name), 4_000_000
    case = Experiment(circuit, rng.normal(size=circuit.n_weights), rng.normal(size=(1, 6)), ("XYZ",))
    [batch] = templates.lower_experiment(case, "", True)
    compiled = device.compile(batch.template)
    [(qubits, program, clbits)] = split_components(compiled.native)
    measured = {
        clbit: program.find_bit(m.qubits[0]).index for clbit, m in zip(clbits, program.data[-3:], strict=True)
    }
    program = program.assign_parameters(select_parameter_values(program, batch.angles)[0])
    program.remove_final_measurements()
    program.save_probabilities([measured[clbit] for clbit in range(3)])
    simulator = AerSimulator(method="density_matrix", noise_model=device.create_noise_model(qubits))
    probabilities = simulator.run(program, shots=1).result().data()["probabilities"]
    first, second, third = ([[1 - zero, one], [zero, 1 - one]] for zero, one in compiled.readout_error_rates)
    expected = np.kron(third, np.kron(second, first)) @ probabilities
    frequencies = np.bincount(device.sample(compiled, batch.angles, shots, rng)[0]) / shots
    np.testing.assert_allclose(frequencies, expected, atol=2 / np.sqrt(shots))


@pytest.mark.parametrize("qubit_count", [9, 11], ids=["Pauli transfer", "Aer"])
def test_a_fake_device_samples_a_deep_circuit(qubit_count):
    gates = (Gate("ry", (0,), (Term(1.0),)), *(Gate("cx", (q, q + 1)) for q in range(qubit_count - 1)))
    observables = "Z" * qubit_count, create_pauli_word(qubit_count, {0: "Z", qubit_count - 1: "Z"})
    case = Experiment(Circuit(qubit_count, gates), np.empty(0), np.empty((1, 0)), observables)
    values = sample_values(load_free_device("fake:kingston"), case)
    np.testing.assert_allclose(values, [[np.cos(1), 1]], atol=0.1)


def test_observables_that_join_too_many_qubits_are_rejected_by_a_simulated_device():
    pairs = tuple(create_pauli_word(30, {qubit: "Y", qubit + 1: "Y"}) for qubit in range(29))
    case = create_wide_experiment(30, None, "", pairs)
    for name in ("pennylane:default.qubit", "fake:kingston"):
        with pytest.raises(aqml.DeviceError, match="jointly measured qubits"):
            sample_values(load_free_device(name), case)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["ibm:ibm_wide", "pennylane:default.qubit"])
async def test_the_broker_returns_and_caches_outcomes_of_70_bits(device, wide_ibm, tmp_path):
    edge = load_free_device("fake:kingston").get_noise_profile().get_coupling_edges(70)[-1]
    case = create_wide_experiment(70, [edge], "Y", (create_pauli_word(70, {3: "Z", 69: "Z"}),))
    request, account = ExecutionRequest((case,), device, SHOTS, seed=0), Account("ada", "one", 500)
    async with create_broker(tmp_path, wide_ibm) as broker:
        first = await broker.run(request, account)
        cached = await broker.run(request, account.__replace__(job="two"))
    np.testing.assert_allclose(first.values[0], simulate_exactly(case), atol=5 / np.sqrt(SHOTS))
    np.testing.assert_array_equal(cached.values[0], first.values[0])
    assert (first.usage.circuits, cached.usage.circuits) == (4, 0)


def test_cache_keys_are_those_of_release_0_1_0():
    case = Experiment(EMBEDDINGS["angle"].build(8, 1), np.empty(0), np.ones((1, 1)), ("X" * 8,))
    [batch] = templates.lower_experiment(case, "ada ibm:ibm_small 1000 ", False)
    assert batch.keys == ["431c9cd85fda4d52718ed5f45d3d6f05"]
