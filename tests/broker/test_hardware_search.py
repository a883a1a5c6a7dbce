import os
import time

import numpy as np
import pytest
from sklearn.model_selection import train_test_split

import aqml
from aqml.circuit.experiments import record_experiments, replay_experiments
from aqml.formats.execution import ExecutionResult, Usage
from aqml_server.search.device_evaluation import DeviceEvaluation
from aqml_server.search.history import CompletedTrial
from aqml_server.search.search import Search
from aqml_server.service.jobs.cpu_allocation import CpuDemand, allocate_cpus
from aqml_server.simulators.noise import DeviceNoiseProfile
from aqml_server.tasks.registry import create_task_adapter
from aqml_server.tasks.work import ValidateCandidate
from tests import support
from tests.broker.helpers import compute_exact_values

X, X_TEST, Y, Y_TEST = train_test_split(*support.load_iris(), random_state=0, stratify=support.load_iris()[1])


def create_line_device_adapter(two_qubit_error, **options):
    base_adapter, qubits = support.create_adapter(X, Y, device="fake:manila", **options), np.arange(5)
    profile = DeviceNoiseProfile(
        "fake:manila",
        np.abs(qubits - qubits[:, None]),
        *np.outer([0, two_qubit_error, 0], np.ones(5)),
        seconds=900,
    )
    return create_task_adapter(base_adapter.upload, base_adapter.options, profile)


def validate_candidate(adapter, initial_params):
    settings = adapter.suggest_settings(initial_params)
    return CompletedTrial.from_result(
        0, settings, adapter.resolve_params(settings), ValidateCandidate(0, settings).execute(adapter)
    )


@pytest.mark.slow
def test_search_on_a_noisy_device_stays_within_budget():
    model = aqml.find_model(X, Y, device="fake:manila", n_trials=30, verbose=False)
    assert 1 <= model.device_usage.jobs <= 3
    assert model.device_usage.qpu_seconds <= 300
    assert (
        min(model.simulated_score, model.measured_score, model.score(X_TEST, Y_TEST, device="fake:manila"))
        > 0.85
    )
    assert model.score(X_TEST, Y_TEST, device="pennylane:lightning.qubit") > 0.85


@pytest.mark.slow
def test_a_dry_run_sends_nothing():
    # With another seed than the other searches, whose measurements are cached and would not be quoted.
    model = aqml.find_model(X, Y, device="fake:manila", n_trials=2, dry_run=True, seed=1, verbose=False)
    assert (model.device_usage.circuits, model.measured_score) == (0, None)
    assert model.device_quote.jobs >= 2


@pytest.mark.slow
def test_ibm_device_requires_a_server(wine_model):
    with pytest.raises(aqml.OptionError, match="only on an `aqml serve`"):
        wine_model.predict(support.WINE, device="ibm:least-busy", budget=10)


def test_device_noise_lowers_the_score_of_deep_circuits():
    deep_params = {"depth": 3, **{f"layer_{index}": "sim6" for index in (1, 2, 3)}}
    scores = {
        (e, bool(d)): validate_candidate(
            create_line_device_adapter(e, families="projected_kernel"), d
        ).estimate.score
        for e in (0, 0.02)
        for d in ({}, deep_params)
    }
    assert min(scores[0, True], scores[0.02, False]) > 0.9 > 0.7 > scores[0.02, True]


def create_miscalibrated_sender(requests, weight_offset=0.5):
    def send_request(request):
        requests.append(request)
        offset_experiments = [
            e.__replace__(weights=e.weights + weight_offset, inputs=e.inputs + 0.6)
            for e in request.experiments
        ]
        return ExecutionResult(
            tuple(map(compute_exact_values, offset_experiments)), Usage(len(requests)), request.device
        )

    return send_request


def test_readout_is_refitted_to_measured_values():
    adapter = create_line_device_adapter(0)
    model = DeviceEvaluation(adapter, create_miscalibrated_sender([])).run([validate_candidate(adapter, {})])
    assert model.summary_changes["measured_score"] > 0.9


@pytest.mark.slow
def test_a_qnn_is_fine_tuned_only_with_a_budget():
    scores, jobs = np.empty((2, 2, 4))
    for has_budget, seed in np.ndindex(2, 4):
        adapter, requests = create_line_device_adapter(0, seed=seed, budget=1000 if has_budget else None), []
        trial = validate_candidate(adapter, {"family": "qnn", "qubits": 4, "layer_1": "sim4"})
        # A gain and an offset cannot describe an error this large, so correcting the readout is not enough.
        model = DeviceEvaluation(adapter, create_miscalibrated_sender(requests, 1.2)).run([trial])
        scores[has_budget, seed], jobs[has_budget, seed] = (
            model.summary_changes["measured_score"],
            len(requests),
        )
    assert jobs[0].max() <= 3 < 27 < jobs[1].max()
    assert scores[1].mean() > scores[0].mean() + 0.1


@pytest.mark.parametrize(
    "initial_params", [{"family": "qnn"}, {"family": "projected_kernel", "trained": True}]
)
def test_spsa_training_stays_on_the_simulator(initial_params):
    adapter, requests = create_line_device_adapter(0), []
    adapter.context = adapter.context.__replace__(tuning=True)
    trial = validate_candidate(adapter, initial_params | {"optimiser": "spsa"})
    assert trial.settings["optimiser"] == "spsa"
    model = DeviceEvaluation(adapter, create_miscalibrated_sender(requests), adds_test_rows=False).run(
        [trial]
    )
    experiments = [experiment for request in requests for experiment in request.experiments]
    assert model.summary_changes["measured_score"] is not None
    shot_count = sum(len(e.inputs) * request.shots for request in requests for e in request.experiments)
    assert shot_count <= 1024 * (40 + len(X))
    for experiment in experiments:
        assert np.array_equal(experiment.weights, model.fit.predictor.stage.weights)


def test_replay_rejects_values_of_another_experiment(wine_model):
    stage = wine_model.record.pipeline.stage
    inputs = np.zeros((2, stage.circuit.n_inputs))

    def compute_expectations(executor, offset=0.0):
        return executor.expectations(stage.circuit, stage.observables, inputs + offset, stage.weights)

    [experiment] = record_experiments(compute_expectations)
    recorded = [(experiment, compute_exact_values(experiment))]
    assert replay_experiments(compute_expectations, recorded) is recorded[0][1]
    for run_circuits in (
        lambda executor: compute_expectations(executor, 0.1),
        lambda executor: [compute_expectations(executor), compute_expectations(executor)],
        id,
    ):
        with pytest.raises(aqml.UnsupportedError, match="differ from those that were measured"):
            replay_experiments(run_circuits, recorded)


@pytest.mark.parametrize("failing_request", [1, 3])
def test_a_device_error_keeps_the_simulated_model(failing_request):
    adapter, requests = create_line_device_adapter(0, n_trials=1), []

    def send_or_fail(request):
        if len(requests) + 1 == failing_request:
            raise aqml.DeviceError("The device is offline.")
        return create_miscalibrated_sender(requests)(request)

    model = aqml.Model(
        Search(adapter, support.InlineRunner(adapter), time.time(), send_to_device=send_or_fail).run()
    )
    assert (model.measured_score, model.device_usage.jobs) == (None, failing_request - 1)
    assert "not tested on fake:manila: DeviceError: The device is offline." in model.notes[-1]
    assert model.score(X_TEST, Y_TEST) > 0.85


def test_slots_are_shared_among_users_and_then_their_jobs():
    demands = [
        CpuDemand("a1", "ada", 8, 8),
        CpuDemand("a2", "ada", 8, 8),
        CpuDemand("b", "bob", 8, 8),
        CpuDemand("c", "cy", 1, 8),
    ]
    assert allocate_cpus(9, demands) == {"a1": 2, "a2": 2, "b": 4, "c": 1}
    assert allocate_cpus(9, [CpuDemand("a1", "ada", 8, 3), CpuDemand("a2", "ada", 8, 3)]) == {
        "a1": 2,
        "a2": 1,
    }


@pytest.mark.skipif(
    not os.getenv("AQML_TEST_IBM_SERVER"), reason="spends real QPU time; see docs/hardware.md"
)
def test_smoke_on_real_hardware():
    server_options = {
        "server": os.environ["AQML_TEST_IBM_SERVER"],
        "token": os.environ["AQML_TEST_IBM_TOKEN"],
    }
    model = support.run_search(X, Y, n_trials=1)
    measured = model.expectations(X_TEST[:5], device="ibm:least-busy", budget=30, **server_options)
    np.testing.assert_allclose(measured, model.expectations(X_TEST[:5]), atol=0.25)
