"""A broker that charges `fake:` devices to a ledger of their own, so that a lab can rehearse its quotas."""

import asyncio
import contextlib
import dataclasses
import secrets
from collections.abc import Awaitable, Coroutine
from pathlib import Path
from typing import Any

from aqml.errors import BudgetError, OptionError
from aqml.formats.execution import ExecutionRequest, ExecutionResult, Usage
from aqml_server.broker.broker import Broker
from aqml_server.broker.devices.registry import get_provider
from aqml_server.broker.order_tasks import OrderHeader
from aqml_server.broker.packing import RESERVATION_MARGIN, compute_reservation_seconds
from aqml_server.simulators.noise import DeviceNoiseProfile
from aqml_server.store.ledger import Account, Ledger, LedgerEntry
from aqml_server.store.retry import run_database_call


class RehearsalBroker(Broker):
    def __init__(self, rehearsal_ledger: Ledger, *broker_arguments: Any) -> None:
        super().__init__(*broker_arguments)
        self.rehearsal_ledger = rehearsal_ledger
        self._ledger_tasks: set[asyncio.Task[Any]] = set()
        # No simulation outlives its server, so an entry that is still open was never completed.
        rehearsal_ledger.release(rehearsal_ledger.list_unsettled())

    async def check_device(self, name: str, owner: str, budget: float | None, dry_run: bool) -> None:
        await super().check_device(name, owner, budget, dry_run)
        if _is_charged(name, dry_run) and not budget:
            raise BudgetError(
                f"This server charges {name} to its rehearsal ledger, as it would paid hardware. "
                "Give a `budget` in QPU seconds, or ask for a dry run."
            )

    async def get_noise_profile(self, name: str, account: Account, dry_run: bool) -> DeviceNoiseProfile:
        profile = await super().get_noise_profile(name, account, dry_run)
        if not _is_charged(name, dry_run):
            return profile
        seconds = await run_database_call(self.rehearsal_ledger.get_planning_seconds, account, name)
        available_seconds = await run_database_call(self.rehearsal_ledger.get_available_seconds, account)
        return dataclasses.replace(
            profile, seconds=seconds / RESERVATION_MARGIN, available_seconds=available_seconds
        )

    async def execute(
        self,
        source: ExecutionRequest | Path,
        header: OrderHeader,
        account: Account,
        result_path: Path | None = None,
    ) -> ExecutionResult:
        if not _is_charged(header.device, header.dry_run):
            return await super().execute(source, header, account, result_path)
        await self.check_device(header.device, account.owner, account.budget, dry_run=False)
        quote = (await super().execute(source, dataclasses.replace(header, dry_run=True), account)).usage
        if not quote.circuits:  # every result is cached
            return await super().execute(source, header, account, result_path)
        ledger, previous_usage = self.rehearsal_ledger, self._free_usage.get(account.job, Usage())
        entry = LedgerEntry(
            **vars(account),
            device=header.device,
            estimate=quote.qpu_seconds,
            reserved=compute_reservation_seconds(quote.qpu_seconds),
            circuits=quote.circuits,
            shots=header.shots,
            tag=secrets.token_hex(8),
        )
        reservation = self._spawn_task(run_database_call(ledger.reserve, [entry]))
        try:
            entries = await asyncio.shield(reservation)
            result = await super().execute(source, header, account, result_path)
        except BaseException:
            self._spawn_task(self._release_reservation(reservation))
            raise
        seconds = result.usage.qpu_seconds - previous_usage.qpu_seconds
        await asyncio.shield(self._spawn_task(run_database_call(ledger.settle, entries, seconds, None, True)))
        return result

    async def _release_reservation(self, reservation: Awaitable[list[LedgerEntry]]) -> None:
        with contextlib.suppress(BudgetError):
            await run_database_call(self.rehearsal_ledger.release, await reservation)

    def _spawn_task[Result](self, coroutine: Coroutine[Any, Any, Result]) -> asyncio.Task[Result]:
        """Ledger writes run in their own tasks, so that a cancelled request leaks no reservation."""
        self._ledger_tasks.add(task := asyncio.create_task(coroutine))
        task.add_done_callback(self._ledger_tasks.discard)
        return task


def select_ledger(broker: Broker, is_rehearsal: bool) -> Ledger:
    if not is_rehearsal:
        return broker.ledger
    if not isinstance(broker, RehearsalBroker):
        raise OptionError("There is no rehearsal ledger. `aqml serve --rehearsal-allowance SECONDS` has one.")
    return broker.rehearsal_ledger


def _is_charged(device_name: str, dry_run: bool) -> bool:
    return get_provider(device_name) == "fake" and not dry_run
