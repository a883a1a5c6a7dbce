"""The ledger of fake: devices."""

import pandas as pd
import pytest

import aqml
from aqml_server.service.config import ServerConfig
from aqml_server.store.ledger import Allowances, Ledger, LedgerEntry
from aqml_server.store.users import User, UserStore
from tests import support
from tests.service.in_process import InProcessService

ROWS = pd.read_csv(support.WINE)[::18]
SETTINGS = {"devices": ["fake:manila"], "rehearsal_allowance": 24, "lab_allowance": 600}


@pytest.mark.slow
def test_fake_devices_are_charged_to_the_rehearsal_ledger_alone(tmp_path):
    model = aqml.load(support.ROOT / "tests" / "stored" / "format-1-qnn.aqml")
    with InProcessService(tmp_path, **SETTINGS).run() as service:
        options = {"device": "fake:manila", "shots": 1000, "server": service.address, "token": "ada"}
        quote, admin = model.quote(ROWS, **options), service.create_client("admin")
        with pytest.raises(aqml.BudgetError, match="rehearsal ledger"):
            model.predict(ROWS, **options)
        with pytest.raises(aqml.BudgetError, match="the budget has 2 of 2"):
            model.predict(ROWS, budget=2, **options)
        model.predict(ROWS, budget=100, **options)
        assert model.last_usage.qpu_seconds == pytest.approx(quote.qpu_seconds)
        model.predict(ROWS, budget=100, **options)
        model.expectations(ROWS, budget=100, **options)  # the same circuits, from the cache
        with pytest.raises(aqml.BudgetError, match=r"the allowance of ada has \d of 12 left"):
            model.predict(ROWS, budget=100, **options | {"shots": 2000})
        model.expectations(ROWS, budget=100, **options | {"token": "bob"})
        balances = admin.budget(rehearsal=True)
        assert list(balances["settled"]) == pytest.approx([n * quote.qpu_seconds for n in (2, 1, 1)])
        assert list(balances["reserved"]) == [0, 0, 0]
        assert list(admin.ledger(rehearsal=True)["user"]) == ["ada", "bob"]
        assert (list(admin.budget()["left"]), len(admin.ledger())) == ([600, 300, 300], 0)


def test_a_restart_releases_only_rehearsal_reservations(tmp_path):
    broker = InProcessService(tmp_path, **SETTINGS).context.broker
    broker.ledger.reserve([LedgerEntry("ada", "paid", 9, "ibm:ibm_small", 5, 6)])
    broker.rehearsal_ledger.reserve([LedgerEntry("ada", "free", 9, "fake:manila", 5, 7)])
    assert broker.rehearsal_ledger.get_balances()[0].reserved == 7
    broker = InProcessService(tmp_path, **SETTINGS).context.broker
    assert [ledger.get_balances()[0].reserved for ledger in (broker.ledger, broker.rehearsal_ledger)] == [
        6,
        0,
    ]


def test_a_users_quota_applies_to_each_ledger_separately(database):
    UserStore(database).add(User("ada", qpu_seconds=10))
    for device, is_rehearsal in (("ibm:ibm_small", False), ("fake:manila", True)):
        ledger = Ledger(database, Allowances(100), is_rehearsal=is_rehearsal)
        entry = LedgerEntry("ada", "job", 50, device, 6, 8)
        ledger.reserve([entry])
        with pytest.raises(aqml.BudgetError, match="ada has 2 of 10"):
            ledger.reserve([entry])


def test_rehearsal_needs_its_flag_and_fake_devices(tmp_path):
    with pytest.raises(aqml.OptionError, match="--devices 'fake:"):
        ServerConfig("127.0.0.1:0", tmp_path, rehearsal_allowance=600)
    with (
        InProcessService(tmp_path).run() as service,
        pytest.raises(aqml.OptionError, match="no rehearsal ledger"),
    ):
        service.create_client("ada").budget(rehearsal=True)
