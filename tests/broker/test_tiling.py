"""The layout and decoding of tiled jobs, on snapshots in this process."""

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aqml.circuit import GATES, Circuit, Gate, Term
from aqml.circuit.chips import get_reference_chip
from aqml.circuit.experiments import Experiment
from aqml.circuit.inputs import create_plain_inputs
from aqml.circuit.library.assembly import chain_blocks
from aqml.circuit.library.embeddings import EMBEDDINGS
from aqml.circuit.library.layers import LAYERS, create_coupling_layer
from aqml.circuit.observables import list_z_words
from aqml.circuit.tiling import count_copies, count_executed_circuits
from aqml_server.broker import packing, templates
from aqml_server.broker.devices.registry import load_free_device
from aqml_server.broker.ibm.submissions import ResultManifest
from aqml_server.broker.tiling import decoding
from tests import reference
from tests.broker.helpers import CIRCUIT, compute_exact_values, make_experiment


def pack_experiments(experiments, shots, device_name="fake:kingston"):
    device = load_free_device(device_name)
    all_batches = [templates.lower_experiment(experiment, "", True) for experiment in experiments]
    batches = [batch for batches in all_batches for batch in batches]
    return all_batches, packing.pack_jobs(batches, (), device, shots, device.chip)


def run_tiled(experiments, shots, device_name="fake:kingston"):
    """Return each experiment's values, and the payloads."""
    all_batches, payloads = pack_experiments(experiments, shots, device_name)
    device, rng = load_free_device(device_name), np.random.default_rng(0)
    results, faulty_qubits = decoding.decode_outcomes(
        (pub.manifest, device.sample(pub.compiled, pub.angles, shots, rng))
        for payload in payloads
        for pub in payload.pubs
    )
    assert not faulty_qubits
    pairs = zip(experiments, all_batches, strict=True)
    return [templates.compute_values(*pair, results) for pair in pairs], payloads


def create_random_experiment(qubit_count, seed):
    """Its gates may leave it disconnected, or need routing."""
    rng, gates = np.random.default_rng(seed), []
    names = [name for name, gate_type in GATES.items() if gate_type.n_wires <= qubit_count]
    for index, name in enumerate(["ry"] * qubit_count + list(rng.choice(names, 7))):
        wires = [index] if index < qubit_count else rng.permutation(qubit_count)[: GATES[name].n_wires]
        gates.append(Gate(str(name), tuple(map(int, wires)), (Term(input=index),) * GATES[name].rotation))
    circuit = Circuit(qubit_count, tuple(gates), create_plain_inputs(len(gates)))
    observables = tuple("".join(rng.choice(list("IXYZ"), qubit_count)) for _ in range(3))
    return Experiment(circuit, np.empty(0), rng.normal(size=(8, len(gates))), observables)


@settings(max_examples=8)
@given(st.lists(st.tuples(st.integers(1, 5), st.integers(0, 1000)), min_size=1, max_size=2))
def test_random_circuits_give_their_exact_values_on_tiles(cases):
    experiments = [create_random_experiment(*case) for case in cases]
    all_values, [payload] = run_tiled(experiments, 4000)
    assert all(pub.manifest.tiling for pub in payload.pubs)
    for experiment, values in zip(experiments, all_values, strict=True):
        np.testing.assert_allclose(values, compute_exact_values(experiment), atol=0.15)


def test_a_wide_circuit_on_the_coupling_edges_is_tiled_without_routing():
    edges = load_free_device("fake:kingston").get_noise_profile().get_coupling_edges(19)
    circuit = chain_blocks(EMBEDDINGS["angle"].build(19, 19), create_coupling_layer(19, edges))
    rng, observables = np.random.default_rng(0), reference.create_local_observables(19, "YZ")
    experiment = Experiment(
        circuit, rng.normal(size=circuit.n_weights), rng.normal(size=(6, 19)), observables
    )
    [values], [payload] = run_tiled([experiment], 4000)
    [pub] = payload.pubs
    tile_count = pub.compiled.template.n_qubits // 19
    assert tile_count > 1
    assert pub.compiled.native.count_ops()["cz"] == 2 * len(edges) * tile_count
    np.testing.assert_allclose(values, compute_exact_values(experiment), atol=0.1)


def test_qubits_that_a_fake_device_does_not_sample_fail_no_check():
    circuit = chain_blocks(EMBEDDINGS["angle"].build(8, 8), create_coupling_layer(8))
    rng = np.random.default_rng(0)
    experiment = Experiment(
        circuit, rng.normal(size=circuit.n_weights), rng.normal(size=(6, 8)), ("IIYIIIII",)
    )
    [values], [payload] = run_tiled([experiment], 4000)
    assert payload.usage.circuits == 3
    np.testing.assert_allclose(values, compute_exact_values(experiment), atol=0.1)


def test_the_attenuation_correction_brings_the_tiles_closer_together(monkeypatch):
    circuit, rng = chain_blocks(CIRCUIT, LAYERS["sim14"](3, 1)), np.random.default_rng(0)
    weights, inputs = rng.normal(size=circuit.n_weights), rng.normal(size=(600, circuit.n_inputs))
    experiment = Experiment(circuit, weights, inputs, list_z_words(3))
    exact_values = compute_exact_values(experiment)
    [batch] = templates.lower_experiment(experiment, "", True)

    def measure_tile_attenuations():
        [values], [payload] = run_tiled([experiment], 4000)
        manifest = payload.pubs[0].manifest
        tile_count = len(manifest.tiling.groups[0].physical_qubits)
        masks = (np.isin(batch.keys, manifest.keys[tile::tile_count]) for tile in range(tile_count))
        return [np.sum(values[rows] * exact_values[rows]) / np.sum(exact_values[rows] ** 2) for rows in masks]

    corrected = measure_tile_attenuations()
    monkeypatch.setattr(decoding, "fit_error_scale", lambda *_: 0.0)
    uncorrected = measure_tile_attenuations()
    assert np.std(corrected) < 0.8 * np.std(uncorrected)
    assert np.mean(corrected) == pytest.approx(uncorrected[0], abs=0.02)  # the first tile is the best


def test_rows_go_to_the_same_tiles_in_any_order():
    experiment = make_experiment(100)
    [[batch]], [payload] = pack_experiments([experiment], 100)
    _, [reversed_payload] = pack_experiments([experiment.__replace__(inputs=experiment.inputs[::-1])], 100)
    keys = payload.pubs[0].manifest.keys
    assert keys == reversed_payload.pubs[0].manifest.keys
    assert abs(np.corrcoef(list(map(keys.index, batch.keys)), range(100))[0, 1]) < 0.3


@pytest.mark.parametrize(("row_count", "shots"), [(1, 1024), (2, 1024), (150, 32), (3000, 128)])
def test_the_cost_model_counts_the_circuits_that_are_packed(row_count, shots):
    experiment = make_experiment(row_count, observables=("ZZZ", "XXX", "YYY"))
    _, [payload] = pack_experiments([experiment], shots)
    copy_count = count_copies(load_free_device("fake:kingston").chip, experiment.circuit)
    assert payload.usage.circuits == count_executed_circuits(3 * row_count, copy_count, shots)


def test_different_circuits_share_one_executed_circuit():
    _, [payload] = pack_experiments([create_random_experiment(size, 0) for size in (1, 2, 3)], 1024)
    [pub] = payload.pubs
    assert (len(pub.manifest.tiling.groups), pub.manifest.tiling.check_circuit_count) == (3, 2)
    assert payload.usage.circuits <= 4


def test_each_job_of_a_split_layout_has_its_own_checks(monkeypatch):
    monkeypatch.setattr(packing, "MAX_SHOTS_PER_JOB", 600_000)
    experiment = make_experiment(200)
    [values], payloads = run_tiled([experiment], 4000)
    assert len(payloads) > 1
    assert all(payload.load <= 1 for payload in payloads)
    assert {pub.manifest.tiling.check_circuit_count for payload in payloads for pub in payload.pubs} == {2}
    np.testing.assert_allclose(values, compute_exact_values(experiment), atol=0.15)


def test_the_reference_chip_has_the_coupling_map_of_kingston():
    assert get_reference_chip("heron").edges == load_free_device("fake:kingston").chip.edges


def test_a_ledger_manifest_of_release_0_1_0_is_read():
    text = '{"calibration":"c","pubs":[[["a","b"],[[0.1,0.2]]]],"in_session":false}'
    [pub] = msgspec.json.decode(text, type=ResultManifest).pubs
    results, _ = decoding.decode_outcomes([(pub, np.array([[0, 1], [1, 1]], dtype=np.uint16))])
    assert pub.get_outcome_shape(2) == (2, 2)
    assert (results["b"].outcomes.tolist(), results["b"].flips.tolist()) == ([1, 1], [[0.1, 0.2]])
