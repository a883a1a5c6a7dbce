"""Tiling: the time to lay out a job, the time of a search, and agreement through the IBM client. All simulated."""

import asyncio
import os
import tempfile
import time
from pathlib import Path

import numpy as np

import aqml
from aqml.circuit.experiments import Experiment
from aqml.circuit.library.assembly import chain_blocks
from aqml.circuit.library.embeddings import EMBEDDINGS
from aqml.circuit.library.layers import LAYERS
from aqml.circuit.observables import list_z_words
from aqml.circuit.placement import find_footprint
from aqml.circuit.tiling import place_copies
from aqml_server.broker import packing, templates
from aqml_server.broker.devices.registry import load_free_device
from aqml_server.store.ledger import Account
from benchmarks.common import Meter, average_runs, get_seeds, main
from tests import reference, support
from tests.broker import fake_ibm_server
from tests.broker.helpers import compute_exact_values, create_broker, make_request

_SHOTS = 1024
_ENTANGLED_CIRCUIT = chain_blocks(EMBEDDINGS["iqp"].build(4, 4), LAYERS["sim14"](4, 0))


def _create_experiment(circuit, row_count, observables, seed):
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(row_count, circuit.n_inputs))
    return Experiment(circuit, rng.normal(size=circuit.n_weights), inputs, observables)


def measure_layout(arguments):
    """Lower, lay out and compile 10,000 rows for fake:kingston. The first case includes loading the snapshot."""
    cases = {
        "4 entangled qubits, 3 bases": (_ENTANGLED_CIRCUIT, reference.create_local_observables(4, "XYZ")),
        "4 unentangled qubits": (EMBEDDINGS["angle"].build(4, 4), list_z_words(4)),
        "50 unentangled qubits": (EMBEDDINGS["angle"].build(50, 50), list_z_words(50)),
    }
    for label, (circuit, observables) in cases.items():
        experiment = _create_experiment(circuit, 10_000, observables, arguments.first_seed)
        initial_cpu_seconds = time.process_time()
        with Meter() as meter:
            device = load_free_device("fake:kingston")
            batches = templates.lower_experiment(experiment, "", True)
            payloads = packing.pack_jobs(batches, (), device, _SHOTS, device.chip)
        yield {
            "case": label,
            "seconds": meter.seconds,
            "CPU s": time.process_time() - initial_cpu_seconds,
            "peak MB": meter.peak_mb,
            "QPU s": packing.sum_usage(payloads).qpu_seconds,
            "untiled QPU s": packing.sum_usage(packing.pack_jobs(batches, (), device, _SHOTS)).qpu_seconds,
        }


def time_iris_search(arguments):
    """The first search includes starting the local service."""
    runs = []
    for seed in get_seeds(arguments, 3):
        with Meter() as meter:
            model = aqml.find_model(
                *support.load_iris(), device="fake:kingston", server="local", seed=seed, verbose=False
            )
        runs.append({"seconds": meter.seconds, "QPU s": model.device_usage.qpu_seconds})
    yield average_runs("iris on fake:kingston", runs) | {"max seconds": max(run["seconds"] for run in runs)}


def compare_through_ibm_client(arguments):
    """One qubit is broken and one tile has wrong readout. The calibration reports neither."""
    fake_ibm_server.SNAPSHOTS["ibm_wide"] = fake_ibm_server.fake_provider.FakeKingston
    fake_ibm_server.REPETITION_DELAY_MICROSECONDS["ibm_wide"] = 250
    with tempfile.TemporaryDirectory() as directory, fake_ibm_server.FakeIbmServer(Path(directory)) as ibm:
        os.environ.update(ibm.environment)
        ibm.queue_lengths["ibm_wide"] = 0
        footprint = find_footprint(4, [(gate.name, gate.wires) for gate in _ENTANGLED_CIRCUIT.gates])
        tiles = place_copies(load_free_device("fake:kingston").chip, footprint)
        ibm.readout_faults = {tiles[8][1]: (0.5, 0.5)} | dict.fromkeys(tiles[9], (0.1, 0.25))
        yield from asyncio.run(_run_requests(Path(directory), ibm, arguments.first_seed))


async def _run_requests(directory, ibm, seed):
    first, second = (_create_experiment(_ENTANGLED_CIRCUIT, 1000, list_z_words(4), seed + i) for i in (0, 1))
    cases = (
        ("untiled", first, False),
        ("tiled, finds the faults", first, True),
        ("tiled, next call", second, True),
    )
    rows = []
    async with create_broker(directory, ibm, timeout_seconds=600) as broker:
        for label, experiment, tiling in cases:
            request = make_request(experiment, device="ibm:ibm_wide", shots=_SHOTS, tiling=tiling)
            account, initial_seconds = Account("ada", label, 900), ibm.billed_seconds
            quote = await broker.run(request.__replace__(dry_run=True), account)
            [values] = (await broker.run(request, account)).values
            exact_values = compute_exact_values(experiment)
            standard_errors = np.sqrt((1 - exact_values**2) / _SHOTS)
            rows.append(
                {
                    "case": label,
                    "RMS error / shot noise": np.linalg.norm(values - exact_values)
                    / np.linalg.norm(standard_errors),
                    "quoted QPU s": quote.usage.qpu_seconds,
                    "billed QPU s": ibm.billed_seconds - initial_seconds,
                }
            )
    return rows


PARTS = (measure_layout, time_iris_search, compare_through_ibm_client)

if __name__ == "__main__":
    main(__doc__, PARTS)
