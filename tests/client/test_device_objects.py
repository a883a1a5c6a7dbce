"""A PennyLane device object as `device`."""

import numpy as np
import pandas as pd
import pennylane as qml
import pytest

import aqml
from aqml.api.submission import build_submission
from tests import support

X, Y = support.load_iris()
ROWS = pd.read_csv(support.WINE).assign(minute=range(178))[::30]


def load_sample(name):
    return aqml.load(support.ROOT / "tests" / "stored" / f"{name}.aqml")


@pytest.mark.parametrize(
    ("sample_name", "device_name", "wires"),
    [
        ("format-1-qnn", "default.qubit", None),
        ("format-1-qnn", "default.mixed", ["c", 0, "a", 1]),
        ("format-1-qnn", "lightning.qubit", [2, 0, 1]),
        ("format-1-fidelity-kernel", "default.qubit", ["a", "b"]),
        ("format-1-paper", "default.qubit", 4),
        ("format-2-wide-kernel-classifier", "default.qubit", None),
    ],
)
def test_predictions_run_on_the_object_and_match_the_simulator(sample_name, device_name, wires):
    model, device = load_sample(sample_name), qml.device(device_name, wires=wires)
    with qml.Tracker(device) as tracker:
        scores = model.decision_function(ROWS, device=device)
    assert tracker.totals["executions"]
    np.testing.assert_allclose(scores, model.decision_function(ROWS), atol=1e-6)
    assert model.predict(ROWS[:1], device=device) == model.predict(ROWS[:1])


def test_the_objects_noise_and_seed_apply():
    model = load_sample("format-1-qnn")
    exact = model.expectations(ROWS)
    noisy_device = qml.noise.insert(qml.device("default.mixed", wires=3), qml.BitFlip, 0.1, position="end")
    weights = np.array([word.count("Z") for word in model.observables])
    np.testing.assert_allclose(model.expectations(ROWS, device=noisy_device), exact * 0.8**weights, atol=1e-9)
    first, second = (
        model.expectations(ROWS, device=qml.device("default.qubit", seed=1), shots=400) for _ in "12"
    )
    assert np.array_equal(first, second)
    assert 0.01 < np.abs(first - exact).max() < 0.25


def test_a_search_receives_only_the_name_the_width_and_the_shots():
    with pytest.warns(qml.exceptions.PennyLaneDeprecationWarning):
        device = qml.device("lightning.qubit", wires=3, shots=200)
    options = build_submission(X, Y, {"device": device}).options
    assert (options.device, options.max_qubits, options.shots) == ("pennylane:lightning.qubit", 3, 200)
    options = build_submission(X, Y, {"device": device, "max_qubits": 2, "shots": 50}).options
    assert (options.max_qubits, options.shots) == (2, 50)


@pytest.mark.slow
def test_the_first_snippet_of_the_aqmlator_paper_runs():
    finder = aqml.ModelFinder(
        task_type=aqml.MLTaskType.CLASSIFICATION,
        features=X,
        classes=Y,
        n_cores=1,
        n_trials=2,
        n_seeds=1,
        n_epochs=2,
        device=qml.device("lightning.qubit", wires=3),
    )
    model = finder.find_model()
    assert model.n_qubits <= 3
    assert model.measured_score > 0.7


def test_an_object_that_cannot_be_used_is_refused_with_the_cause():
    model, mixed_device = load_sample("format-1-qnn"), qml.device("default.mixed", wires=3)
    for device, cause in [
        (qml.noise.insert(mixed_device, qml.BitFlip, 0.1), "noise model"),
        (qml.device("default.mixed", wires=3, readout_prob=0.1), "readout_prob"),
        (type("Custom", (qml.devices.DefaultQubit,), {"__module__": __name__})(), "class Custom"),
        (qml.device("null.qubit"), "local simulators"),
    ]:
        with pytest.raises(aqml.OptionError, match=cause):
            build_submission(X, Y, {"device": device})
    for options, cause in [
        ({"device": qml.device("default.qubit", wires=2)}, "3 qubits, but `device` has 2 wires"),
        ({"device": mixed_device, "budget": 9}, "not `budget`"),
        ({"device": mixed_device, "shots": 0}, "shots=0"),
    ]:
        with pytest.raises(aqml.OptionError, match=cause):
            model.predict(ROWS, **options)
