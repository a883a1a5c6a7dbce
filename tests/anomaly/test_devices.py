import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import aqml
from aqml.formats.device_scores import compute_device_scores
from tests import support
from tests.anomaly.devices import BiasedDevice, run_device_search
from tests.anomaly.samples import add_anomalies, make_plant_table, make_pump_recording


def measure_scores(detector, rows, device):
    return compute_device_scores(detector.record, detector.record.schema.read(rows), device.measure, 1024)


@pytest.mark.parametrize("options", [{}, {"layers": "sim3", "max_qubits": 4}], ids=["wide", "entangled"])
def test_scorer_and_threshold_are_calibrated_on_measured_values(options):
    device, training_rows = BiasedDevice(gain=0.7, offset=0.1), make_plant_table(500)
    detector = run_device_search(training_rows, device.send, n_trials=1, **options)
    assert (detector.device_usage.jobs, len(device.requests)) == (1, 1)
    assert detector.measured_score == detector.test_score > 0.75
    assert detector.ablations["score"].notna().all()
    rows, y_true = add_anomalies(make_plant_table(1500, seed=1), 0.1)
    alarms = measure_scores(detector, rows, device) > detector.threshold
    assert alarms[~y_true].mean() < 0.025
    assert alarms[y_true].mean() > 0.9
    uncalibrated = support.run_detector_search(training_rows, n_trials=1, **options)
    assert (measure_scores(uncalibrated, rows, device) > uncalibrated.threshold)[~y_true].mean() > 0.1


def test_copies_of_a_row_are_calibrated_with_shot_noise():
    rng, device = np.random.default_rng(0), BiasedDevice()
    rows = rng.normal(size=(900, 5)) * (rng.random((900, 1)) < 0.6)
    detector = run_device_search(rows[:600], device.send, n_trials=1)
    assert roc_auc_score(rows[600:].any(axis=1), measure_scores(detector, rows[600:], device)) > 0.95


def test_budget_limits_the_calibration_rows():
    detector = run_device_search(make_plant_table(600), BiasedDevice().send, seconds=150, n_trials=1)
    assert 140 < detector.device_usage.qpu_seconds <= 150
    assert 100 < detector.record.summary.training_rows < 300
    with pytest.raises(aqml.BudgetError, match="smallest budget"):
        run_device_search(make_plant_table(600), BiasedDevice().send, seconds=20, n_trials=1)


def test_dry_run_gives_a_quote_and_sends_nothing():
    device = BiasedDevice()
    detector = run_device_search(make_plant_table(200), device.send, dry_run=True, n_trials=1)
    assert (device.usage.circuits, detector.measured_score) == (0, None)
    assert detector.device_quote.circuits == 200 + 2 * detector.record.summary.test_rows


def test_device_failure_returns_the_simulated_detector():
    def raise_error(request):
        raise aqml.AqmlError("the queue is closed")

    detector = run_device_search(make_plant_table(200), raise_error, n_trials=1)
    assert detector.measured_score is None
    assert "the queue is closed" in detector.notes[-1]
    assert detector.evaluate(*add_anomalies(make_plant_table(300, seed=1), 0.1)).f1 > 0.8


def test_series_and_labels_are_calibrated_on_a_device():
    device, recording = BiasedDevice(gain=0.8), make_pump_recording(800)
    detector = run_device_search(recording[:400], device.send, time_column="time", n_trials=1)
    recording.loc[700:, "flow"] += 4
    alarms = measure_scores(detector, recording[400:], device) > detector.threshold
    assert detector.measured_score is not None
    assert alarms[:300].mean() < 0.05
    assert alarms[320:].all()
    rows, y_true = add_anomalies(make_plant_table(300), 0.1)
    assert run_device_search(rows, device.send, y_true, n_trials=1).measured_score > 0.95
