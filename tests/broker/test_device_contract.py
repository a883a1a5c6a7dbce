"""The contract of every device. CI also runs this file where only the pennylane-qiskit extra is installed."""

import importlib.util

import numpy as np
import pytest

import aqml
from aqml_server.broker.devices import pennylane_device
from aqml_server.store.ledger import Account
from tests.broker.helpers import compute_exact_values, create_broker, make_experiment, make_request

SHOTS = 4000
ADA = Account("ada", "one", 500)
HAS_NEW_RUNTIME = importlib.util.find_spec("qiskit_ibm_runtime.executor_sampler") is not None
DEVICES = [
    *(
        f"pennylane:{name}"
        for name in pennylane_device.list_installed_plugins()
        if not name.endswith(("kokkos", "gpu"))
    ),
    *(
        ["fake:manila", "fake:kingston", "fake:sherbrooke", "ibm:ibm_small", "ibm:ibm_large"]
        * HAS_NEW_RUNTIME
    ),
]
TILING_DEVICES = ("fake:kingston", "fake:sherbrooke", "ibm:ibm_large")  # they hold several copies
pytestmark = pytest.mark.parametrize("device", DEVICES)


@pytest.fixture
def broker_context(device, request, tmp_path):
    return create_broker(tmp_path, request.getfixturevalue("ibm") if device.startswith("ibm:") else None)


def assert_close(device, actual, expected):
    if device.startswith("fake:"):  # their gates are noisy, which shrinks every value
        assert np.abs(actual - expected).max() < 0.25
        assert np.corrcoef(actual.ravel(), expected.ravel())[0, 1] > 0.97
    else:
        np.testing.assert_allclose(actual, expected, atol=5 / np.sqrt(SHOTS))


@pytest.mark.parametrize("tiling", [False, True])
async def test_expectations_and_overlaps_share_one_job(device, tiling, broker_context):
    rows = make_experiment(4).inputs
    experiments = (
        make_experiment(4, observables=("ZII", "IXI", "IIY", "ZXI", "YIZ", "IZI")),
        make_experiment(4, observables=(), stored=rows[:2] + 0.3),
        make_experiment(4, observables=(), stored=rows, symmetric=True),
    )
    async with broker_context as broker:
        request = make_request(*experiments, device=device, shots=SHOTS, seed=0, tiling=tiling)
        result = await broker.run(request, ADA)
    assert_close(device, result.values[0], compute_exact_values(experiments[0]))
    for case, actual in zip(experiments[1:], result.values[1:], strict=True):
        np.testing.assert_allclose(
            actual, compute_exact_values(case), atol=0.45 if device.startswith("fake:") else 0.08
        )
    circuit_count = 4 * 2 + 4 * 2 + 6
    assert result.usage.jobs == 1
    if tiling and device in TILING_DEVICES:
        assert result.usage.circuits < circuit_count
    else:
        assert result.usage.circuits == circuit_count


async def test_measurements_are_cached_per_user(device, broker_context):
    first = make_experiment(3)
    doubled = first.__replace__(
        inputs=np.vstack([first.inputs, first.inputs, make_experiment(1, seed=5).inputs])
    )
    async with broker_context as broker:
        quote = await broker.run(make_request(doubled, device=device, dry_run=True), ADA)
        first_result = await broker.run(make_request(first, device=device), ADA)
        second_result = await broker.run(make_request(doubled, device=device), Account("ada", "two", 500))
        other_user_quote = await broker.run(
            make_request(first, device=device, dry_run=True), Account("bob", "three", 500)
        )
    # The large chips hold all four rows in one circuit, which follows two check circuits.
    quoted_count = 3 if device in ("fake:kingston", "fake:sherbrooke") else 4
    counts = [result.usage.circuits for result in (quote, first_result, second_result, other_user_quote)]
    assert counts == [quoted_count, 3, 1, 3]
    assert quote.usage.qpu_seconds == pytest.approx(2 + quoted_count * 1000 * 0.00035, rel=0.1)
    assert np.array_equal(second_result.values[0][:6], np.vstack([first_result.values[0]] * 2))


async def test_an_insufficient_budget_is_rejected(device, broker_context):
    async with broker_context as broker:
        with pytest.raises(aqml.BudgetError, match="the budget has 3"):
            await broker.run(make_request(device=device), Account("ada", "one", 3))
        assert not broker.circuits_run
