"""The lab's IBM instance, through qiskit-ibm-runtime.

Methods block, and hold no lock during a request. No error raised here contains the API key.
"""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from qiskit_ibm_runtime import Executor, QuantumProgram, Session
from qiskit_ibm_runtime.api.exceptions import RequestsApiError
from qiskit_ibm_runtime.decoders.executor.decoder import ExecutorResultDecoder
from qiskit_ibm_runtime.exceptions import IBMNotAuthorizedError

from aqml.errors import AqmlError, DeviceError
from aqml.pipeline.cost import SECONDS_PER_SHOT
from aqml_server.broker.devices.base import pack_bits
from aqml_server.broker.devices.qiskit_device import (
    QiskitDevice,
    estimate_seconds_per_shot,
    select_parameter_values,
)
from aqml_server.broker.ibm.transport import connect_service, submission_hook
from aqml_server.broker.ibm.types import (
    BilledUsage,
    IbmError,
    IbmJobState,
    InvalidResultError,
    RemainingQuota,
)
from aqml_server.broker.packing import Pub
from aqml_server.broker.templates import Outcomes

_CACHE_SECONDS = 300
# `select_least_busy` skips a device whose time per shot is over this multiple of the fastest or of a typical one.
_MAX_SLOWDOWN = 2


class IbmAccount:
    def __init__(self, key: str, instance: str, url: str = "", timeout_seconds: float = 30.0) -> None:
        self._key, self._instance, self._url, self._timeout_seconds = key, instance, url, timeout_seconds
        self._connected_service: Any = None
        self._cache: dict[str, Any] = {}
        self._expiry_times: dict[str, float] = {}
        # The library's own handler would print what the server's log redacts.
        library_log = logging.getLogger("qiskit_ibm_runtime")
        library_log.handlers.clear()
        library_log.propagate = True

    @property
    def _service(self) -> Any:
        if self._connected_service is None:
            # Concurrent first calls each connect, so that a stalled one delays no other.
            service = connect_service(self._key, self._instance, self._url, self._timeout_seconds)
            self._connected_service = self._connected_service or service
        return self._connected_service

    @property
    def _client(self) -> Any:
        """The REST client. The service's wrappers cache queue lengths, and hide a job's error code."""
        return self._service._active_api_client

    def list_backend_names(self) -> list[str]:
        return self._get_cached("names", lambda: sorted(backend["name"] for backend in self._list_backends()))

    def select_least_busy(self, enabled_names: Sequence[str], n_qubits: int) -> str:
        """Return the online device with the shortest current queue, among those of comparable cost."""
        with self._translate_errors():
            queue_lengths = {
                backend["name"]: backend["queue_length"]
                for backend in self._list_backends()
                if backend["name"] in enabled_names
                and backend["status"]["name"] == "online"
                and backend["qubits"] >= n_qubits
            }
        shot_seconds, errors = {}, []
        for name in queue_lengths:
            try:
                shot_seconds[name] = self._get_seconds_per_shot(name)
            except IbmError as error:  # one unreadable device must not hide the others
                errors.append(error)
        if errors and not shot_seconds:
            raise errors[0]
        if not shot_seconds:
            raise DeviceError(f"No enabled IBM device with at least {n_qubits} qubits is online.")
        max_shot_seconds = _MAX_SLOWDOWN * max(SECONDS_PER_SHOT, min(shot_seconds.values()))
        candidates = [name for name, seconds in shot_seconds.items() if seconds <= max_shot_seconds]
        return min(candidates, key=lambda name: (queue_lengths[name], shot_seconds[name]))

    def get_device(self, name: str) -> QiskitDevice:
        """Return the same object, with its transpiled circuits, until the device is recalibrated."""
        device_name = f"ibm:{name}"

        def load_device() -> QiskitDevice:
            device = QiskitDevice(device_name, self._service.backend(name))
            cached_device: QiskitDevice = self._cache.get(device_name, device)
            return cached_device if cached_device.calibration == device.calibration else device

        return self._get_cached(device_name, load_device)

    def supports_sessions(self) -> bool:
        with self._translate_errors():
            [plan] = [entry["plan"] for entry in self._service.instances() if entry["crn"] == self._instance]
        return not any(word in plan for word in ("open", "lite", "unknown"))

    def get_remaining_quota(self) -> RemainingQuota:
        """Only a limit stops an instance. Past its allocation, it runs at a lower priority."""

        def get_remaining(unit: str) -> float | None:
            limit = usage.get(f"usage_limit_{unit}")
            return limit - (usage.get(f"usage_consumed_{unit}") or 0) if limit else None

        with self._translate_errors():
            usage = self._client.cloud_usage()
            is_exhausted = bool(usage.get("usage_limit_reached"))
            return RemainingQuota(is_exhausted, get_remaining("seconds"), get_remaining("ru"))

    def submit_job(
        self,
        mode: Any,
        pubs: Sequence[Pub],
        shots: int,
        tag: str,
        max_execution_seconds: int,
        check_not_withdrawn: Callable[[], None],
    ) -> str:
        """Return IBM's job id. `mode` is a backend or a session. `check_not_withdrawn` raises to abort."""
        was_posted = False

        def prepare_post() -> None:
            nonlocal was_posted
            check_not_withdrawn()
            was_posted = True

        try:
            with self._translate_errors(), submission_hook.set(prepare_post):
                program = QuantumProgram(shots)
                for pub in pubs:
                    circuit = pub.compiled.native
                    program.append_circuit_item(circuit, select_parameter_values(circuit, pub.angles))
                options = {
                    "max_execution_time": max_execution_seconds,
                    "environment": {"job_tags": ["aqml", tag]},
                }
                return Executor(mode, options).run(program).job_id()
        except IbmError as error:
            if was_posted and error.outcome == "transient" and error.http_status != 429:
                error.outcome = "unknown"
            raise

    def find_job(self, tag: str) -> str | None:
        with self._translate_errors():
            jobs = self._client.jobs_get(job_tags=[tag])["jobs"]
            return next((job["id"] for job in jobs if tag in job["tags"]), None)

    def get_job_state(self, ibm_id: str) -> IbmJobState:
        with self._translate_errors():
            state = self._client.job_get(ibm_id)["state"]
            # IBM also reports "Cancelled - Ran too long", and spells the code's name in two ways.
            status = state["status"].split()[0].lower()
            error_code = state.get("reason_code") or state.get("reasonCode")
            return IbmJobState(status, error_code, self._redact(state.get("reason") or ""))

    def get_outcomes(self, ibm_id: str) -> list[Outcomes]:
        try:
            with self._translate_errors():
                body = self._client.job_results(ibm_id)
        except IbmError as error:
            # An admin can repair a rejected API key, so HTTP 401 does not invalidate the result.
            if error.outcome == "refused" and error.http_status != 401:
                raise InvalidResultError(f"The result of job {ibm_id} is unavailable. {error}") from None
            raise
        if not body:
            raise InvalidResultError(f"IBM returned an empty result for job {ibm_id}.")
        try:
            return [pack_bits(item["c"]) for item in ExecutorResultDecoder.decode(body)]
        except Exception as error:  # the decoder documents no exception types
            raise InvalidResultError(
                f"IBM's result for job {ibm_id} cannot be decoded: {self._redact(repr(error))}"
            ) from None

    def get_billed_usage(self, ibm_id: str) -> BilledUsage | None:
        """Return None while billing is pending."""
        with self._translate_errors():
            usage = self._client.job_metadata(ibm_id).get("usage") or {}
            if usage.get("status", "pending") == "pending":
                return None
            return _parse_usage(usage, usage.get("qpu_charge_time_seconds"))

    def cancel_job(self, ibm_id: str) -> None:
        with self._translate_errors():
            self._client.job_cancel(ibm_id)

    def open_session(self, device: QiskitDevice, lifetime_seconds: int) -> Any:
        with self._translate_errors():
            return Session(device.backend, max_time=lifetime_seconds)

    def close_session(self, ibm_id: str) -> BilledUsage | None:
        """Return None until the session's jobs have ended."""
        with self._translate_errors():
            if (details := self._client.session_details(ibm_id))["state"] != "closed":
                self._client.close_session(ibm_id)
                details = self._client.session_details(ibm_id)
            if details["state"] != "closed":
                return None
            return _parse_usage(details.get("usage") or {}, details.get("elapsed_time"))

    def _list_backends(self) -> list[dict[str, Any]]:
        return [backend for backend in self._client.list_backends() if backend.get("class") != "mock"]

    def _get_seconds_per_shot(self, name: str) -> float:
        with self._translate_errors():
            delay_microseconds = self._client.backend_configuration(name).get("default_rep_delay")
        return estimate_seconds_per_shot(delay_microseconds and delay_microseconds * 1e-6)

    def _get_cached[Value](self, key: str, load_value: Callable[[], Value]) -> Value:
        if key not in self._cache or time.monotonic() > self._expiry_times[key]:
            # Other callers use the previous value until this request ends or times out.
            self._expiry_times[key] = time.monotonic() + self._timeout_seconds
            with self._translate_errors():
                self._cache[key] = load_value()
            self._expiry_times[key] = time.monotonic() + _CACHE_SECONDS
        return self._cache[key]

    def _redact(self, text: str) -> str:
        return text.replace(self._key, "…")[:500]

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except AqmlError:
            raise
        except Exception as error:
            cause = error if isinstance(error, RequestsApiError) else error.__context__
            status = 401 if isinstance(error, IBMNotAuthorizedError) else getattr(cause, "status_code", 0)
            is_refused = 400 <= status < 500 and status not in (408, 429)
            message = f"IBM: {self._redact(str(error))}"
            raise IbmError(message, "refused" if is_refused else "transient", status) from None


def _parse_usage(usage: Mapping[str, Any], deprecated_seconds: float | None) -> BilledUsage:
    """A job or session is billed by QPU metrics only, and their unit is seconds."""
    metric_values = [(detail.get("metric") or {}).get("value") for detail in usage.get("details") or ()]
    resource_units = usage.get("value")
    if metric_values and None not in metric_values:
        return BilledUsage(sum(map(float, filter(None, metric_values))), resource_units)
    if deprecated_seconds is None and resource_units == 0:
        return BilledUsage(0.0, 0.0)
    return BilledUsage(deprecated_seconds, resource_units)
