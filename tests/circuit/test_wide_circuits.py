import numpy as np
import pytest
import scipy.stats

from aqml.circuit import Circuit, Gate, NumpySimulator, ShotExecutor, Term, create_pauli_word
from aqml.circuit.experiments import Experiment
from aqml.circuit.library.assembly import add_input_gains, chain_blocks
from aqml.circuit.library.embeddings import EMBEDDINGS
from aqml.circuit.library.layers import LAYERS, create_coupling_layer
from aqml.circuit.light_cones import trace_dependencies
from aqml.pipeline.stages import Measurement, Overlap
from aqml_server.simulators.metering import MeteredDevice
from aqml_server.simulators.numba.binomial import sample_frequencies
from aqml_server.simulators.numba.simulator import NumbaSimulator
from tests import reference

each_simulator = pytest.mark.parametrize(
    "simulator", [NumpySimulator(), NumbaSimulator()], ids=["numpy", "numba"]
)


def create_layers(kind, n_qubits):
    ladder = [(qubit, qubit + step) for step in (1, 3) for qubit in range(0, n_qubits - step, step)]
    return {
        "product": [LAYERS["sim1"](n_qubits, 0)],
        "rzz": [create_coupling_layer(n_qubits, ladder)],
        "mixed": [
            create_coupling_layer(n_qubits, gate="cry"),
            LAYERS["sim12"](n_qubits, 0),
        ],
    }[kind]


def create_case(kind, n_qubits=60, row_count=2):
    embedding = add_input_gains(EMBEDDINGS["angle"].build(n_qubits, n_qubits))
    circuit, rng = chain_blocks(embedding, *create_layers(kind, n_qubits)), np.random.default_rng(0)
    observables = (
        *reference.create_local_observables(n_qubits),
        create_pauli_word(n_qubits, {0: "X", n_qubits - 1: "Y"}),
    )
    return circuit, observables, rng.normal(size=(row_count, n_qubits)), rng.normal(size=circuit.n_weights)


@pytest.mark.parametrize("kind", ["product", "rzz", "mixed"])
def test_expectations_at_60_qubits_match_aer_mps(kind):
    case = create_case(kind)
    expected = reference.compute_mps_expectations(*case)
    for simulator in (NumpySimulator(), NumbaSimulator()):
        np.testing.assert_allclose(simulator.expectations(*case), expected, atol=1e-8, rtol=0)


@pytest.mark.parametrize("kind", ["product", "rzz", "mixed"])
def test_gradients_at_60_qubits_match_finite_differences_of_aer_mps(kind):
    circuit, observables, inputs, weights = case = create_case(kind)
    values, pull_back = NumbaSimulator().differentiate(*case)
    rng, step = np.random.default_rng(1), 1e-5
    cotangent, input_direction, weight_direction = (
        rng.normal(size=a.shape) for a in (values, inputs, weights)
    )
    after, before = (
        reference.compute_mps_expectations(
            circuit, observables, inputs + shift * input_direction, weights + shift * weight_direction
        )
        for shift in (step, -step)
    )
    gradients = pull_back(cotangent)
    derivative = np.vdot(gradients.inputs, input_direction) + gradients.weights @ weight_direction
    np.testing.assert_allclose(values, (after + before) / 2, atol=1e-7)
    assert derivative == pytest.approx(np.vdot(cotangent, after - before) / (2 * step), abs=1e-5)


@each_simulator
def test_overlaps_of_a_wide_product_circuit_match_the_closed_form(simulator):
    inputs = np.random.default_rng(0).normal(scale=0.1, size=(5, 156))
    expected = np.prod(np.cos((inputs[:, None] - inputs[:3]) / 2) ** 2, axis=2)
    actual = simulator.overlaps(EMBEDDINGS["angle"].build(156, 156), inputs, inputs[:3], np.empty(0))
    np.testing.assert_allclose(actual, expected, atol=1e-12)


@pytest.mark.parametrize(("gate", "expected_width"), [("rzz", 3), ("crz", 3), ("cry", 4)])
def test_a_coupling_layer_on_a_line_has_small_light_cones(gate, expected_width):
    layer = create_coupling_layer(156, gate=gate)
    assert sorted((gate.angle[0].weight, gate.wires) for gate in layer.gates) == [
        (index, (index, index + 1)) for index in range(155)
    ]
    masks = trace_dependencies(layer, reference.create_local_observables(156)).qubit_masks
    assert max(mask.bit_count() for mask in masks) == expected_width


@each_simulator
def test_a_light_cone_or_factor_over_the_limit_is_rejected(simulator):
    circuit = Circuit(156, tuple(Gate("cx", (qubit, qubit + 1)) for qubit in range(155)))
    inputs, weights = np.empty((1, 0)), np.empty(0)
    at_limit, over_limit = (create_pauli_word(156, {qubit: "Z"}) for qubit in (15, 16))
    assert simulator.expectations(circuit, (at_limit,), inputs, weights) == 1
    for call in (
        lambda words: simulator.expectations(circuit, words, inputs, weights),
        lambda words: ShotExecutor(simulator, 1, None).expectations(circuit, words, inputs, weights),
        lambda words: NumbaSimulator().differentiate(circuit, words, inputs, weights),
        lambda words: Measurement(circuit, weights, words),
        lambda words: Experiment(circuit, weights, inputs, words),
    ):
        with pytest.raises(ValueError, match="observable 1 has 17 qubits, and the limit is 16"):
            call((at_limit, over_limit))
    for call in (
        lambda: simulator.overlaps(circuit, inputs, inputs, weights),
        lambda: Overlap(circuit, weights, inputs),
        lambda: Experiment(circuit, weights, inputs, stored=inputs),
    ):
        with pytest.raises(ValueError, match="connect 156 qubits"):
            call()
    with pytest.raises(ValueError, match="at most 16 qubits"):
        simulator.states(circuit, inputs, weights)
    with pytest.raises(ValueError, match="1 to 156 qubits"):
        Circuit(157, ())


@pytest.mark.parametrize("kind", ["product", "rzz"])
def test_wide_circuits_have_binomial_shot_noise(kind):
    circuit, observables, inputs, weights = create_case(kind, n_qubits=20, row_count=1)
    exact = NumpySimulator().expectations(circuit, observables, inputs, weights)[0]
    shots, repeats, rng = 200, 4000, np.random.default_rng(0)
    for executor in (ShotExecutor(NumbaSimulator(), shots, rng), MeteredDevice(shots, rng)):
        values = executor.expectations(circuit, observables, inputs.repeat(repeats, axis=0), weights)
        np.testing.assert_allclose(values.mean(axis=0), exact, atol=5 / np.sqrt(shots * repeats))
        np.testing.assert_allclose(values.var(axis=0) * shots, 1 - exact**2, atol=0.1)


def test_shots_keep_the_correlation_within_each_bell_pair():
    pairs = [(qubit, qubit + 1) for qubit in range(0, 100, 2)]
    gates = [g for pair in pairs for g in (Gate("ry", pair[:1], (Term(np.pi / 2),)), Gate("cx", pair))]
    values = ShotExecutor(NumpySimulator(), 100, np.random.default_rng(0)).expectations(
        Circuit(100, tuple(gates)),
        reference.create_local_observables(100, "Z"),
        np.empty((50, 0)),
        np.empty(0),
    )
    np.testing.assert_array_equal(values[:, 0::2], values[:, 1::2])
    assert values.std() == pytest.approx(0.1, rel=0.1)


@pytest.mark.parametrize(
    ("shots", "probability"),
    [(1, 0.3), (19, 0.5), (20, 0.5), (100, 0.945), (1000, 0.004), (1000, 0.0051), (1000, 0.7), (10**6, 0.2)],
)
def test_sampled_frequencies_follow_the_binomial_distribution(shots, probability):
    sample_size = 1_000_000
    frequencies = sample_frequencies(np.full(sample_size, probability), shots, np.random.default_rng(0))
    counts = np.bincount(np.rint(frequencies * shots).astype(int), minlength=shots + 1)
    expected = scipy.stats.binom.cdf(np.arange(shots + 1), shots, probability)
    # The Kolmogorov-Smirnov bound at a significance level of 0.001.
    assert np.abs(counts.cumsum() / sample_size - expected).max() < 1.95 / np.sqrt(sample_size)


def test_probabilities_outside_the_unit_interval_are_clipped():
    probabilities = np.array([-1e-9, 0, 1, 1 + 1e-9])
    assert sample_frequencies(probabilities, 1000, np.random.default_rng(0)).tolist() == [0, 0, 1, 1]
