"""Circuit growth: its derivatives against finite differences of PennyLane, its constraints and its price."""

import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import log_softmax, softmax

import aqml
from aqml.circuit import GATES, Circuit, Gate, NumpySimulator, Term
from aqml.circuit.inputs import create_plain_inputs
from aqml_server.families.base import DeviceTuning, TrainingData
from aqml_server.simulators.metering import MeteredDevice
from aqml_server.simulators.noise import DeviceNoiseProfile
from aqml_server.simulators.numba.simulator import NumbaSimulator
from aqml_server.training.growth import fitting
from aqml_server.training.growth.ansatz import Ansatz, split_by_column
from aqml_server.training.growth.insertions import (
    InsertionScorer,
    apply_insertions,
    list_probes,
    measure_probes,
)
from aqml_server.training.growth.objective import Objective, factorise_softmax_hessian
from tests import reference, support

_OBSERVABLES = ("ZII", "IZI", "IIZ", "ZZI")
_EDGES = ((0, 1), (1, 2))
_TASKS = pytest.mark.parametrize(("is_regression", "output_count"), [(True, 1), (False, 1), (False, 3)])


def create_random_ansatz(rng, output_count=1, gate_count=8):
    choices = [(name, (qubit,)) for name in ("rx", "ry", "rz") for qubit in range(3)]
    choices += [(name, edge) for name in ("crx", "cry", "rzz") for edge in _EDGES]
    layout = [("ry", (qubit,)) for qubit in range(3)]
    layout += [choices[index] for index in rng.integers(len(choices), size=gate_count - 3)]
    gates = tuple(
        Gate(name, wires, (Term(rng.normal(), [0, 1, None][rng.integers(3)], index % (gate_count - 1)),))
        for index, (name, wires) in enumerate(layout)
    )
    return Ansatz(3, gates, rng.normal(size=gate_count - 1), rng.normal(size=(5, output_count)))


def create_objective(features, target, is_regression=True, output_count=1, decay=0.0):
    columns, fractions = np.vstack([features.T, np.ones(len(target))]), np.full(len(target), 1 / len(target))
    device = MeteredDevice("exact", np.random.default_rng(0))
    return Objective(
        columns,
        target,
        fractions,
        is_regression,
        output_count,
        _OBSERVABLES,
        decay,
        decay,
        lambda *_: 0.0,
        device,
    )


def create_random_objective(rng, is_regression, output_count):
    target = rng.normal(size=9) if is_regression else rng.integers(max(2, output_count), size=9).astype(float)
    return create_objective(rng.normal(size=(9, 2)), target, is_regression, output_count)


def build_circuit(ansatz):
    return Circuit(3, ansatz.gates, create_plain_inputs(2), len(ansatz.weights))


def compute_reference_loss(objective, ansatz):
    measured = reference.compute_expectations(
        build_circuit(ansatz), _OBSERVABLES, objective.columns[:-1].T, ansatz.weights
    )
    scores = measured @ ansatz.head[:-1] + ansatz.head[-1]
    if objective.is_regression:
        return np.square(scores[:, 0] - objective.target).mean() / 2
    scores = np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores
    return -log_softmax(scores, axis=1)[np.arange(len(scores)), objective.target.astype(int)].mean()


def fit_candidate(X, y, candidate=None, profile=None, **options):
    adapter = support.create_adapter(X, y, families="adaptive_qnn", **options)
    adapter.context = copy.replace(adapter.context, profile=profile)
    fixed = {"reduction": "select", "restarts": 1, "pruning_rounds": 0, **(candidate or {})}
    params = adapter.resolve_params(adapter.suggest_settings(fixed))
    rows = adapter.draw_sample(adapter.holdout.train, len(X))
    fit = adapter.fit(params, rows, len(rows), np.random.default_rng(0))
    scores = fit.predictor.compute_scores(adapter.values[adapter.holdout.valid], NumpySimulator())
    return fit, adapter.compute_metric(
        scores, adapter.holdout.valid, adapter.fit_calibration(scores, adapter.holdout.valid)
    )


def make_product_data(row_count=300):
    X = np.random.default_rng(0).uniform(-1, 1, (row_count, 4))
    return X, X[:, 0] * X[:, 1] + X[:, 2] * X[:, 3] + X[:, 0] * X[:, 3]


@_TASKS
def test_loss_and_gradient_match_pennylane(is_regression, output_count):
    rng = np.random.default_rng(output_count)
    objective, ansatz = (
        create_random_objective(rng, is_regression, output_count),
        create_random_ansatz(rng, output_count),
    )
    point = objective.evaluate(ansatz)
    assert point.value == pytest.approx(compute_reference_loss(objective, ansatz))
    assert objective.evaluate(ansatz, with_derivatives=False).value == pytest.approx(point.value)
    step = 1e-5 * rng.normal(size=len(ansatz.parameters))
    upper, lower = (
        compute_reference_loss(objective, ansatz.with_parameters(ansatz.parameters + sign * step))
        for sign in (1, -1)
    )
    assert objective.build_quadratic_model(point).gradient @ step == pytest.approx(
        (upper - lower) / 2, rel=1e-5
    )


@_TASKS
def test_one_pass_gives_the_gradient_of_every_insertion(is_regression, output_count):
    rng = np.random.default_rng(output_count)
    objective, ansatz = (
        create_random_objective(rng, is_regression, output_count),
        create_random_ansatz(rng, output_count),
    )
    probes = list_probes(ansatz, _EDGES, rng)
    gradients = objective.columns[1] @ measure_probes(objective, objective.evaluate(ansatz), probes).of_loss
    for index in range(0, len(probes), 11):
        position, name, wires = probes[index]
        gates = [Gate(name, wires, (Term(1.0, 1, 0),))]
        upper, lower = (
            compute_reference_loss(objective, ansatz.insert_gates(position, gates, [weight]))
            for weight in (1e-5, -1e-5)
        )
        assert gradients[index] == pytest.approx((upper - lower) / 2e-5, abs=1e-7)


def test_a_sample_of_rows_estimates_the_loss_without_bias():
    rng = np.random.default_rng(0)
    objective = create_objective(rng.normal(size=(400, 2)), rng.integers(2, size=400).astype(float), False)
    point = objective.evaluate(create_random_ansatz(rng))
    samples = [objective.sample_rows(point, 100, rng) for _ in range(100)]
    assert np.mean([len(sample.target) for sample in samples]) == pytest.approx(100, rel=0.05)
    values = [sample.evaluate(point.ansatz).value for sample in samples]
    assert np.mean(values) == pytest.approx(point.value, rel=0.03)


def test_curvature_factors_are_exact_for_three_classes_and_a_lower_bound_for_more():
    for class_count in (3, 6):
        probabilities = softmax(np.random.default_rng(0).normal(0, 3, (20, class_count)), axis=1)
        factors = factorise_softmax_hessian(probabilities)
        hessians = np.array([np.diag(row) - np.outer(row, row) for row in probabilities])
        remainders = np.linalg.eigvalsh(hessians - np.einsum("fri,frj->rij", factors, factors))
        assert remainders.min() > -1e-12
        assert (remainders.max() < 1e-12) == (class_count == 3)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 2**32 - 1))
def test_edits_keep_the_outputs(seed):
    rng = np.random.default_rng(seed)
    objective, ansatz = create_random_objective(rng, True, 1), create_random_ansatz(rng, gate_count=20)
    point = objective.evaluate(ansatz)
    scorer = InsertionScorer(objective, point, list_probes(ansatz, _EDGES, rng))
    grown = apply_insertions(ansatz, [*scorer.select_gates(5, 2), scorer.scan_frequencies(rng)])
    split = copy.replace(grown, gates=tuple(part for gate in grown.gates for part in split_by_column(gate)))
    assert split.two_qubit_gate_count == grown.two_qubit_gate_count <= ansatz.two_qubit_gate_count + 2
    for edited in (grown, split, grown.remove_weights(np.flatnonzero(grown.weights == 0).tolist())):
        np.testing.assert_allclose(objective.evaluate(edited).measured, point.measured, atol=1e-10)


@pytest.mark.parametrize("seed", range(3))
def test_a_scan_predicts_the_gain_of_its_insertion(seed):
    rng = np.random.default_rng(seed)
    features, ansatz = rng.normal(size=(200, 2)), create_random_ansatz(rng)
    scores = create_objective(features, np.zeros(200)).evaluate(ansatz).measured @ ansatz.head
    objective = create_objective(features, scores[:, 0] + 0.02 * np.sin(4.5 * features[:, 0]))
    point = objective.minimise(objective.evaluate(ansatz), 20)
    pair = InsertionScorer(objective, point, list_probes(point.ansatz, (), rng)).scan_frequencies(rng)
    grown = objective.minimise(objective.evaluate(apply_insertions(point.ansatz, [pair])), 5)
    assert point.value - grown.value > 0.8 * pair.gain > 0


def test_growth_finds_a_high_frequency():
    X = np.random.default_rng(0).uniform(-1, 1, (400, 3))
    assert fit_candidate(X, np.sin(11 * X[:, 1]) + X[:, 0], {"weights": 12})[1] > 0.95


def test_growth_finds_the_columns_of_a_parity():
    X = np.random.default_rng(0).choice([-1.0, 1.0], (400, 6)) + np.random.default_rng(1).normal(
        0, 0.1, (400, 6)
    )
    assert fit_candidate(X, X[:, 1] * X[:, 3] * X[:, 4] > 0, {"weights": 20, "restarts": 3})[1] > 0.95


@settings(max_examples=10, derandomize=True, deadline=None)
@given(
    st.integers(1, 12),
    st.integers(0, 3),
    st.sampled_from(["line", "ring", [(0, 2), (2, 3)]]),
    st.integers(1, 4),
    st.booleans(),
    st.sampled_from(["none", "columnwise"]),
)
def test_every_constraint_holds(max_weights, max_gates, coupling_map, min_qubits, is_required, preprocessing):
    is_required, max_weights = is_required and max_gates > 0, max(max_weights, min_qubits)
    fit, _ = fit_candidate(
        *make_product_data(60),
        {"pruning_rounds": 1, "qubits": 1},
        max_weights=max_weights,
        max_two_qubit_gates=max_gates,
        coupling_map=coupling_map,
        min_qubits=min_qubits,
        require_entanglement=is_required,
        preprocessing=preprocessing,
    )
    circuit = fit.predictor.stage.circuit
    width, pairs = circuit.n_qubits, [sorted(gate.wires) for gate in circuit.gates if len(gate.wires) == 2]
    edges = {"line": [[q, q + 1] for q in range(width)]}
    edges["ring"] = [*edges["line"], [0, width - 1]]
    assert all(pair in edges.get(str(coupling_map), [[0, 2], [2, 3]]) for pair in pairs)
    assert is_required <= len(pairs) <= max_gates
    assert circuit.n_weights <= max_weights
    assert width >= min_qubits
    assert all(len({term.input for term in gate.angle} - {None}) <= 1 for gate in circuit.gates)


def test_unscaled_columns_are_learnt():
    X, y = make_product_data()
    assert fit_candidate(300 * X + 5000, y, {"weights": 16}, preprocessing="none")[1] > 0.95


def test_growth_follows_the_coupling_map_and_the_error_rates_of_a_device():
    def list_pairs(two_qubit_error):
        distances = np.abs(np.arange(4)[:, None] - np.arange(4))
        profile = DeviceNoiseProfile("line", distances, np.zeros(4), np.full(4, two_qubit_error), np.zeros(4))
        gates = fit_candidate(*make_product_data(), {"weights": 24}, profile)[0].predictor.stage.circuit.gates
        return [gate.wires for gate in gates if len(gate.wires) == 2]

    pairs = list_pairs(0.0)
    assert {abs(first - second) for first, second in pairs} == {1}
    assert len(list_pairs(0.1)) < len(pairs)


def test_the_ablation_grows_as_many_weights_without_two_qubit_gates():
    X, y = make_product_data(80)
    adapter = support.create_adapter(X, y, families="adaptive_qnn", max_weights=8, require_entanglement=True)
    params = adapter.resolve_params(adapter.suggest_settings({"restarts": 1}))
    training = copy.replace(
        TrainingData.from_features(X, adapter.create_device(adapter.create_rng())), target=y
    )
    stage, _ = params.family.fit_without_entanglement(params.model, adapter.context, training)
    assert (stage.n_weights, stage.two_qubit_gates) == (8, 0)


@pytest.mark.parametrize("optimiser", ["adam", "spsa"])
def test_the_tuner_trains_the_grown_circuit_with_its_optimiser(optimiser):
    adapter = support.create_adapter(*support.load_iris(), families="adaptive_qnn", n_epochs=3)
    adapter.context = copy.replace(adapter.context, tuning=True)
    rows, stages = adapter.draw_sample(adapter.holdout.train, 60), []
    for rate in (0.003, 0.1):
        fixed = {"weights": 6, "restarts": 1, "optimiser": optimiser, "learning_rate": rate}
        params = adapter.resolve_params(adapter.suggest_settings(fixed))
        stages.append(adapter.fit(params, rows, 60, adapter.create_rng()).predictor.stage)
    assert stages[0].circuit.gates == stages[1].circuit.gates
    assert not np.allclose(stages[0].weights, stages[1].weights)


def test_cost_counts_the_shifted_circuits_of_all_growth(monkeypatch):
    counts, differentiate = [], NumbaSimulator.differentiate

    def count_circuits(self, circuit, observables, inputs, weights):
        counts.append(
            len(inputs) * (1 + sum(4 if GATES[gate.name].controlled else 2 for gate in circuit.gates))
        )
        return differentiate(self, circuit, observables, inputs, weights)

    monkeypatch.setattr(NumbaSimulator, "differentiate", count_circuits)
    fitting._get_cached_path.cache_clear()
    fit, _ = fit_candidate(*make_product_data(80), {"weights": 14, "restarts": 2, "pruning_rounds": 1})
    assert fit.cost.training_circuits == sum(counts)
    assert fit.counts.jobs == len(counts)


def test_a_checkpoint_gives_the_model_and_the_cost_of_a_new_growth():
    data, fits = make_product_data(80), []
    for earlier_sizes in ([], [20], [5]):
        fitting._get_cached_path.cache_clear()
        fits.append([fit_candidate(*data, {"weights": size})[0] for size in [*earlier_sizes, 10]][-1])
    for fit in fits[1:]:
        assert fit.cost == fits[0].cost
        assert np.array_equal(fit.predictor.stage.weights, fits[0].predictor.stage.weights)


@pytest.mark.slow
def test_a_smaller_circuit_reaches_the_pareto_front():
    options = {"max_weights": 14, "max_qubits": 2, "n_trials": 3, "cv": 2, "n_seeds": 1}
    model = support.run_search(
        *make_product_data(80), families="adaptive_qnn", preprocessing="columnwise", **options
    )
    leaderboard = model.leaderboard.sort_values("training_circuits")
    assert leaderboard["weights"].tolist() == [7, 14, 14]
    assert leaderboard["on_front"].iloc[0]


def test_fine_tuning_lowers_a_loss():
    adapter = support.create_adapter(*support.load_iris(), families="adaptive_qnn")
    params = adapter.resolve_params(adapter.suggest_settings({}))
    tuning = DeviceTuning(
        25, lambda points: [float(point @ point) for point in points], np.random.default_rng(0)
    )
    weights = np.full(10, 0.2)
    assert (
        np.linalg.norm(params.family.fine_tune(params.model, weights, tuning)) < np.linalg.norm(weights) / 2
    )


@pytest.mark.parametrize(
    "options", [{"layers": "sim4"}, {"embeddings": "angle"}, {"max_weights": 0}], ids=str
)
def test_options_that_it_cannot_honour_are_refused(options):
    with pytest.raises(aqml.OptionError, match="adaptive_qnn"):
        support.create_adapter(*support.load_iris(), families="adaptive_qnn", **options)
