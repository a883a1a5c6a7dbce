"""The steps of a request whose size the user chooses. All of them run in worker processes."""

import contextlib
import functools
import itertools
import pickle
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from aqml.errors import AqmlError, BudgetError, DeviceError, LimitError
from aqml.formats.execution import (
    EXECUTION_REQUEST_FORMAT,
    EXECUTION_RESULT_FORMAT,
    ExecutionRequest,
    ExecutionResult,
    Usage,
)
from aqml.pipeline.cost import MAX_SHOTS_PER_JOB
from aqml_server.broker import templates
from aqml_server.broker.devices.base import Device, FreeDevice
from aqml_server.broker.devices.registry import get_provider, get_snapshot_name, load_free_device
from aqml_server.broker.packing import JobPayload, compute_reservation_seconds, pack_jobs, sum_usage
from aqml_server.broker.splitting import ExperimentPart, split_experiment
from aqml_server.broker.templates import BoundCircuitBatch
from aqml_server.broker.tiling.decoding import decode_outcomes
from aqml_server.broker.tiling.faults import MAX_ATTEMPTS, TileCheckError
from aqml_server.processes.worker_main import call_server
from aqml_server.simulators.noise import DeviceNoiseProfile
from aqml_server.store.measurements import ShotResult

# The server reads and writes the measurement cache in batches of at most this size.
_MAX_BATCH_BYTES = 2 << 20
_MAX_BATCH_KEYS = 200


@dataclass(frozen=True)
class OrderHeader:
    """The fields of a request that the server needs, whose size is fixed."""

    device: str
    budget: float | None
    dry_run: bool
    rounds: int
    qubit_count: int  # of the widest circuit
    circuit_count: int
    angle_count: int
    shots: int

    @property
    def is_paid(self) -> bool:
        return get_provider(self.device) == "ibm" and not self.dry_run


def read_header(source: ExecutionRequest | Path) -> OrderHeader:
    request = _load_request(source)
    circuit_count, angle_count = templates.check_request_size(request)
    qubit_count = _count_max_qubits(request)
    return OrderHeader(
        request.device,
        request.budget,
        request.dry_run,
        request.rounds,
        qubit_count,
        circuit_count,
        angle_count,
        request.shots,
    )


def read_free_profile(device_name: str) -> DeviceNoiseProfile:
    return load_free_device(device_name).get_noise_profile()


@dataclass(frozen=True)
class OrderTasks:
    """Each public method is one task. With `result_path`, a result's values go to that file, not to the server.

    The server's callbacks are `get_results`, `put_results`, `filter_in_flight`, `get_faulty_qubits` and
    `add_faulty_qubits`.
    """

    source: ExecutionRequest | Path
    result_path: Path | None
    owner: str
    device_source: str | bytes  # a free device's name, or a pickled IBM device

    def quote(self) -> ExecutionResult:
        usage = sum_usage(self._pack_jobs(set(self._fetch_shot_results())))
        device = self._device
        if isinstance(device, FreeDevice) and get_provider(device.name) == "ibm":
            date = device.calibration.split()[0]
            usage = usage.__replace__(snapshot=f"{get_snapshot_name(device.name)} of {date}")
        return self._write_result(ExecutionResult((), usage, device.name))

    def simulate(self, budget: float, previous_usage: Usage) -> tuple[ExecutionResult, int]:
        """Return the result, and the number of circuits that were executed."""
        device, request = self._device, self._request
        assert isinstance(device, FreeDevice)
        cached_results = self._fetch_shot_results()
        new_results: dict[str, ShotResult] = {}
        rng, usage = np.random.default_rng(request.seed), Usage()
        payloads = self._pack_jobs(cached_results)
        first_seconds = sum_usage(payloads).qpu_seconds
        for attempt in itertools.count(1):
            _check_budget(payloads, budget, previous_usage + usage)
            usage += sum_usage(payloads)
            faulty_qubits: set[int] = set()
            for pub in (pub for payload in payloads for pub in payload.pubs):
                with _translate_errors(device):
                    outcomes = device.sample(pub.compiled, pub.angles, request.shots, rng)
                decoded = decode_outcomes([(pub.manifest, outcomes)])
                new_results |= decoded.results
                faulty_qubits |= decoded.faulty_qubits
            if faulty_qubits:
                call_server("add_faulty_qubits", device.calibration, faulty_qubits)
            results = cached_results | new_results
            if not (missing_count := len(self.list_keys()) - len(results)):
                break
            error = TileCheckError.from_count(missing_count, device.name)
            if attempt == MAX_ATTEMPTS:
                raise error
            payloads = self._pack_jobs(results)
            error.check_retry_cost(sum_usage(payloads).qpu_seconds, first_seconds)
        result = self._build_result(results, previous_usage + usage)
        # A larger result is quicker to simulate again than to store.
        if len(new_results) * self._words_per_circuit <= MAX_SHOTS_PER_JOB:
            for batch in itertools.batched(new_results.items(), self._batch_size, strict=False):
                call_server("put_results", dict(batch), device.calibration)
        return result, usage.circuits

    def estimate_new_seconds(self) -> float:
        """Return the QPU seconds of the circuits that are neither cached nor in flight."""
        return sum_usage(self.plan()).qpu_seconds

    def list_keys(self) -> list[str]:
        return list(dict.fromkeys(key for batch in self._batches for key in batch.keys))

    def plan(self) -> list[JobPayload]:
        """Return job payloads for the circuits that are neither cached nor in flight."""
        in_flight = [key for keys in self._batch_keys() for key in call_server("filter_in_flight", keys)]
        return self._pack_jobs({*in_flight, *self._fetch_shot_results()})

    def assemble(self, usage: Usage) -> ExecutionResult:
        return self._build_result(self._fetch_shot_results(), usage)

    @functools.cached_property
    def _request(self) -> ExecutionRequest:
        return _load_request(self.source)

    @functools.cached_property
    def _device(self) -> Device:
        source = self.device_source
        return load_free_device(source) if isinstance(source, str) else _unpickle_device(source)

    @functools.cached_property
    def _parts_by_experiment(self) -> list[list[tuple[ExperimentPart, list[BoundCircuitBatch]]]]:
        """The parts of each experiment, each with its batches."""
        request, device = self._request, self._device
        is_simulated = isinstance(device, FreeDevice)
        seed = request.seed if is_simulated else ""
        context = f"{self.owner} {device.name} {request.shots} {seed}"
        if not request.tiling:  # such a request must not get tiled results from the cache
            context += " untiled"
        splits = [split_experiment(experiment, device.qubit_count) for experiment in request.experiments]
        templates.check_request_size(
            request.__replace__(experiments=tuple(part.experiment for parts in splits for part in parts))
        )
        return [
            [(part, templates.lower_experiment(part.experiment, context, is_simulated)) for part in parts]
            for parts in splits
        ]

    @property
    def _batches(self) -> Iterator[BoundCircuitBatch]:
        return (batch for parts in self._parts_by_experiment for _, batches in parts for batch in batches)

    @functools.cached_property
    def _words_per_circuit(self) -> int:
        return self._request.shots * templates.count_words(_count_max_qubits(self._request))

    @property
    def _batch_size(self) -> int:
        return max(1, min(_MAX_BATCH_KEYS, _MAX_BATCH_BYTES // (2 * self._words_per_circuit)))

    def _batch_keys(self) -> Iterator[tuple[str, ...]]:
        return itertools.batched(self.list_keys(), self._batch_size, strict=False)

    def _fetch_shot_results(self) -> dict[str, ShotResult]:
        results: dict[str, ShotResult] = {}
        for keys in self._batch_keys():
            results |= call_server("get_results", keys, self._device.calibration)
        return results

    def _pack_jobs(self, excluded_keys: Container[str]) -> list[JobPayload]:
        device, request, chip = self._device, self._request, None
        if request.tiling and device.chip:
            chip = device.chip.exclude_qubits(call_server("get_faulty_qubits", device.calibration))
        with _translate_errors(device):
            return pack_jobs(self._batches, excluded_keys, device, request.shots, chip)

    def _build_result(self, results: Mapping[str, ShotResult], usage: Usage) -> ExecutionResult:
        values = tuple(np.empty(experiment.shape) for experiment in self._request.experiments)
        for table, parts in zip(values, self._parts_by_experiment, strict=True):
            for part, batches in parts:
                table[:, part.columns] = templates.compute_values(part.experiment, batches, results)
        return self._write_result(ExecutionResult(values, usage, self._device.name))

    def _write_result(self, result: ExecutionResult) -> ExecutionResult:
        if self.result_path is None:
            return result
        try:
            self.result_path.write_bytes(EXECUTION_RESULT_FORMAT.pack(result))
        except OSError as error:
            raise LimitError(f"The server cannot store the answer: {error.strerror}.") from error
        return result.__replace__(values=())


def _count_max_qubits(request: ExecutionRequest) -> int:
    return max((experiment.circuit.n_qubits for experiment in request.experiments), default=1)


def _load_request(source: ExecutionRequest | Path) -> ExecutionRequest:
    return EXECUTION_REQUEST_FORMAT.unpack(source, "The order") if isinstance(source, Path) else source


@functools.lru_cache(maxsize=4)
def _unpickle_device(data: bytes) -> Device:
    """Cached, as the device holds its transpiled circuits."""
    return pickle.loads(data)


def _check_budget(payloads: list[JobPayload], budget: float | None, previous_usage: Usage) -> None:
    required_seconds = sum(compute_reservation_seconds(payload.usage.qpu_seconds) for payload in payloads)
    if budget and required_seconds > (remaining_seconds := budget - previous_usage.qpu_seconds):
        raise BudgetError(
            f"This needs {required_seconds:,} QPU s with its margin, "
            f"but the budget has {remaining_seconds:,.0f} left."
        )


@contextlib.contextmanager
def _translate_errors(device: Device) -> Iterator[None]:
    try:
        yield
    except AqmlError:
        raise
    except Exception as error:  # each library raises its own types
        raise DeviceError(f"{device.name} failed with {type(error).__name__}: {error}") from error
