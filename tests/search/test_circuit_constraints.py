"""Every candidate of every family satisfies the constraints, and impossible ones are refused before the search."""

import numpy as np
import optuna
import pytest

import aqml
from aqml.circuit import Circuit, Gate, NumpySimulator, Term
from aqml.circuit.coupling import list_edges
from aqml.circuit.pruning import prune_circuit
from aqml.pipeline.readouts import Readout
from aqml.pipeline.stages import Measurement
from tests import support

STAR = [(0, 3), (1, 3), (2, 3), (4, 3)]
CASES = [
    {"min_qubits": 5, "max_qubits": 5},
    {"max_weights": 5, "max_two_qubit_gates": 0, "preprocessing": "columnwise"},
    {"require_entanglement": True, "max_weights": 6, "max_two_qubit_gates": 4},
    {"require_entanglement": True, "coupling_map": STAR},
    {"coupling_map": "ring", "preprocessing": "none", "max_qubits": 4},
]


def fit_candidate(adapter, settings):
    return adapter.fit(adapter.resolve_params(settings), adapter.sample_rows, 24, np.random.default_rng(0))


@pytest.mark.parametrize("options", CASES, ids=str)
@pytest.mark.parametrize("task", ["classification", "clustering"])
def test_sampled_candidates_satisfy_the_constraints(task, options, sample_count=4):
    X, y = support.load_iris()
    adapter = support.create_adapter(
        X[::2], y[::2] if task == "classification" else None, n_epochs=1, **options
    )
    families = [name for name, family in adapter.families.items() if family.has_circuit]
    assert len(families) >= (4 if task == "classification" else 1)
    for seed, family in enumerate(families * sample_count):
        study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=seed))
        settings = adapter.suggest_settings({"family": family}, study.ask())
        assert adapter.suggest_settings(settings) == settings
        fit = fit_candidate(adapter, settings)
        stage, circuit = fit.predictor.stage, fit.predictor.stage.circuit
        assert options.get("min_qubits", 1) <= circuit.n_qubits <= options.get("max_qubits", 156)
        assert fit.cost.n_weights == len(stage.weights) <= options.get("max_weights", np.inf)
        assert (
            options.get("require_entanglement", 0)
            <= fit.cost.two_qubit_gates
            <= options.get("max_two_qubit_gates", np.inf)
        )
        edges = list_edges(options.get("coupling_map", "all"), circuit.n_qubits)
        assert {tuple(sorted(gate.wires)) for gate in circuit.gates if len(gate.wires) == 2} <= set(edges)
        assert prune_circuit(circuit, getattr(stage, "observables", None))[0] is circuit
        if options.get("preprocessing"):
            assert fit.predictor.preprocessor.projection is None
            assert all(len({term.input for term in gate.angle} - {None}) <= 3 for gate in circuit.gates)
        if options.get("preprocessing") == "none":
            np.testing.assert_array_equal(fit.predictor.preprocessor(100 * X), 100 * X)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"families": "qnn", "max_weights": 0}, "'qnn' has no design.*max_weights=0"),
        ({"families": "reservoir", "min_qubits": 20}, "at most 16 qubits, but needs 20"),
        ({"embeddings": "angle", "layers": "sim1", "require_entanglement": True}, "no two-qubit gate"),
        ({"embeddings": "angle", "preprocessing": "none", "max_qubits": 3}, "takes 3 of the 4 columns"),
        ({"require_entanglement": True, "coupling_map": [(2, 3)], "max_qubits": 3}, "needs a coupling edge"),
        ({"y": None, "families": "rbm", "require_entanglement": True}, "has no circuit"),
    ],
    ids=str,
)
def test_impossible_constraints_are_refused_before_the_search(options, message):
    X, y = support.load_iris()
    with pytest.raises(aqml.OptionError, match=message):
        support.create_adapter(X, **{"y": y} | options)


def test_preprocessing_none_refuses_missing_values():
    with pytest.raises(aqml.OptionError, match="column 'size' has missing values"):
        support.create_adapter(*support.make_mixed_frame(), preprocessing="none")


def test_wide_kernel_meets_a_width_that_is_no_multiple_of_the_columns():
    model = support.run_search(
        *support.load_iris(), min_qubits=21, max_qubits=21, families="wide_kernel", n_trials=1
    )
    assert model.n_qubits == 21
    assert model.test_score > 0.85


def test_inert_two_qubit_gate_of_a_plugin_does_not_count_as_entanglement(monkeypatch):
    adapter = support.create_adapter(*support.load_iris(), families="reservoir", require_entanglement=True)
    gates = (Gate("h", (0,)), Gate("h", (1,)), Gate("rzz", (0, 1), (Term(1.0),)))
    model = Measurement(Circuit(2, gates), np.zeros(0), ("ZI",)), Readout(np.ones((1, 3)), np.zeros(3))
    monkeypatch.setattr(type(adapter.families["reservoir"]), "fit", lambda *_: model)
    with pytest.raises(aqml.OptionError, match="no two-qubit gate that can change a measured value"):
        fit_candidate(adapter, adapter.build_portfolio()[0])


def test_routed_amplitude_embedding_prepares_the_same_state():
    X = np.random.default_rng(0).normal(size=(20, 16))
    options = {"preprocessing": "none", "families": "projected_kernel", "embeddings": "amplitude"}
    circuit = (
        support.create_adapter(X, X[:, 0] > 0, coupling_map=STAR, **options)
        .context.embeddings["amplitude"]
        .build(4, 16)
    )
    assert all(3 in gate.wires for gate in circuit.gates if len(gate.wires) == 2)
    states = NumpySimulator().states(circuit, circuit.encode(X), np.zeros(0))
    np.testing.assert_allclose(states, X / np.linalg.norm(X, axis=1, keepdims=True), atol=1e-12)


def test_columnwise_preprocessing_gives_a_family_every_column():
    X = np.random.default_rng(0).random((30, 784))
    adapter = support.create_adapter(X, X[:, 0] > 0.5, preprocessing="columnwise", families="qnn")
    params = adapter.resolve_params(adapter.build_portfolio()[1]).preprocessing
    feature_set = adapter.table.get_feature_set(adapter.sample_rows, params)
    preprocessor, _ = feature_set.fit_preprocessor(params, 20, adapter.context.n_features)
    assert sorted(preprocessor.expansion.sources) == list(range(784))
    assert preprocessor.projection is None
