"""The only component that accesses devices. It schedules a request's steps in worker processes."""

import dataclasses
import functools
import pickle
from collections import Counter
from collections.abc import Callable, Container, Iterable
from pathlib import Path
from typing import Any

from aqml.errors import BudgetError, DeviceError
from aqml.formats.execution import ExecutionRequest, ExecutionResult, Usage
from aqml.options import SIMULATOR
from aqml_server.broker import order_tasks
from aqml_server.broker.devices.base import Device
from aqml_server.broker.devices.registry import (
    LEAST_BUSY,
    PROVIDER_IMPORTS,
    Registry,
    get_provider,
    get_snapshot_name,
    list_free_names,
)
from aqml_server.broker.ibm.paid_executor import PaidExecutor
from aqml_server.broker.ibm.queue import IbmQueue
from aqml_server.broker.ibm.retry import retry_transient_errors
from aqml_server.broker.memory import MemoryLeases
from aqml_server.broker.order_tasks import OrderHeader, OrderTasks
from aqml_server.broker.packing import RESERVATION_MARGIN, JobPayload
from aqml_server.broker.tiling.faults import FaultyQubits
from aqml_server.broker.worker_pool import WorkerPool, WorkerTask
from aqml_server.cgroups import get_available_cpu_count, get_available_memory_bytes
from aqml_server.processes.threads import DEVICE_THREADS
from aqml_server.processes.worker import Callback, WorkerDiedError
from aqml_server.simulators.noise import DeviceNoiseProfile
from aqml_server.store.ledger import Account, Ledger
from aqml_server.store.measurements import MeasurementStore, ShotResult
from aqml_server.store.retry import retry_database_call, run_database_call

# The planning budget of a search on a free device with no `budget`: half of IBM's free monthly allowance.
DEFAULT_PLANNING_SECONDS = 300.0
# The server holds a paid request's payloads until submission, so a larger request is first checked against
# the budget.
_MAX_UNCHECKED_CIRCUITS = 10_000
_MAX_UNCHECKED_ANGLES = 500_000


class Broker:
    def __init__(
        self, registry: Registry, ledger: Ledger, measurements: MeasurementStore, ibm: IbmQueue | None = None
    ):
        self.registry, self.ledger, self.measurements, self.ibm = registry, ledger, measurements, ibm
        self.circuits_run: Counter[str] = Counter()  # by device, since the server started
        # Half of the memory is for worker processes, and half for the jobs' drivers.
        worker_bytes = self.driver_memory_bytes = get_available_memory_bytes() // 2
        self.workers = WorkerPool(MemoryLeases(worker_bytes, get_available_cpu_count()))
        self._free_usage: dict[str, Usage] = {}
        self._free_names: dict[str, list[str]] = {}  # by provider
        self._faulty_qubits = ibm.faulty_qubits if ibm else FaultyQubits()
        self._paid_executor = PaidExecutor(ibm, self.circuits_run) if ibm else None

    async def list_devices(self, owner: str) -> list[str]:
        names = [SIMULATOR]
        for provider in self.registry.list_providers():
            names += self.registry.filter_enabled(await self._list_names(provider, owner))
        return [*names, LEAST_BUSY] if get_provider(names[-1]) == "ibm" else names

    async def check_device(self, name: str, owner: str, budget: float | None, dry_run: bool) -> None:
        if dry_run and get_provider(name) == "ibm" and not self.registry.has_account_for(name):
            self.registry.check_enabled(get_snapshot_name(name))
            self.registry.check_snapshot_exists(name, await self._list_names("fake", owner))
            return
        self.registry.check_enabled(name)
        self.registry.check_exists(name, await self._list_names(get_provider(name), owner))
        if get_provider(name) == "ibm" and not (budget or dry_run):
            raise BudgetError(
                f"{name} is paid hardware. Give a `budget` in QPU seconds, or ask for a dry run."
            )

    async def get_noise_profile(self, name: str, account: Account, dry_run: bool) -> DeviceNoiseProfile:
        await self.check_device(name, account.owner, account.budget, dry_run)
        seconds = available_seconds = account.budget or DEFAULT_PLANNING_SECONDS
        if self.registry.has_account_for(name):
            device = await self._get_ibm_device(name, account, qubit_count=1)
            profile = await DEVICE_THREADS.run(account.owner, device.get_noise_profile)
            if not dry_run:
                seconds = await run_database_call(self.ledger.get_planning_seconds, account, device.name)
                available_seconds = await run_database_call(self.ledger.get_available_seconds, account)
        else:
            profile = await self._run_task(account, name, order_tasks.read_free_profile, name)
        return dataclasses.replace(
            profile, seconds=seconds / RESERVATION_MARGIN, available_seconds=available_seconds
        )

    async def run(self, request: ExecutionRequest, account: Account) -> ExecutionResult:
        return await self.execute(request, await self.read_header(request, account.owner), account)

    async def read_header(self, source: ExecutionRequest | Path, owner: str) -> OrderHeader:
        return await self.workers.run(WorkerTask(owner, "planning", order_tasks.read_header, (source,)))

    async def execute(
        self,
        source: ExecutionRequest | Path,
        header: OrderHeader,
        account: Account,
        result_path: Path | None = None,
    ) -> ExecutionResult:
        """With `result_path`, write the result to that file, and return it without its values."""
        name = header.device
        await self.check_device(name, account.owner, account.budget, header.dry_run)
        tasks = OrderTasks(source, result_path, account.owner, name)
        if self.registry.has_account_for(name):
            device = await self._get_ibm_device(name, account, header.qubit_count)
            pickled_device = await DEVICE_THREADS.run(account.owner, _pickle_device, device)
            name, tasks = device.name, dataclasses.replace(tasks, device_source=pickled_device)
            if header.is_paid:
                return await self._run_on_paid_device(tasks, header, device, account)
        if header.dry_run:
            return await self._run_task(account, name, tasks.quote)
        previous_usage = self._free_usage.get(account.job, Usage())
        result, circuit_count = await self._run_task(
            account, name, tasks.simulate, account.budget, previous_usage, queue="simulation"
        )
        self._free_usage[account.job] = result.usage
        self.circuits_run[name] += circuit_count
        return result

    def resume_job(self, job: str, usage: Usage) -> None:
        """Set a restarted job's usage. The ledger has that of paid devices, but not that of free ones."""
        self._free_usage[job] = usage

    def finish_job(self, job: str) -> None:
        self._free_usage.pop(job, None)
        if self.ibm:
            self.ibm.withdraw_job(job)

    async def _list_names(self, provider: str, owner: str) -> list[str]:
        if provider == "ibm":
            return await retry_transient_errors(self.registry.list_ibm_names)
        if provider not in self._free_names:
            task = WorkerTask(owner, "planning", list_free_names, (provider,), _get_imports(provider))
            self._free_names[provider] = await self.workers.run(task)
        return self._free_names[provider]

    async def _get_ibm_device(self, name: str, account: Account, qubit_count: int) -> Device:
        if name == LEAST_BUSY:  # a job keeps the device of its first ledger entry, even across a restart
            entries = await run_database_call(
                lambda: self.ledger.list_entries(owner=account.owner, job=account.job)
            )
            name = entries[0].device if entries else name
        return await retry_transient_errors(self.registry.get_ibm_device, name, qubit_count)

    async def _run_on_paid_device(
        self, tasks: OrderTasks, header: OrderHeader, device: Device, account: Account
    ) -> ExecutionResult:
        assert self._paid_executor and self.ibm
        in_flight = self.ibm.in_flight
        run_task = functools.partial(self._run_task, account, device.name)
        if header.circuit_count > _MAX_UNCHECKED_CIRCUITS or header.angle_count > _MAX_UNCHECKED_ANGLES:
            seconds = await run_task(
                tasks.estimate_new_seconds, filter_in_flight=_create_key_filter(in_flight)
            )
            if seconds > (
                available_seconds := await run_database_call(self.ledger.get_available_seconds, account)
            ):
                raise BudgetError(
                    f"This needs at least {seconds:,.0f} QPU s, but the budget and the allowances "
                    f"have at most {available_seconds:,.0f} left."
                )

        async def plan_payloads(
            in_flight_keys: Iterable[str],
        ) -> tuple[dict[str, ShotResult], list[JobPayload]]:
            # Kept in memory, as the cache may drop them while the other circuits wait in IBM's queue.
            cached_results: dict[str, ShotResult] = {}

            async def get_and_keep_results(keys: Iterable[str], calibration: str) -> dict[str, ShotResult]:
                cached_results.update(batch := await self._get_results(account, keys, calibration))
                return batch

            return cached_results, await run_task(
                tasks.plan,
                get_results=get_and_keep_results,
                filter_in_flight=_create_key_filter(set(in_flight_keys)),
            )

        keys = await run_task(tasks.list_keys)
        results = await self._paid_executor.run(keys, plan_payloads, device, header.rounds, account)

        async def get_final_results(keys: Iterable[str], _calibration: str) -> dict[str, ShotResult]:
            return {key: results[key] for key in keys}

        usage = await run_database_call(self.ledger.get_usage, account)
        return await run_task(tasks.assemble, usage, get_results=get_final_results)

    async def _run_task[Result](
        self,
        account: Account,
        device_name: str,
        function: Callable[..., Result],
        *arguments: Any,
        queue: str = "planning",
        **callbacks: Callback,
    ) -> Result:
        """Run `function` in a worker. Unless `callbacks` replace them, its results use the measurement cache."""

        async def get_faulty_qubits(calibration: str) -> frozenset[int]:
            return self._faulty_qubits.get_qubits(account.owner, device_name, calibration)

        async def add_faulty_qubits(calibration: str, qubits: set[int]) -> None:
            self._faulty_qubits.add_qubits(account.owner, device_name, calibration, qubits)

        defaults: dict[str, Callback] = {
            "get_faulty_qubits": get_faulty_qubits,
            "add_faulty_qubits": add_faulty_qubits,
            "get_results": functools.partial(self._get_results, account),
            "put_results": functools.partial(self._put_results, account),
        }
        imports = _get_imports(get_provider(device_name))
        try:
            return await self.workers.run(
                WorkerTask(account.owner, queue, function, arguments, imports, defaults | callbacks)
            )
        except WorkerDiedError as error:
            raise DeviceError(f"{device_name} failed. {error}") from error

    async def _get_results(
        self, account: Account, keys: Iterable[str], calibration: str
    ) -> dict[str, ShotResult]:
        return await retry_database_call(
            lambda: DEVICE_THREADS.run(account.owner, self.measurements.get, keys, account, calibration)
        )

    async def _put_results(self, account: Account, results: dict[str, ShotResult], calibration: str) -> None:
        await retry_database_call(
            lambda: DEVICE_THREADS.run(
                account.owner, self.measurements.put, results, account.job, calibration
            )
        )


def _get_imports(provider: str) -> tuple[str, ...]:
    return order_tasks.__name__, list_free_names.__module__, *PROVIDER_IMPORTS[provider]


def _create_key_filter(selected_keys: Container[str]) -> Callback:
    async def filter_keys(keys: Iterable[str]) -> list[str]:
        return [key for key in keys if key in selected_keys]

    return filter_keys


@functools.lru_cache(maxsize=16)
def _pickle_device(device: Device) -> bytes:
    """The pickle has the device's calibration, but neither its backend nor the credentials."""
    return pickle.dumps(device)
