"""A circuit that is wider than its device runs in parts."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import aqml
from aqml.circuit import create_pauli_word
from aqml.circuit.experiments import Experiment
from aqml.circuit.library.assembly import chain_blocks
from aqml.circuit.library.embeddings import EMBEDDINGS
from aqml.circuit.library.layers import create_coupling_layer
from aqml_server.broker.splitting import split_experiment
from aqml_server.store.ledger import Account
from tests.broker.helpers import compute_exact_values, create_broker, make_request


def make_wide_experiment(qubit_count, seed=0, letters="Z"):
    rng = np.random.default_rng(seed)
    layer = create_coupling_layer(qubit_count, gate="rzz")
    circuit = chain_blocks(EMBEDDINGS["angle"].build(qubit_count, qubit_count), layer)
    words = [create_pauli_word(qubit_count, {q: letter}) for q in range(qubit_count) for letter in letters]
    inputs = circuit.encode(rng.normal(size=(3, qubit_count)))
    return Experiment(circuit, rng.normal(size=circuit.n_weights), inputs, tuple(words))


@settings(max_examples=15)
@given(st.integers(4, 10), st.integers(3, 8), st.integers(0, 100))
def test_parts_fit_and_give_the_values_of_the_whole(qubit_count, max_qubits, seed):
    experiment = make_wide_experiment(qubit_count, seed, "XZ")
    values = np.full(experiment.shape, np.nan)
    for part in split_experiment(experiment, max_qubits):
        assert part.experiment.circuit.n_qubits <= max_qubits
        values[:, part.columns] = compute_exact_values(part.experiment)
    np.testing.assert_allclose(values, compute_exact_values(experiment), atol=1e-10)


@pytest.mark.slow
async def test_a_five_qubit_device_runs_and_quotes_twelve_qubits(ibm, tmp_path):
    experiment, account = make_wide_experiment(12, letters="X"), Account("ada", "one", 500)
    async with create_broker(tmp_path, ibm) as broker:
        quote = await broker.run(make_request(experiment, shots=4000, dry_run=True), account)
        result = await broker.run(make_request(experiment, shots=4000), account)
    np.testing.assert_allclose(result.values[0], compute_exact_values(experiment), atol=0.08)
    assert quote.usage.circuits == result.usage.circuits == 3 * len(split_experiment(experiment, 5))


@pytest.mark.slow
async def test_an_overlap_that_is_wider_than_the_device_is_rejected(tmp_path):
    wide = make_wide_experiment(6)
    overlap = wide.__replace__(observables=(), stored=wide.inputs)
    async with create_broker(tmp_path) as broker:
        with pytest.raises(aqml.DeviceError, match="6 qubits, but fake:manila has 5"):
            await broker.run(make_request(overlap, device="fake:manila"), Account("ada", "one", 500))
