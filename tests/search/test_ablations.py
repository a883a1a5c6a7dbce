"""A model's ablations: their results, the fits that they skip, and their failures."""

import copy
import json
import math
import time
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
from sklearn.metrics.pairwise import rbf_kernel

import aqml
from aqml.api.submission import build_submission
from aqml.circuit import Circuit, Gate, NumpySimulator, Term
from aqml.circuit.inputs import create_plain_inputs
from aqml.circuit.library.embeddings import EMBEDDINGS
from aqml.circuit.observables import list_pauli_words
from aqml.formats.execution import ExecutionResult, Usage
from aqml.pipeline.readouts import Readout
from aqml.pipeline.stages import Measurement
from aqml_server.families import get_families
from aqml_server.families.base import Family
from aqml_server.search.search import Search
from aqml_server.simulators.noise import DeviceNoiseProfile
from aqml_server.tasks import model_space, work
from aqml_server.tasks.registry import create_task_adapter
from aqml_server.training.ablation import compute_model_kernel
from aqml_server.training.geometric_difference import compute_geometric_difference
from aqml_server.training.kernel_readouts import ReadoutParams, fit_linear
from tests import support
from tests.search.test_failures import inject_failure

NAMES = ["no_entanglement", "no_circuit", "classical"]
QUICK = {"n_trials": 1, "n_seeds": 1, "cv": 2}
CIRCUIT_FAMILIES = {
    name: family
    for name, family in get_families().items()
    if family.has_circuit and "anomaly" not in family.tasks
}


class ParityFamily(Family):
    """A plugin that declares no ablation. Its CNOT makes ⟨Z⟩ of qubit 1 the product of two sines."""

    def suggest(self, space, context):
        return None

    def feature_count(self, params, context):
        return 2

    def fit(self, params, context, training):
        rotations = [Gate("ry", (qubit,), (Term(math.pi / 2), Term(-1.0, qubit))) for qubit in range(2)]
        circuit = Circuit(2, (*rotations, Gate("cx", (0, 1))), create_plain_inputs(2))
        stage = Measurement(circuit, np.zeros(0), ("ZI", "IZ"))
        measured = stage(training.features, training.device)
        return stage, fit_linear(ReadoutParams("ridge"), context, training, measured)


def make_parity_data(row_count):
    X = np.random.default_rng(0).uniform(0.3, 1, (row_count, 2))
    X *= np.resize([[1, 1], [1, -1], [-1, 1], [-1, -1]], X.shape)
    return X, X.prod(axis=1)


@pytest.fixture
def search_parity(monkeypatch):
    monkeypatch.setattr(model_space, "get_families", lambda: {"parity": ParityFamily()})

    def search(row_count=150, task="classification", **options):
        X, products = make_parity_data(row_count)
        y = products if task == "regression" else products > 0
        return support.run_search(X, y, task=task, preprocessing="none", **QUICK | options)

    return search


def get_conclusions(model):
    return [result["conclusion"] for result in model.describe()["ablations"].values()]


@pytest.mark.parametrize(
    "options", [{}, {"metric": "neg_log_loss"}, {"task": "regression"}], ids=["accuracy", "log_loss", "r2"]
)
def test_default_ablations_find_a_plugins_entanglement(search_parity, options, tmp_path):
    search_parity(**options).save(tmp_path / "model.aqml")
    model = aqml.load(tmp_path / "model.aqml")
    frame = model.ablations
    assert (list(frame.index), list(frame.columns)) == (NAMES, ["score", "difference", "p_value"])
    assert frame["difference"].to_numpy() == pytest.approx(model.test_score - frame["score"])
    assert frame.loc["classical", "score"] == model.baseline_score
    assert (frame["difference"][:2] > 0.2).all()
    assert (frame["p_value"][:2] < 0.01).all()
    assert "The circuit helps. Entanglement helps." in model.to_html()
    assert model.geometric_difference is None
    if options.get("metric"):  # with the model's calibration, a guess would be confident and score far lower
        assert frame["score"][:2].to_numpy() == pytest.approx(-math.log(2), abs=0.05)


def test_too_few_test_rows_are_reported(search_parity):
    model = search_parity(row_count=20)
    assert model.ablations.loc["no_entanglement", "difference"] > 0
    assert get_conclusions(model) == ["too_few_rows"] * 3
    assert "too few" in repr(model)
    assert "too few" in model.to_html()


def test_failed_ablations_do_not_lose_the_model(search_parity, monkeypatch):
    inject_failure(monkeypatch, work.TrainAblation, lambda item, _: item.name == "no_circuit")
    inject_failure(monkeypatch, work.FindBaseline)
    model = search_parity()
    assert model.test_score == 1
    assert get_conclusions(model) == ["gain", "unavailable", "unavailable"]
    assert model.ablations[1:].isna().all(axis=None)
    assert "ArithmeticError: injected" in repr(model)
    assert "ArithmeticError: injected" in model.to_html()
    json.dumps(model.describe(), allow_nan=False)


def test_a_fit_that_the_deadline_truncated_is_not_compared(search_parity, monkeypatch):
    run = work.TrainAblation.run
    monkeypatch.setattr(
        work.TrainAblation,
        "run",
        lambda item, adapter: run(copy.replace(item, deadline=time.time()), adapter),
    )
    model = search_parity()
    assert get_conclusions(model)[:2] == ["unavailable"] * 2
    assert "time_limit" in repr(model)


def test_a_device_search_simulates_its_ablations(monkeypatch):
    monkeypatch.setattr(model_space, "get_families", lambda: {"parity": ParityFamily()})
    monkeypatch.setattr(ParityFamily, "has_readout_pass", False)
    X, y = make_parity_data(150)
    submission = build_submission(X, y > 0, {"preprocessing": "none", **QUICK})
    profile, requests = copy.replace(DeviceNoiseProfile.create_noiseless("noiseless", 2), seconds=1000), []
    adapter = create_task_adapter(submission.upload, submission.options, profile)

    def send_to_device(request):
        requests.append(request)
        device = adapter.create_device(adapter.create_rng())
        return ExecutionResult(tuple(map(device.run, request.experiments)), Usage(), profile.device)

    search = Search(adapter, support.InlineRunner(adapter), time.time(), send_to_device=send_to_device)
    model = aqml.Model(search.run())
    assert model.measured_score == 1
    assert get_conclusions(model)[:2] == ["gain"] * 2
    assert len(requests) == 3  # the readout's correction, and the two rounds of the test
    assert all(item.circuit.n_two_qubit_gates for request in requests for item in request.experiments)


def test_an_unentangled_default_model_is_not_retrained(monkeypatch):
    inject_failure(monkeypatch, work.TrainAblation)
    inject_failure(monkeypatch, work.MeasureGeometricDifference)
    model = support.run_search(*support.make_regression_data(), shots=4, **QUICK)
    assert get_conclusions(model)[:2] == ["equivalent"] * 2
    assert model.ablations.loc["no_entanglement"].tolist() == [model.test_score, 0, 1]
    assert model.ablations.loc["no_circuit", "difference"] < 0  # the cost of shot noise
    assert model.geometric_difference == 1
    assert "The circuit does not help." in model.to_html()


@pytest.mark.parametrize("name", CIRCUIT_FAMILIES)
def test_each_family_is_ablated_without_a_false_gain(name, monkeypatch):
    family = CIRCUIT_FAMILIES[name]
    monkeypatch.setattr(type(family), "get_initial_params", lambda *_: [{"depth": 1, "layer_1": "sim4"}])
    X, y = support.make_cluster_data(100)
    data = {"n_clusters": 3} if "clustering" in family.tasks else {"y": y, "n_epochs": 10}
    model = support.run_search(X, families=name, require_entanglement=True, max_qubits=4, **QUICK | data)
    assert model.cost.two_qubit_gates
    assert model.leaderboard["entanglement"][0] > 0
    assert not set(get_conclusions(model)) & {"unavailable", "equivalent", "gain"}
    assert (model.ablations["difference"] < 0.2).all()
    if name.endswith("kernel") or name == "spectral":
        assert 0.99 < model.geometric_difference < math.sqrt(80)


def test_a_file_without_ablations_keeps_its_baseline_score():
    model = aqml.load(Path(__file__).parents[1] / "stored" / "format-1-qnn.aqml")
    assert list(model.ablations.index) == NAMES
    assert model.ablations["score"].dropna().to_dict() == {"classical": model.baseline_score}
    assert model.ablations["p_value"].isna().all()
    assert "predates ablations" in repr(model)


def test_tomography_is_recognised_as_the_fidelity_kernel():
    circuit, features = EMBEDDINGS["zz"].build(2, 2), np.random.default_rng(0).normal(size=(6, 2))
    stage = Measurement(circuit, np.zeros(0), list_pauli_words(2))
    readout, measured = Readout(np.zeros((15, 1)), np.zeros(1)), stage(features, NumpySimulator())
    assert compute_model_kernel(stage, readout, features) == pytest.approx((1 + measured @ measured.T) / 4)


@pytest.mark.parametrize("seed", range(3))
def test_geometric_difference_matches_its_definition(seed):
    rng = np.random.default_rng(seed)
    classical = rbf_kernel(rng.normal(size=(12, 3)), gamma=0.5)
    states = rng.normal(size=(12, 4)) + 1j * rng.normal(size=(12, 4))
    states /= np.linalg.norm(states, axis=1, keepdims=True)
    quantum = np.abs(states @ states.conj().T) ** 2
    root = scipy.linalg.sqrtm(quantum)
    expected = math.sqrt(np.linalg.norm(root @ np.linalg.inv(classical) @ root, ord=2))
    assert compute_geometric_difference(5 * classical, quantum / 3) == pytest.approx(expected, rel=1e-3)
    assert compute_geometric_difference(quantum, quantum) == pytest.approx(1)
