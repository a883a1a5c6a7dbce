"""Searched shots, both prices, and what a search does with a budget. The device is simulated in this process."""

import re
import time

import numpy as np
import pytest
from sklearn import datasets

import aqml
from aqml.circuit import NumpySimulator, ShotExecutor
from aqml.circuit.chips import get_reference_chip
from aqml.circuit.experiments import record_experiments
from aqml.formats.device_scores import compute_device_scores
from aqml.formats.execution import ExecutionResult, Usage
from aqml.pipeline.cost import Cost
from aqml.pipeline.measurement import run_experiment
from aqml_server.search.search import Search
from aqml_server.simulators.device_response import DeviceResponse
from aqml_server.simulators.noise import DeviceNoiseProfile
from aqml_server.tasks.registry import create_task_adapter
from aqml_server.tasks.work import ValidateCandidate
from tests import support

X, Y = datasets.make_moons(1600, noise=0.2, random_state=0)
X_TRAIN, Y_TRAIN, X_FRESH, Y_FRESH = X[:600], Y[:600], X[600:], Y[600:]
KERNEL = {"families": "projected_kernel", "n_trials": 1, "cv": 3, "n_seeds": 1}


class UntiledDevice:
    """Measures gain × value + offset, and bills by IBM's formula. Like the broker, it enforces the budget."""

    def __init__(self, gain=1.0, offset=0.0):
        self.usage, self._gain, self._offset, self._rng = Usage(), gain, offset, np.random.default_rng(0)

    def measure(self, experiments, shots):
        executor = ShotExecutor(NumpySimulator(), shots, self._rng)
        return [
            self._gain * run_experiment(experiment, executor) + self._offset for experiment in experiments
        ]

    def __call__(self, request):
        circuit_count = sum(experiment.n_circuits for experiment in request.experiments)
        seconds = 2 + 0.00035 * request.shots * circuit_count
        if np.ceil(1.2 * seconds) > request.budget - self.usage.qpu_seconds:
            raise aqml.BudgetError("The reservation exceeds the budget.")
        self.usage += Usage(1, circuit_count, seconds)
        return ExecutionResult(
            tuple(self.measure(request.experiments, request.shots)), self.usage, request.device
        )


def search_for_device(device, budget, **options):
    adapter = support.create_adapter(X_TRAIN, Y_TRAIN, device="fake:manila", budget=budget, **options)
    distances = np.abs(np.subtract.outer(range(5), range(5)))
    profile = DeviceNoiseProfile(
        "fake:manila", distances, *np.zeros((3, 5)), seconds=budget / 1.2, available_seconds=budget
    )
    adapter = create_task_adapter(adapter.upload, adapter.options, profile)
    return aqml.Model(
        Search(adapter, support.InlineRunner(adapter), time.time(), send_to_device=device).run()
    )


def score_on_device(model, device):
    scores = compute_device_scores(model.record, X_FRESH, device.measure, model.cost.shots)
    return np.mean(model.record.calibration.predict(scores).class_indices == Y_FRESH)


@pytest.mark.parametrize("budget", [7, 12, 30, 300])
def test_any_sufficient_budget_trains_on_all_rows_and_tests_on_the_device(budget):
    model = search_for_device(device := UntiledDevice(), budget, **KERNEL)
    assert model.record.summary.training_rows == len(X_TRAIN)
    assert model.device_usage.qpu_seconds == device.usage.qpu_seconds <= budget
    assert model.measured_score > 0.7
    assert model.leaderboard["shots"][0] == model.settings["shots"] == model.cost.shots
    is_partial = any("test rows, which give measured_score" in note for note in model.notes)
    assert is_partial or model.measured_score == model.test_score
    assert not (is_partial and budget == 300)


@pytest.mark.parametrize("shots", [None, 2000])
def test_too_small_a_budget_fails_early_and_names_the_smallest(shots):
    device = UntiledDevice()
    with pytest.raises(aqml.BudgetError, match="budget=4 is too small") as error:
        search_for_device(device, 4, shots=shots, **KERNEL)
    min_budget = int(re.search(r"would do is (\d+) QPU s", str(error.value))[1])
    with pytest.raises(aqml.BudgetError):
        search_for_device(device, min_budget - 1, shots=shots, **KERNEL)
    assert device.usage.jobs == 0
    assert search_for_device(device, min_budget, shots=shots, **KERNEL).measured_score is not None


@pytest.mark.parametrize("family", ["projected_kernel", "qnn"])
def test_a_few_measured_rows_correct_the_readout(family):
    options = KERNEL | {"families": family, "shots": 1024, "n_epochs": 8}
    device = UntiledDevice(gain=0.7, offset=0.2)
    corrected = search_for_device(device, 40, **options)
    uncorrected = search_for_device(UntiledDevice(), 40, **options)
    assert (device.usage.jobs, corrected.record.summary.training_rows) == (2, len(X_TRAIN))
    assert score_on_device(corrected, device) > uncorrected.score(X_FRESH, Y_FRESH) - 0.03
    assert score_on_device(corrected, device) > score_on_device(uncorrected, device) + 0.04


def test_device_response_recovers_each_observables_gain_and_offset():
    model = support.run_search(X_TRAIN, Y_TRAIN, **KERNEL)
    experiments = record_experiments(lambda executor: model.record.pipeline.compute_scores(X[:400], executor))
    exact, rng = model.expectations(X[:400]), np.random.default_rng(0)
    gains, offsets = rng.uniform(0.7, 1, exact.shape[1]), rng.uniform(-0.05, 0.05, exact.shape[1])
    measured = 2 * rng.binomial(1024, (1 + gains * exact + offsets) / 2) / 1024 - 1
    response = DeviceResponse.fit(experiments, [measured], 1024)
    assert response.explains_measurements
    np.testing.assert_allclose([response.gains, response.offsets], [gains, offsets], atol=0.015)
    assert not DeviceResponse.fit(experiments, [np.square(measured)], 1024).explains_measurements


@pytest.mark.parametrize(
    ("tiles", "executed_count"),
    # 20 tiles hold 2,000 circuits in 100, and 2 more check them.
    [(1, 2000), (20, 102)],
)
def test_both_prices_follow_ibms_formula(tiles, executed_count):
    cost = Cost(2000, 1, 2, 500, 0, tiles=tiles, validation_rows=(1000, 1000))
    assert cost.qpu_seconds == pytest.approx(2 + 0.00035 * 500 * executed_count)
    assert cost.validation_qpu_seconds == pytest.approx(2 * cost.qpu_seconds)
    assert 1000 * cost.qpu_seconds_per_prediction == pytest.approx(cost.qpu_seconds - 2)


def test_a_simulator_search_is_priced_on_the_reference_chip_unless_tiling_is_off():
    tiled, untiled = (
        support.run_search(X_TRAIN, Y_TRAIN, tiling=tiling, **KERNEL).cost for tiling in (True, False)
    )
    assert (tiled.device, untiled.tiles) == (get_reference_chip().name, 1)
    assert untiled.qpu_seconds == pytest.approx(2 + 0.00035 * 1024 * untiled.training_circuits)
    assert tiled.validation_qpu_seconds < untiled.validation_qpu_seconds < untiled.qpu_seconds
    assert tiled.qpu_seconds < untiled.qpu_seconds / 10


def test_fixed_shots_are_not_searched():
    model = support.run_search(X_TRAIN, Y_TRAIN, shots=300, min_score=0.8, **KERNEL | {"n_trials": 4})
    assert "shots" not in model.leaderboard
    assert {candidate.cost.shots for candidate in model.record.summary.candidates} == {300}


def test_a_readout_is_trained_and_validated_at_the_candidates_shots():
    adapter = support.create_adapter(X_TRAIN, Y_TRAIN, store_rows=True, **KERNEL)
    few, many = (adapter.suggest_settings({"shots": shots}) for shots in (16, 1024))
    fit = adapter.fit(adapter.resolve_params(few), adapter.holdout.train, 480, adapter.create_rng())
    # The kernel's centres are measured values, and a mean of 16 outcomes ±1 is a multiple of 1/8.
    centres = fit.predictor.readout.kernel.centres
    np.testing.assert_allclose(8 * centres, np.round(8 * centres), atol=1e-9)
    noisy, precise = (ValidateCandidate(0, settings).execute(adapter) for settings in (few, many))
    assert noisy.validation.estimate.score < precise.validation.estimate.score - 0.03
    assert noisy.cost_estimate.cost.qpu_seconds < precise.cost_estimate.cost.qpu_seconds


def test_min_score_finds_a_cheap_model_for_a_rare_class():
    X, y = datasets.make_classification(
        8000, 4, n_redundant=0, n_clusters_per_class=1, weights=[0.98], flip_y=0, random_state=1
    )
    model = support.run_search(X[:4000], y[:4000], min_score=0.8, n_trials=4, families="projected_kernel")
    assert model.met_min_score
    assert model.record.summary.training_rows <= 80
    assert model.cost.qpu_seconds < 3
    assert model.score(X[4000:], y[4000:], shots=model.cost.shots, seed=0) > 0.8
