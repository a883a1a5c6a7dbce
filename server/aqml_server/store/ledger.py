"""The ledger of QPU seconds. An entry is reserved, sent, then settled. One that never runs is settled at 0."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from aqml.errors import BudgetError
from aqml.formats.execution import Usage
from aqml.pipeline.cost import SECONDS_PER_JOB
from aqml_server.store.database import Database
from aqml_server.store.tables import ledger, users

_IS_OPEN = ledger.c.state != "settled"
_IS_REHEARSAL = ledger.c.device.startswith("fake:")
_COMMITTED_SECONDS = sa.case((_IS_OPEN, ledger.c.reserved), else_=ledger.c.charged)
_CALIBRATION_JOB_COUNT = 10
# A search plans as if the device had also billed a job of this estimate at this ratio. With the
# reservation margin of 1.2, the first search on a device fits its budget at twice the estimate.
_PRIOR_ESTIMATE_SECONDS, _PRIOR_BILLING_RATIO = 30.0, 1.7


@dataclass(frozen=True)
class Allowances:
    lab: float = 0.0
    user: float | None = None  # by default, an equal fraction of `lab`
    period_days: float = 28.0


@dataclass(frozen=True)
class Account:
    """The payer of device work: a user, and one of their jobs or predictions with its budget."""

    owner: str
    job: str
    budget: float = 0.0


@dataclass(frozen=True)
class LedgerEntry:
    owner: str
    job: str
    budget: float
    device: str
    estimate: float
    reserved: float
    circuits: int = 0
    shots: int = 0
    kind: Literal["job", "session"] = "job"
    id: int = 0
    state: Literal["reserved", "sent", "settled"] = "reserved"
    tag: str = ""  # shared by the entries that were merged into one IBM job
    ibm_id: str = ""
    manifest: str = ""  # until settled: JSON that maps its results to measurement keys
    charged: float = 0.0
    resource_units: float | None = None
    created: float = 0.0
    sent: float | None = None
    settled: float | None = None
    has_complete_bill: bool = False  # the job ran to completion, and IBM reported its QPU seconds

    @property
    def expected_charge(self) -> float:
        return self.charged if self.state == "settled" else min(self.estimate, self.reserved)


@dataclass(frozen=True)
class Balance:
    name: str
    allowance: float
    settled: float
    reserved: float
    resource_units: float = 0.0

    @property
    def remaining_seconds(self) -> float:
        return self.allowance - self.settled - self.reserved


class Capacity(NamedTuple):
    """The QPU seconds that new work can reserve."""

    free_seconds: float
    expected_seconds: float  # once every open entry has been settled at its estimate


class _BillingTotals(NamedTuple):
    charged_seconds: float
    estimated_seconds: float
    max_resource_units_per_second: float | None

    @property
    def ratio(self) -> float:
        return max(1.0, self.charged_seconds / self.estimated_seconds) if self.estimated_seconds else 1.0


class Ledger:
    """The rehearsal ledger has the entries of `fake:` devices, and the real one has all others."""

    def __init__(
        self,
        database: Database,
        allowances: Allowances,
        clock: Callable[[], float] = time.time,
        is_rehearsal: bool = False,
    ) -> None:
        self._scope = _IS_REHEARSAL if is_rehearsal else ~_IS_REHEARSAL
        self._database, self.allowances, self._clock = database, allowances, clock
        # Only one server uses the database, so this lock makes each balance check and its write atomic.
        self._lock = threading.Lock()

    def reserve(self, entries: Sequence[LedgerEntry]) -> list[LedgerEntry]:
        """Reserve all of `entries`, which belong to one account, or raise BudgetError and reserve none."""
        account = Account(entries[0].owner, entries[0].job, entries[0].budget)
        requested_seconds = sum(entry.reserved for entry in entries)
        with self._lock, self._database.begin_transaction() as connection:
            for balance in self._get_account_balances(connection, account):
                if requested_seconds > max(0, balance.remaining_seconds) + 1e-9:
                    raise BudgetError(
                        f"This needs {requested_seconds:,.0f} QPU s with its margin, but {balance.name} has "
                        f"{max(0, balance.remaining_seconds):,.0f} of {balance.allowance:,.0f} left."
                    )
            rows = [{**vars(entry), "created": self._clock()} for entry in entries]
            insert = ledger.insert().returning(ledger)
            return [
                LedgerEntry(
                    **connection.execute(insert, {name: value for name, value in row.items() if name != "id"})
                    .one()
                    ._mapping
                )
                for row in rows
            ]

    def mark_sent(self, entry: LedgerEntry, tag: str, manifest: str = "") -> None:
        """Store `tag` before submission. Raise BudgetError if a balance was overdrawn after the reservation."""
        with self._lock, self._database.begin_transaction() as connection:
            for balance in self._get_account_balances(
                connection, Account(entry.owner, entry.job, entry.budget)
            ):
                if entry.reserved and balance.remaining_seconds < -1e-9:
                    raise BudgetError(f"After this work was reserved, {balance.name} became overdrawn.")
            changes = {"state": "sent", "tag": tag, "manifest": manifest, "sent": self._clock()}
            connection.execute(ledger.update().where(_IS_OPEN).filter_by(id=entry.id).values(changes))

    def mark_unsent(self, tag: str) -> None:
        """Return the entries with `tag` to the reserved state, after a transient rejection by IBM."""
        self._update_open_entries(ledger.c.tag == tag, state="reserved", tag="", manifest="")

    def set_ibm_id(self, tag: str, ibm_id: str) -> None:
        self._update_open_entries(ledger.c.tag == tag, ibm_id=ibm_id)

    def release(self, entries: Sequence[LedgerEntry]) -> None:
        self._update_open_entries(
            ledger.c.id.in_([entry.id for entry in entries]),
            state="settled",
            settled=self._clock(),
            manifest="",
        )

    def settle(
        self,
        entries: Sequence[LedgerEntry],
        seconds: float | None,
        resource_units: float | None,
        ran_to_completion: bool = False,
    ) -> None:
        """Split one bill among `entries`. If `seconds` is None, each pays its reservation, the upper bound."""
        charges = [entry.reserved for entry in entries] if seconds is None else _split_bill(entries, seconds)
        total_estimate = sum(entry.estimate for entry in entries)
        with self._lock, self._database.begin_transaction() as connection:
            for entry, charge in zip(entries, charges, strict=True):
                fraction = charge / seconds if seconds else entry.estimate / total_estimate
                changes = {
                    "charged": charge,
                    "resource_units": None if resource_units is None else resource_units * fraction,
                    "has_complete_bill": ran_to_completion and bool(seconds),
                    **{"state": "settled", "settled": self._clock(), "manifest": ""},
                }
                connection.execute(ledger.update().where(_IS_OPEN).filter_by(id=entry.id).values(changes))

    def list_entries(self, *conditions: Any, **column_values: Any) -> list[LedgerEntry]:
        query = (
            ledger.select().where(self._scope, *conditions).filter_by(**column_values).order_by(ledger.c.id)
        )
        with self._database.connect() as connection:
            return [LedgerEntry(**row._mapping) for row in connection.execute(query)]

    def list_unsettled(self) -> list[LedgerEntry]:
        return self.list_entries(_IS_OPEN)

    def list_submission_ages(self, seconds: float) -> list[float]:
        """Return the age in seconds of each job submission in the last `seconds`."""
        sent_times = {
            entry.tag: entry.sent or 0
            for entry in self.list_entries(ledger.c.sent > self._clock() - seconds, kind="job")
        }
        return [self._clock() - sent for sent in sent_times.values()]

    def get_usage(self, account: Account) -> Usage:
        entries = self.list_entries(ledger.c.ibm_id != "", owner=account.owner, job=account.job)
        seconds = sum(entry.expected_charge for entry in entries)
        return Usage(
            len({entry.tag for entry in entries if entry.kind == "job"}),
            sum(entry.circuits for entry in entries),
            seconds,
        )

    def get_capacity(self, account: Account, overdue_ids: Sequence[int] = ()) -> Capacity:
        """Return the minimum over the job's budget, the user's allowance and the lab's.

        The entries in `overdue_ids` are not expected to release any of their reservation.
        """
        surplus = sa.func.sum(ledger.c.reserved - ledger.c.estimate)
        surplus_query = sa.select(surplus).where(
            self._scope, _IS_OPEN, ledger.c.reserved > ledger.c.estimate, ledger.c.id.not_in(overdue_ids)
        )
        scopes = [{"owner": account.owner, "job": account.job}, {"owner": account.owner}, {}]
        with self._database.connect() as connection:
            free_seconds = [
                balance.remaining_seconds for balance in self._get_account_balances(connection, account)
            ]
            surpluses = [connection.scalar(surplus_query.filter_by(**scope)) or 0.0 for scope in scopes]
        return Capacity(min(free_seconds), min(map(sum, zip(free_seconds, surpluses, strict=True))))

    def get_available_seconds(self, account: Account) -> float:
        """Return the QPU seconds that the job may use in total, including those that it has used."""
        entries = self.list_entries(owner=account.owner, job=account.job)
        used_seconds = sum(entry.expected_charge for entry in entries)
        return max(0.0, self.get_capacity(account).expected_seconds) + used_seconds

    def get_planning_seconds(self, account: Account, device: str) -> float:
        """Return the estimated seconds that a search may plan for. Few bills on `device` give a lower value."""
        totals = self._sum_recent_bills(device)
        smoothed_ratio = (totals.charged_seconds + _PRIOR_BILLING_RATIO * _PRIOR_ESTIMATE_SECONDS) / (
            totals.estimated_seconds + _PRIOR_ESTIMATE_SECONDS
        )
        return self.get_available_seconds(account) / max(totals.ratio, smoothed_ratio)

    def get_billing_ratios(self, device: str) -> tuple[float, float | None]:
        """Return billed over estimated seconds (at least 1), and the highest resource units per second."""
        totals = self._sum_recent_bills(device)
        return totals.ratio, totals.max_resource_units_per_second

    def _sum_recent_bills(self, device: str) -> _BillingTotals:
        """Sum the latest complete bills. Fallback charges and truncated runs do not measure the true time."""
        # Each entry's estimate includes the job overhead, which merged entries pay only once.
        estimate = sa.func.sum(ledger.c.estimate) - SECONDS_PER_JOB * (sa.func.count() - 1)
        query = (
            sa.select(sa.func.sum(ledger.c.charged), estimate, sa.func.sum(ledger.c.resource_units))
            .where(ledger.c.has_complete_bill, ledger.c.device == device, self._period_condition)
            .group_by(ledger.c.tag)
            .order_by(sa.func.max(ledger.c.id).desc())
            .limit(_CALIBRATION_JOB_COUNT)
        )
        with self._database.connect() as connection:
            bills = connection.execute(query).all()
        return _BillingTotals(
            sum(charged for charged, _, _ in bills),
            sum(float(estimated) for _, estimated, _ in bills),
            max((units / charged for charged, _, units in bills if units), default=None),
        )

    def get_balances(self) -> tuple[Balance, list[Balance]]:
        """Return the lab's balance in the current period, and each user's."""
        with self._database.connect() as connection:
            return self._get_lab_balance(connection), [
                self._compute_balance(
                    connection, name, allowance, self._period_condition, ledger.c.owner == name
                )
                for name, allowance in self._get_user_allowances(connection).items()
            ]

    @property
    def _period_condition(self) -> Any:
        # An open entry counts regardless of its age. A settled one counts for `period_days` after settlement.
        return _IS_OPEN | (ledger.c.settled > self._clock() - self.allowances.period_days * 86_400)

    def _get_account_balances(self, connection: sa.Connection, account: Account) -> list[Balance]:
        is_owner = ledger.c.owner == account.owner
        allowance = self._get_user_allowances(connection).get(account.owner, 0.0)
        return [
            self._compute_balance(
                connection, "the budget", account.budget, is_owner, ledger.c.job == account.job
            ),
            self._compute_balance(
                connection, f"the allowance of {account.owner}", allowance, is_owner, self._period_condition
            ),
            self._get_lab_balance(connection),
        ]

    def _get_lab_balance(self, connection: sa.Connection) -> Balance:
        return self._compute_balance(
            connection, "the lab's allowance", self.allowances.lab, self._period_condition
        )

    def _compute_balance(
        self, connection: sa.Connection, name: str, allowance: float, *conditions: Any
    ) -> Balance:
        amounts = ledger.c.charged, _COMMITTED_SECONDS - ledger.c.charged, ledger.c.resource_units
        sums = connection.execute(sa.select(*map(sa.func.sum, amounts)).where(self._scope, *conditions)).one()
        return Balance(name, allowance, *(amount or 0.0 for amount in sums))

    def _get_user_allowances(self, connection: sa.Connection) -> dict[str, float]:
        user_quotas = dict(connection.execute(sa.select(users.c.name, users.c.qpu_seconds)).all())
        per_user_seconds = self.allowances.lab / max(1, len(user_quotas.keys() - {"admin"}))
        default_seconds = per_user_seconds if self.allowances.user is None else self.allowances.user
        return {
            name: default_seconds if seconds is None else seconds
            for name, seconds in sorted(user_quotas.items())
        }

    def _update_open_entries(self, condition: Any, **changes: Any) -> None:
        with self._lock, self._database.begin_transaction() as connection:
            connection.execute(ledger.update().where(condition, _IS_OPEN).values(changes))


def _split_bill(entries: Sequence[LedgerEntry], seconds: float) -> list[float]:
    """Split `seconds` by estimate. No charge exceeds its reservation unless `seconds` exceeds their sum."""
    total_reserved = sum(entry.reserved for entry in entries)
    if seconds > total_reserved:
        return [seconds * entry.reserved / total_reserved for entry in entries]
    charges, remaining_estimate = {}, sum(entry.estimate for entry in entries)
    for entry in sorted(entries, key=lambda entry: entry.reserved / entry.estimate):
        charges[entry.id] = min(entry.reserved, seconds * entry.estimate / remaining_estimate)
        seconds -= charges[entry.id]
        remaining_estimate -= entry.estimate
    return [charges[entry.id] for entry in entries]
