"""A broker in the test's process, with IBM's 60 s rate window shortened to a fraction of a second."""

import asyncio
import contextlib

import numpy as np

from aqml.circuit import NumpySimulator
from aqml.circuit.experiments import Experiment
from aqml.circuit.library.assembly import chain_blocks
from aqml.circuit.library.embeddings import EMBEDDINGS
from aqml.circuit.library.layers import LAYERS
from aqml.formats.execution import ExecutionRequest
from aqml_server.broker.broker import Broker
from aqml_server.broker.devices.registry import Registry
from aqml_server.broker.ibm.job_monitor import IbmJobMonitor
from aqml_server.broker.ibm.queue import IbmQueue
from aqml_server.broker.ibm.types import IbmLimits
from aqml_server.store.database import Database, build_sqlite_url
from aqml_server.store.ledger import Allowances, Ledger
from aqml_server.store.measurements import MeasurementStore
from aqml_server.store.users import User, UserStore

SHORT_LIMITS = {
    "window_seconds": 0.3,
    "lookup_timeout_seconds": 0.3,
    "max_backoff_seconds": 0.05,
    "idle_session_seconds": 30,
}
CIRCUIT = chain_blocks(EMBEDDINGS["iqp"].build(3, 3), LAYERS["sim14"](3, 0))


def make_experiment(row_count=3, seed=0, observables=("ZII", "IZI", "ZIZ"), **options):
    """Each qubit has different values, and the ring of gates needs swaps on a linear coupling map."""
    inputs = CIRCUIT.encode(np.random.default_rng(seed).normal(size=(row_count, 3)))
    return Experiment(
        CIRCUIT, np.random.default_rng(1).normal(size=CIRCUIT.n_weights), inputs, observables, **options
    )


def make_request(*experiments, device="ibm:ibm_small", shots=1000, **options):
    return ExecutionRequest(experiments or (make_experiment(),), device, shots, **options)


def compute_exact_values(spec):
    if spec.stored is None:
        return NumpySimulator().expectations(spec.circuit, spec.observables, spec.inputs, spec.weights)
    return NumpySimulator().overlaps(spec.circuit, spec.inputs, spec.stored, spec.weights)


@contextlib.asynccontextmanager
async def create_broker(
    directory,
    fake_ibm=None,
    users=("ada",),
    lab=1000,
    user=None,
    enabled=("*",),
    timeout_seconds=30,
    **limits,
):
    database = Database(build_sqlite_url(directory))
    database.migrate()
    for name in set(users) - UserStore(database).list_users().keys():
        UserStore(database).add(User(name))
    ledger, measurements = Ledger(database, Allowances(lab, user)), MeasurementStore(database)
    account = queue = None
    if fake_ibm:
        from aqml_server.broker.ibm.account import IbmAccount

        variables = fake_ibm.environment
        account = IbmAccount(
            variables["AQML_IBM_KEY"], variables["AQML_IBM_INSTANCE"], fake_ibm.url, timeout_seconds
        )
        queue = IbmQueue(IbmJobMonitor(account, ledger, measurements, IbmLimits(**SHORT_LIMITS | limits)))
        await queue.start()
    try:
        yield Broker(Registry(enabled, account), ledger, measurements, queue)
    finally:
        if queue:
            await queue.stop()
        database.close()


async def wait_until_async(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)


async def wait_for_settlement(broker):
    """Return the lab's balance once no ledger entry is open."""
    await wait_until_async(lambda: not broker.ledger.list_unsettled())
    return broker.ledger.get_balances()[0]
