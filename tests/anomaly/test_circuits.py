import numpy as np
import pennylane as qml
import pytest

import aqml
from aqml.circuit.library.catalogue import CATALOGUE, PAPER_CIRCUIT
from aqml_server.tasks.work import ValidateCandidate
from tests import support
from tests.anomaly.samples import make_plant_table, make_pump_recording


def create_adapter(**options):
    return support.create_adapter(make_plant_table(60), task="anomaly", cv=2, **options)


@pytest.mark.parametrize(
    "constraints",
    [
        {"min_qubits": 9},
        {"min_qubits": 70},
        {"require_entanglement": True, "max_two_qubit_gates": 2, "max_weights": 6},
        {"require_entanglement": True, "coupling_map": "line"},
    ],
    ids=str,
)
def test_every_initial_candidate_satisfies_the_constraints(constraints):
    adapter = create_adapter(**constraints)
    for settings in adapter.build_portfolio():
        fit, _ = adapter.fit_and_test(adapter.resolve_params(settings), None, 100, np.inf)
        assert adapter.context.constraints.find_violation(fit.predictor.autoencoder.stage) is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recipe": "paper", "max_two_qubit_gates": 1}, "max_two_qubit_gates=1"),
        ({"recipe": "paper", "circuit": 3, "layers": "sim2"}, "fixes the circuit"),
        ({"recipe": "paper", "layers": "sim2", "min_qubits": 5}, "4 qubits"),
        ({"recipe": "paper", "n_trials": 2}, "one fixed model"),
        ({"recipe": "no_circuit", "device": "fake:kingston"}, "has no circuit"),
        ({"recipe": "paper_plain", "layers": "sim2"}, "has no circuit"),
        ({"min_qubits": 70, "require_entanglement": True}, "at most 16 qubits"),
    ],
    ids=str,
)
def test_conflicting_options_are_rejected(options, message):
    with pytest.raises(aqml.OptionError, match=message):
        create_adapter(**options)


def test_default_search_has_no_family_that_needs_torch():
    assert list(create_adapter().families) == ["wide_autoencoder", "linear_autoencoder"]
    series = support.create_adapter(make_pump_recording(100), task="anomaly", time_column="time")
    assert list(series.families) == ["linear_autoencoder"]
    adapter = create_adapter(n_epochs=1)
    settings = adapter.suggest_settings({"family": "tanh_autoencoder"})
    assert not ValidateCandidate(0, settings).execute(adapter).failed


def test_paper_recipe_tries_each_pair_of_embedding_and_layer():
    adapter = create_adapter(recipe="paper", embeddings=["rx", "iqp"], layers=["ry_rx_ring", "sim2"])
    portfolio = adapter.build_portfolio()
    assert len(portfolio) == adapter.default_trial_count == 4
    assert adapter.resolve_params(portfolio[0]).model.circuit.gates == CATALOGUE[PAPER_CIRCUIT].build().gates


def test_paper_recipe_trains_a_template_and_reports_losses_and_ablations():
    detector = support.run_detector_search(
        make_plant_table(100), recipe="paper", layers=[qml.BasicEntanglerLayers], n_epochs=6, cv=2
    )
    assert detector.settings["layer_1"] == "custom:BasicEntanglerLayers"
    assert (detector.cost.n_weights, detector.cost.two_qubit_gates) == (8, 8)
    losses = detector.loss_history["loss"].to_numpy()
    assert len(losses) == 6 * 4
    assert losses[-4:].mean() < losses[:4].mean()
    ablations = detector.ablations
    assert ablations["p_value"].between(0, 1).all()
    assert (ablations["difference"] != 0).all()
    np.testing.assert_allclose(ablations["score"] + ablations["difference"], detector.test_score)


def test_default_detector_reports_that_its_circuit_adds_nothing():
    detector = support.run_detector_search(make_plant_table(100), n_trials=1)
    ablations = detector.describe()["ablations"]
    assert [ablations[name]["conclusion"] for name in ("no_entanglement", "no_circuit")] == ["equivalent"] * 2
    assert ablations["classical"]["score"] == detector.baseline_score
    assert detector.loss_history is None
