"""Bill splitting, calibration of estimates, and the ledgers that releases have stored."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from aqml_server.store.database import Database, build_sqlite_url
from aqml_server.store.ledger import Account, Allowances, Ledger, LedgerEntry
from aqml_server.store.users import User, UserStore

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
ACCOUNT = Account("ada", "one", 600)
DEVICE = "ibm:example"


@pytest.fixture
def ledger(database):
    UserStore(database).add(User("ada"))
    return Ledger(database, Allowances(1000))


def send_job(ledger, *estimates_and_reservations):
    entries = ledger.reserve(
        [LedgerEntry(*vars(ACCOUNT).values(), DEVICE, *pair) for pair in estimates_and_reservations]
    )
    for entry in entries:
        ledger.mark_sent(entry, f"tag{entries[0].id}")
    return entries


@pytest.mark.parametrize(
    ("seconds", "expected_charges"), [(30, [20, 10]), (51, [39, 12]), (72, [60, 12]), (90, [75, 15])]
)
def test_a_merged_bill_is_split_within_each_reservation(ledger, seconds, expected_charges):
    ledger.settle(send_job(ledger, (20, 60), (10, 12)), seconds, seconds / 60)
    assert [entry.charged for entry in ledger.list_entries()] == pytest.approx(expected_charges)
    assert [entry.resource_units * 60 for entry in ledger.list_entries()] == pytest.approx(expected_charges)


def test_only_complete_bills_calibrate_estimates(ledger):
    ledger.settle(send_job(ledger, (10, 30)), None, 9.0, ran_to_completion=True)
    ledger.settle(send_job(ledger, (10, 30)), 30, 9.0, ran_to_completion=False)
    assert ledger.get_billing_ratios(DEVICE) == (1, None)
    # The merged job's estimate is 20 s, because it pays the 2 s overhead once.
    ledger.settle(send_job(ledger, (11, 33), (11, 33)), 34, 0.68, ran_to_completion=True)
    assert ledger.get_billing_ratios(DEVICE) == pytest.approx((1.7, 0.02))
    assert ledger.get_billing_ratios("ibm:other") == (1, None)


def test_planning_assumes_an_overrun_until_bills_show_none(ledger):
    assert ledger.get_planning_seconds(ACCOUNT, DEVICE) == pytest.approx(600 / 1.7)
    entries = send_job(ledger, (180, 540))
    assert ledger.get_capacity(ACCOUNT) == (60, 420)
    assert ledger.get_capacity(Account("ada", "two", 900)) == (460, 820)
    ledger.settle(entries, 180, None, ran_to_completion=True)
    assert ledger.get_planning_seconds(ACCOUNT, DEVICE) == pytest.approx(600 / 1.1)


@pytest.mark.parametrize(("revision", "expected_ratios"), [("0002", (1, None)), ("0003", (1.7, 10))])
def test_a_stored_ledger_keeps_its_charges_and_only_marked_bills_calibrate(
    revision, expected_ratios, tmp_path
):
    with closing(sqlite3.connect(tmp_path / "aqml.db")) as connection:
        connection.executescript((STORED_DIRECTORY / f"database-{revision}.sql").read_text())
        # Release 0.1.0 charged a bill without seconds at its reservation.
        connection.execute("UPDATE ledger SET charged = reserved WHERE id = 1")
        connection.commit()
        stored_charges = connection.execute("SELECT charged FROM ledger ORDER BY id").fetchall()
    with closing(Database(build_sqlite_url(tmp_path))) as database:
        database.migrate()
        ledger = Ledger(database, Allowances(), clock=lambda: 1_799_400_000)
        assert [(entry.charged,) for entry in ledger.list_entries()] == stored_charges
        assert ledger.get_billing_ratios(DEVICE) == pytest.approx(expected_ratios)
