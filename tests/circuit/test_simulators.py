import numpy as np
import pennylane as qml
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pennylane import numpy as pnp

from aqml.circuit import Circuit, Expression, Gate, NumpySimulator, ShotExecutor, Term, group_by_basis
from aqml_server.simulators.numba import simulator as numba_simulator
from aqml_server.simulators.numba.simulator import NumbaSimulator
from tests import reference

each_simulator = pytest.mark.parametrize(
    "simulator", [NumpySimulator(), NumbaSimulator()], ids=["numpy", "numba"]
)


def assert_close(actual, expected, tolerance=1e-10):
    np.testing.assert_allclose(actual, expected, atol=tolerance, rtol=0)


def compute_reference_gradients(function, cotangent, inputs, weights):
    loss = qml.grad(lambda inputs, weights: pnp.sum(function(inputs, weights) * cotangent))
    return loss(pnp.array(inputs), pnp.array(weights))


@each_simulator
@given(reference.generate_cases())
def test_expectations_match_pennylane(simulator, case):
    assert_close(simulator.expectations(*case), reference.compute_expectations(*case))


@each_simulator
@given(reference.generate_cases())
def test_states_and_overlaps_match_pennylane(simulator, case):
    circuit, _, inputs, weights = case
    expected = reference.compute_states(circuit, inputs, weights)
    assert_close(np.abs((simulator.states(circuit, inputs, weights) * expected.conj()).sum(axis=1)), 1)
    overlaps = np.abs(expected @ expected[:3].conj().T) ** 2
    assert_close(simulator.overlaps(circuit, inputs, inputs[:3], weights), overlaps)


@given(reference.generate_cases())
def test_adjoint_gradients_match_pennylane(case):
    circuit, observables, inputs, weights = case
    values, pull_back = NumbaSimulator().differentiate(*case)
    cotangent = np.random.default_rng(0).normal(size=values.shape)
    expected = compute_reference_gradients(
        lambda *arguments: reference.compute_expectations(circuit, observables, *arguments),
        cotangent,
        inputs,
        weights,
    )
    for _ in range(2):  # the second call must recompute the overwritten states
        gradients = pull_back(cotangent)
        assert_close(gradients.inputs, expected[0])
        assert_close(gradients.weights, expected[1])


@given(reference.generate_cases(max_qubits=3))
def test_shift_rule_on_the_numpy_simulator_matches_pennylane(case):
    circuit, observables, inputs, weights = case
    _, gradients = reference.apply_shift_rule(NumpySimulator(), *case)
    expected = compute_reference_gradients(
        lambda *arguments: reference.compute_expectations(circuit, observables, *arguments),
        1.0,
        inputs,
        weights,
    )
    assert_close(gradients.sum(axis=(0, 1)), expected[1])


@given(reference.generate_cases(max_qubits=4))
def test_overlap_gradients_match_pennylane(case):
    circuit, _, inputs, weights = case
    all_inputs = np.vstack([inputs, inputs[:2] + 0.4])
    n_rows = len(inputs)

    def compute_overlaps(rows, weights):
        states = reference.compute_states(circuit, rows, weights)
        products = pnp.dot(states[:n_rows], pnp.conj(states[n_rows:]).T)
        return pnp.real(products * pnp.conj(products))

    values, pull_back = NumbaSimulator().differentiate_overlaps(circuit, inputs, all_inputs[n_rows:], weights)
    cotangent = np.random.default_rng(0).normal(size=values.shape)
    expected = compute_reference_gradients(compute_overlaps, cotangent, all_inputs, weights)
    assert_close(values, compute_overlaps(all_inputs, weights))
    assert_close(pull_back(cotangent).inputs, expected[0])
    assert_close(pull_back(cotangent).weights, expected[1])


@given(reference.generate_cases())
def test_gradients_do_not_depend_on_how_rows_are_grouped(case):
    values, pull_back = NumbaSimulator().differentiate(*case)
    expected = pull_back(values)
    for max_kept_bytes in (0, 1 << 30):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(numba_simulator, "_CACHE_BYTES", 1)
            patch.setattr(numba_simulator, "_MAX_KEPT_BYTES", max_kept_bytes)
            regrouped, pull_back = NumbaSimulator().differentiate(*case)
            assert_close(regrouped, values, 0)
            assert_close(pull_back(values).inputs, expected.inputs, 0)
            assert_close(pull_back(values).weights, expected.weights)


@each_simulator
@given(reference.generate_cases())
def test_empty_inputs_give_an_empty_result(simulator, case):
    circuit, observables, inputs, weights = case
    assert simulator.expectations(circuit, observables, inputs[:0], weights).shape == (0, len(observables))


@given(reference.generate_cases(max_qubits=3))
def test_shots_have_binomial_noise(case):
    circuit, observables, inputs, weights = case
    shots, repeats = 200, 2000
    exact = reference.compute_expectations(circuit, observables, inputs[:1], weights)[0]
    sampler = ShotExecutor(NumpySimulator(), shots, np.random.default_rng(1))
    sampled = sampler.expectations(circuit, observables, inputs[:1].repeat(repeats, axis=0), weights)
    assert_close(sampled.mean(axis=0), exact, 5 / np.sqrt(shots * repeats))
    assert_close(sampled.var(axis=0) * shots, 1 - exact**2, 0.2)


def test_commuting_observables_share_a_basis():
    assert dict(group_by_basis(("ZI", "XI", "IZ", "ZZ", "IX", "YY"))) == {
        "ZZ": [0, 2, 3],
        "XX": [1, 4],
        "YY": [5],
    }


@pytest.mark.parametrize(
    "gate",
    [
        Gate("cx", (0, 0)),
        Gate("h", (2,)),
        Gate("h", (-1,)),
        Gate("rx", (0,)),
        Gate("toffoli", (0, 1)),
        Gate("rx", (0,), (Term(weight=1),)),
        Gate("rx", (0,), (Term(input=0),)),
    ],
)
def test_an_invalid_gate_is_rejected(gate):
    with pytest.raises(ValueError, match=gate.name):
        Circuit(2, (gate,), n_weights=1)


def test_the_numba_simulator_rejects_arrays_of_the_wrong_shape():
    circuit = Circuit(1, (Gate("rx", (0,), (Term(weight=1),)),), n_weights=2)
    with pytest.raises(ValueError, match="2 weights"):
        NumbaSimulator().expectations(circuit, ("Z",), np.empty((3, 0)), np.zeros(1))


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=20))
def test_simd_sine_and_cosine_are_accurate_at_large_angles(angles):
    circuit = Circuit(1, (Gate("ry", (0,), (Term(input=0),)),), (Expression("product", (0,)),))
    states = NumbaSimulator().states(circuit, np.array(angles)[:, None], np.empty(0))
    halves = np.array(angles) / 2
    np.testing.assert_allclose(states, np.column_stack([np.cos(halves), np.sin(halves)]), atol=1e-15, rtol=0)
