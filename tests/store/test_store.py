"""One suite over SQLite and PostgreSQL."""

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import aqml
from aqml_server.store import tables
from aqml_server.store.database import LATEST_REVISION
from aqml_server.store.jobs import JobRow, JobStore, TrialRow
from aqml_server.store.ledger import Allowances, Ledger, LedgerEntry
from aqml_server.store.server_lock import ServerLock
from aqml_server.store.users import User, UserStore

SECONDS_PER_DAY = 86_400


def test_the_migrations_produce_the_declared_schema(database):
    with database.connect() as connection:
        context = MigrationContext.configure(connection)
        assert (compare_metadata(context, tables.metadata), context.get_current_revision()) == (
            [],
            LATEST_REVISION,
        )


def test_migration_0003_marks_no_existing_bill_as_complete(database):
    ledger = Ledger(database, Allowances())
    ledger.reserve([LedgerEntry("ada", "one", 9, "ibm:a", 5, 0, state="settled", charged=6)])
    with database.begin_transaction() as connection:
        connection.execute(sa.text("ALTER TABLE ledger DROP COLUMN has_complete_bill"))
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '0002'"))
    database.migrate()
    assert [(entry.charged, entry.has_complete_bill) for entry in ledger.list_entries()] == [(6, False)]


def test_a_database_from_a_newer_release_is_refused(database):
    with database.begin_transaction() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(aqml.ServerError, match="newer aqml"):
        database.migrate()


def test_job_inserts_and_updates_are_idempotent_and_deletion_cascades(database):
    store, title = JobStore(database), "'); DROP TABLE jobs; --"
    requests = [("a", "ada"), ("b", "ada"), ("c", "bob")]
    assert [store.add(JobRow(id, owner, "same", title, "{}", 1.0)).id for id, owner in requests] == [
        "a",
        "a",
        "c",
    ]
    for _ in range(2):
        store.update("a", {"trials_done": 1, "best_circuits": 2**40}, [TrialRow(0, "{}", "{}", "w", 1, 2)])
    assert [(row.title, row.best_circuits) for row in store.list_jobs("ada", None, 9)] == [(title, 2**40)]
    assert len(store.list_trials("a")) == 1
    store.delete("a")
    assert (store.list_trials("a"), [row.id for row in store.list_unfinished_jobs()]) == ([], ["c"])


def test_tokens_are_stored_hashed_and_stay_revoked(database):
    store = UserStore(database)
    store.add(User("ada"))
    id = store.add_token("ada", "secret")
    assert store.find_user_by_token("secret") == User("ada")
    with database.connect() as connection:
        assert "secret" not in str(connection.execute(tables.tokens.select()).all())
    store.revoke_tokens([id])
    assert (store.add_token("ada", "secret"), store.find_user_by_token("secret")) == (id, None)


def test_a_second_server_is_refused(database, database_url, tmp_path):
    first = ServerLock(tmp_path, database)
    first.renew()
    (other_directory := tmp_path / "elsewhere").mkdir()
    with pytest.raises(aqml.ServerError, match="Another aqml server"):
        ServerLock(other_directory if database_url else tmp_path, database).renew()
    first.release()


@pytest.mark.slow
def test_the_ledger_matches_a_reference_model(database):
    for name in ("ada", "bob"):
        UserStore(database).add(User(name, qpu_seconds={"ada": 60}.get(name)))
    lab_allowance, user_allowances, budget = 90, {"ada": 60, "bob": 45}, 50

    class LedgerStateMachine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            with database.begin_transaction() as connection:
                connection.execute(tables.ledger.delete())
            self.now, self.unsent, self.sent, self.bills = 0.0, [], [], []
            self.ledger = Ledger(database, Allowances(lab_allowance, None, 28), lambda: self.now)

        def sum_committed_seconds(self, predicate, in_period=True):
            charged_seconds = sum(
                seconds
                for entry, seconds, settled_time in self.bills
                if predicate(entry) and (settled_time > self.now - 28 * SECONDS_PER_DAY or not in_period)
            )
            return charged_seconds + sum(
                entry.reserved for entry in self.unsent + self.sent if predicate(entry)
            )

        def compute_free_seconds(self, owner, job):
            job_seconds = budget - self.sum_committed_seconds(
                lambda entry: (entry.owner, entry.job) == (owner, job), in_period=False
            )
            return min(
                job_seconds,
                user_allowances[owner] - self.sum_committed_seconds(lambda entry: entry.owner == owner),
                lab_allowance - self.sum_committed_seconds(lambda entry: True),
            )

        @rule(
            owner=st.sampled_from(list(user_allowances)),
            job=st.sampled_from("xyz"),
            sizes=st.lists(st.integers(1, 30), min_size=1, max_size=2),
        )
        def reserve_entries(self, owner, job, sizes):
            entries = [LedgerEntry(owner, job, budget, "ibm:a", size / 1.2, size) for size in sizes]
            if sum(sizes) <= self.compute_free_seconds(owner, job):
                self.unsent += self.ledger.reserve(entries)
            else:
                with pytest.raises(aqml.BudgetError):
                    self.ledger.reserve(entries)

        @precondition(lambda self: self.unsent)
        @rule()
        def send_entry(self):
            entry = self.unsent[0]
            if self.compute_free_seconds(entry.owner, entry.job) >= 0:
                self.ledger.mark_sent(entry, f"tag{entry.id}")
                self.sent.append(self.unsent.pop(0))
            else:
                with pytest.raises(aqml.BudgetError):
                    self.ledger.mark_sent(entry, "blocked")

        @precondition(lambda self: self.sent)
        @rule(seconds=st.none() | st.integers(0, 70))
        def settle_entry(self, seconds):
            entry = self.sent.pop()
            self.ledger.settle([entry], seconds, None)
            self.ledger.settle([entry], 999, None)  # as after a restart: the second bill is ignored
            self.bills.append((entry, entry.reserved if seconds is None else seconds, self.now))

        @rule(days=st.sampled_from([1, 15, 29]))
        def advance_clock(self, days):
            self.now += days * SECONDS_PER_DAY

        @rule()
        def simulate_restart(self):
            self.ledger = Ledger(database, self.ledger.allowances, lambda: self.now)
            self.ledger.release(
                [entry for entry in self.ledger.list_unsettled() if entry.state == "reserved"]
            )
            self.unsent = []

        @invariant()
        def assert_balances_match(self):
            lab_balance, users = self.ledger.get_balances()
            assert lab_balance.remaining_seconds == pytest.approx(
                lab_allowance - self.sum_committed_seconds(lambda entry: True)
            )
            for user in users:
                assert user.remaining_seconds == pytest.approx(
                    user_allowances[user.name]
                    - self.sum_committed_seconds(lambda entry, user=user: entry.owner == user.name)
                )

    run_state_machine_as_test(LedgerStateMachine, settings=settings(max_examples=25, stateful_step_count=30))
