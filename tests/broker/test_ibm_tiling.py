"""Tiled jobs through the real IBM client, against a fake server whose qubits can be faulty."""

import asyncio

import numpy as np
import pytest

import aqml
from aqml.circuit.experiments import Experiment
from aqml.circuit.library.embeddings import EMBEDDINGS
from aqml.circuit.observables import list_z_words
from aqml.circuit.placement import find_footprint
from aqml.circuit.tiling import place_copies
from aqml_server.broker.devices.registry import load_free_device
from aqml_server.broker.qiskit_circuits import find_measured_qubits
from aqml_server.store.ledger import Account
from tests.broker.helpers import (
    CIRCUIT,
    compute_exact_values,
    create_broker,
    make_experiment,
    make_request,
    wait_for_settlement,
    wait_until_async,
)

pytestmark = pytest.mark.slow
SHOTS = 2000
ADA = Account("ada", "one", 900)


def make_product_experiment(row_count, seed=0):
    inputs = np.random.default_rng(seed).normal(size=(row_count, 2))
    return Experiment(EMBEDDINGS["angle"].build(2, 2), np.empty(0), inputs, list_z_words(2))


def list_measured_qubits(job):
    return {qubit for item in job["items"] for qubit in find_measured_qubits(item.circuit)}


def assert_within_shot_noise(values, expected_values, run_count=1):
    """A value's standard deviation is at most 1 / √shots, before the readout correction."""
    scaled_errors = (values - expected_values) * np.sqrt(SHOTS / run_count)
    assert np.abs(scaled_errors).max() < 5
    assert np.sqrt(np.mean(scaled_errors**2)) < 1.2


async def test_tiled_and_untiled_runs_agree_despite_a_broken_qubit_and_wrong_readout(wide_ibm, tmp_path):
    footprint = find_footprint(3, [(gate.name, gate.wires) for gate in CIRCUIT.gates])
    tiles = place_copies(load_free_device("fake:kingston").chip, footprint)
    broken_qubit, misread_tile = tiles[8][1], tiles[9]
    wide_ibm.readout_faults = {broken_qubit: (0.5, 0.5)} | dict.fromkeys(misread_tile, (0.1, 0.25))
    experiment = make_experiment(30, observables=("ZII", "IXI", "IIY", "ZXI", "YIZ", "IZI"))
    request = make_request(experiment, device="ibm:ibm_wide", shots=SHOTS)
    overlap = make_experiment(9, observables=(), stored=experiment.inputs[:4])
    next_request = request.__replace__(experiments=(overlap, make_experiment(20, seed=3)))
    async with create_broker(tmp_path, wide_ibm) as broker:
        tiled = await broker.run(request, ADA)
        first_job, retry_job = wide_ibm.jobs.values()
        balance, tiled_seconds = await wait_for_settlement(broker), wide_ibm.billed_seconds
        cached = await broker.run(request, ADA.__replace__(job="two"))
        quote = await broker.run(next_request.__replace__(dry_run=True), ADA)
        next_result = await broker.run(next_request, ADA)
        untiled = await broker.run(request.__replace__(tiling=False), ADA)
    _, _, next_job, untiled_job = wide_ibm.jobs.values()
    faulty_qubits = set(wide_ibm.readout_faults)
    assert faulty_qubits <= list_measured_qubits(first_job)
    assert not faulty_qubits & (list_measured_qubits(retry_job) | list_measured_qubits(next_job))
    assert_within_shot_noise(tiled.values[0], compute_exact_values(experiment))
    assert_within_shot_noise(tiled.values[0], untiled.values[0], run_count=2)
    for case, values in zip(next_request.experiments, next_result.values, strict=True):
        assert_within_shot_noise(values, compute_exact_values(case))
    assert tiled.usage.circuits == first_job["circuits"] + retry_job["circuits"] < 10
    assert untiled_job["circuits"] == 60
    assert balance.settled == pytest.approx(tiled_seconds)
    assert quote.usage.qpu_seconds == pytest.approx(next_job["billed_seconds"], rel=0.01)
    assert cached.usage.circuits == 0
    np.testing.assert_array_equal(cached.values[0], tiled.values[0])


async def test_a_qubit_that_the_calibration_reports_as_broken_is_not_used(ibm, tmp_path):
    ibm.reported_broken_qubits = {7}
    experiment = make_product_experiment(70)
    request = make_request(experiment, device="ibm:ibm_large", shots=SHOTS)
    async with create_broker(tmp_path, ibm) as broker:
        quote = await broker.run(request.__replace__(dry_run=True), ADA)
        result = await broker.run(request, ADA)
    [job] = ibm.jobs.values()
    assert len(list_measured_qubits(job) - {7}) == 14
    assert quote.usage.qpu_seconds == pytest.approx(job["billed_seconds"], rel=0.01)
    assert_within_shot_noise(result.values[0], compute_exact_values(experiment))


async def test_a_new_calibration_restores_excluded_qubits(ibm, tmp_path, monkeypatch):
    monkeypatch.setattr("aqml_server.broker.ibm.account._CACHE_SECONDS", 0)
    ibm.readout_faults = {7: (0.0, 1.0), 12: (1.0, 0.0)}
    async with create_broker(tmp_path, ibm) as broker:
        await broker.run(make_request(make_product_experiment(70), device="ibm:ibm_large"), ADA)
        ibm.readout_faults, ibm.calibration_date = {}, "2026-01-02T00:00:00Z"
        await broker.run(make_request(make_product_experiment(70, seed=1), device="ibm:ibm_large"), ADA)
    assert [{7, 12} & list_measured_qubits(job) for job in ibm.jobs.values()] == [{7, 12}, set(), {7, 12}]


@pytest.mark.parametrize(
    ("faulty_qubits", "message"),
    [
        (range(3, 16), "on the remaining qubits takes 15 QPU s, against 6 s"),
        (range(16), "do not hold a circuit of 2 qubits"),
    ],
)
async def test_no_repeat_is_sent_if_most_tiles_fail(faulty_qubits, message, ibm, tmp_path):
    ibm.readout_faults = dict.fromkeys(faulty_qubits, (0.3, 0.3))
    request = make_request(make_product_experiment(70), device="ibm:ibm_large")
    async with create_broker(tmp_path, ibm) as broker:
        with pytest.raises(aqml.DeviceError, match=message) as error:
            await broker.run(request, ADA)
    assert "tiling=False" in str(error.value)
    assert len(ibm.jobs) == 1


async def test_a_tiled_job_is_checked_and_cached_after_a_restart(ibm, tmp_path):
    ibm.readout_faults = {7: (0.5, 0.5)}
    experiment = make_product_experiment(70)
    request = make_request(experiment, device="ibm:ibm_large", shots=SHOTS)
    ibm.running.clear()
    async with create_broker(tmp_path, ibm) as broker:
        call = asyncio.create_task(broker.run(request, ADA))
        await wait_until_async(lambda: any(entry.ibm_id for entry in broker.ledger.list_unsettled()))
        call.cancel()
    ibm.running.set()
    async with create_broker(tmp_path, ibm) as broker:
        result = await broker.run(request, ADA)
    assert [job["circuits"] for job in ibm.jobs.values()] == [10 + 2, 2 + 2]
    assert_within_shot_noise(result.values[0], compute_exact_values(experiment))


async def test_a_quote_without_an_account_comes_from_the_snapshot(tmp_path):
    request = make_request(make_experiment(100), device="ibm:ibm_kingston", dry_run=True)
    async with create_broker(tmp_path, enabled=("fake:*",)) as broker:
        simulated = await broker.run(request.__replace__(device="fake:kingston", dry_run=False), ADA)
        quote = (await broker.run(request, ADA)).usage
        profile = await broker.get_noise_profile(request.device, ADA, dry_run=True)
        with pytest.raises(aqml.OptionError, match="credentials"):
            await broker.run(request.__replace__(dry_run=False), ADA)
        with pytest.raises(aqml.OptionError, match=r"snapshot.*ibm:ibm_kingston"):
            await broker.run(request.__replace__(device="ibm:ibm_kingstn"), ADA)
        with pytest.raises(aqml.OptionError, match="needs an IBM account"):
            await broker.run(request.__replace__(device="ibm:least-busy"), ADA)
    assert quote.__replace__(snapshot=None) == simulated.usage
    assert "no IBM account: from the snapshot fake:kingston of 20" in str(quote)
    assert (profile.device, profile.n_qubits) == ("ibm:ibm_kingston", 156)
