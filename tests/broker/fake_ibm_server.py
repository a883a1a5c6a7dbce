"""A fake of IBM's HTTP API on loopback. It follows IBM's documentation, and can inject faults.

Gates are noiseless and readout errors follow the calibration, so only a correct layout and a correct
readout correction give the exact simulator's values.
"""

import base64
import contextlib
import functools
import json
import math
import re
import threading
import time
from collections import Counter, deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import numpy as np
from ibm_quantum_schemas.common import CompressedTensorModel
from qiskit.quantum_info import Statevector
from qiskit_ibm_runtime import fake_provider
from qiskit_ibm_runtime.quantum_program.params_converters import QUANTUM_PROGRAM_PARAMS_CONVERTERS
from qiskit_ibm_runtime.utils.validations import validate_isa_circuits

from aqml_server.broker.devices.fake_device import split_components

KEY = "marker-key-7f3a9c41d2"
INSTANCE = "crn:v1:bluemix:public:quantum-computing:us-east:a/0:0::"
SNAPSHOTS = {
    "ibm_small": fake_provider.FakeManilaV2,
    "ibm_large": fake_provider.FakeGuadalupeV2,
    "ibm_slow": fake_provider.FakeManilaV2,
}
REPETITION_DELAY_MICROSECONDS = {"ibm_small": 250, "ibm_large": 250, "ibm_slow": 4000}
RESOURCE_UNITS_PER_SECOND = 1 / 60


@functools.cache
def _load_snapshot(name):
    return SNAPSHOTS[name]()


@functools.cache
def _load_properties(name):
    return _load_snapshot(name).properties()


def _read_snapshot_file(name, kind):
    snapshot = _load_snapshot(name)
    text = Path(snapshot.dirname, getattr(snapshot, f"{kind}_filename")).read_text()
    return json.loads(text) | {"backend_name": name}


class FakeIbmServer:
    """Tests configure it through its attributes."""

    def __init__(self, directory):
        self.jobs, self.sessions, self.submission_times = {}, {}, []
        self.max_pending_count = 0
        self.plan, self.calibration_date = "Premium", "2026-01-01T00:00:00Z"
        self.queue_lengths = {"ibm_small": 9, "ibm_large": 2, "ibm_slow": 0}  # other devices are offline

        self.time_factor = 1.0  # true QPU time over IBM's formula
        self.executions_per_sub_job = 1_000_000
        self.overshoot_seconds = 0  # how far a job runs past `max_execution_time` before it is cancelled
        self.reports_usage_details = True
        self.limit_seconds = self.allocation_seconds = None  # reported in resource units
        self.running, self.billing = threading.Event(), threading.Event()
        self.running.set()
        self.billing.set()

        # By qubit: the true probabilities of misreading a 0 and a 1, which the calibration does not report.
        self.readout_faults = {}
        self.reported_broken_qubits = set()  # their outcomes are random, and the calibration says so

        # One per submission: an HTTP status, "drop", "accept-500", "accept-drop" or "system-error".
        self.submission_faults = deque()
        self.failing_read_count = 0
        self.corrupt_result = None  # maps a job's result to the HTTP status and body to send
        self.stall_counts = Counter()  # by regex over "METHOD /path": how many replies to withhold
        self.stalled_request_count, self.stall_release = 0, threading.Event()

        self._lock, self._rng = threading.Lock(), np.random.default_rng(0)
        self._http = _HttpServer(("127.0.0.1", 0), functools.partial(_Handler, self))
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        (directory / "no-credentials").touch()
        self.environment = {
            **dict.fromkeys(("IAM_URL", "GLOBAL_SEARCH_URL", "GLOBAL_CATALOG_URL", "AQML_IBM_URL"), self.url),
            **{"IBM_CREDENTIALS_FILE": str(directory / "no-credentials"), "NO_PROXY": "*", "no_proxy": "*"},
            **{"AQML_IBM_KEY": KEY, "AQML_IBM_INSTANCE": INSTANCE},
        }

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_error):
        self.stall_release.set()
        self._http.shutdown()
        self._http.server_close()

    @property
    def billed_seconds(self):
        return sum(job["billed_seconds"] for job in self.jobs.values())

    def handle_request(self, method, path, query, body):
        """Return the HTTP status and the body. A status of None drops the connection."""
        with self._lock:
            response = self._route_request(method, path, query, body)
            patterns = [
                pattern for pattern in +self.stall_counts if re.fullmatch(pattern, f"{method} {path}")
            ]
            self.stall_counts.subtract(patterns)
            self.stalled_request_count += bool(patterns)
        if patterns:
            self.stall_release.wait()
        return response

    def _route_request(self, method, path, query, body):
        if path == "/identity/token":
            now = int(time.time())
            claims = base64.urlsafe_b64encode(json.dumps({"iat": now, "exp": now + 3600}).encode()).decode()
            return 200, {"access_token": f"eyJhbGciOiJub25lIn0.{claims.rstrip('=')}.c2ln"}
        if path == "/v3/resources/search":
            item = {"crn": INSTANCE, "name": "lab", "service_plan_unique_id": "plan"}
            return 200, {"items": [item | {"doc": {"extensions": {"a": 1}}}]}
        if path == "/plan":
            return 200, {"overview_ui": {"en": {"display_name": self.plan}}}
        if path == "/instances/usage":
            return 200, self._describe_instance_usage()
        _, collection, name, part = [*path.split("/"), "", ""][:4]
        return getattr(self, f"_handle_{collection}")(method, name, part, query, body and json.loads(body))

    def _describe_instance_usage(self):
        seconds = {
            "usage_consumed_ru": self.billed_seconds,
            "usage_limit_ru": self.limit_seconds,
            "usage_allocation_ru": self.allocation_seconds,
        }
        usage = {
            name: value * RESOURCE_UNITS_PER_SECOND for name, value in seconds.items() if value is not None
        }
        return usage | {"usage_limit_reached": self._is_limit_reached()}

    def _is_limit_reached(self):
        return self.limit_seconds is not None and self.billed_seconds >= self.limit_seconds

    def _describe_usage(self, seconds):
        usage = {"value": seconds * RESOURCE_UNITS_PER_SECOND, "unit": "resource_units"}
        details = [usage | {"metric": {"id": "metric", "value": seconds}}] if seconds else []
        return usage | {"details": details} if self.reports_usage_details else usage

    def _handle_backends(self, _method, name, part, _query, _body):
        if not name:
            devices = [
                {
                    "name": name,
                    "qubits": _load_snapshot(name).num_qubits,
                    "queue_length": self.queue_lengths.get(name, 0),
                    "status": {"name": "online" if name in self.queue_lengths else "offline"},
                }
                for name in SNAPSHOTS
            ]
            return 200, {"devices": devices}
        if part == "status":
            return 200, {"state": True, "status": "active"}
        if part == "configuration":
            delay = REPETITION_DELAY_MICROSECONDS[name]
            return 200, _read_snapshot_file(name, "conf") | {"default_rep_delay": delay}
        properties = _read_snapshot_file(name, "props") | {"last_update_date": self.calibration_date}
        for qubit in self.reported_broken_qubits:
            for entry in properties["qubits"][qubit]:
                if entry["name"] in ("readout_error", "prob_meas1_prep0", "prob_meas0_prep1"):
                    entry["value"] = 0.5
        return 200, properties

    def _handle_sessions(self, method, id, _part, _query, body):
        if method == "POST":
            id = f"session{len(self.sessions)}"
            self.sessions[id] = {"id": id, "state": "open", "usage": self._describe_usage(7), **body}
        if method == "PATCH":
            self.sessions[id]["state"] = "closed"
        return 200, self.sessions[id]

    def _handle_jobs(self, method, id, part, query, body):
        if not id and method == "POST":
            return self._submit_job(body)
        if self.failing_read_count:
            self.failing_read_count -= 1
            return [None, 429, 502][self.failing_read_count % 3], {}
        if not id:
            jobs = [job for job in self.jobs.values() if set(query["tags"]) <= set(job["tags"])]
            return 200, {"jobs": list(map(self._describe_job, jobs)), "count": len(jobs)}
        job = self.jobs[id]
        if part == "cancel":
            if job["state"]["status"] != "Queued":
                return 409, {"errors": [{"message": "The job is in a terminal state."}]}
            job["state"] = {"status": "Cancelled"}
            return 204, b""
        if part == "metrics":
            if self.billing.is_set():
                return 200, {"usage": self._describe_usage(job["billed_seconds"]) | {"status": "complete"}}
            return 200, {"usage": self._describe_usage(0) | {"status": "pending"}}
        if part == "results":
            if job["state"]["status"] != "Completed":
                return 204, b""
            return self.corrupt_result(job["result"]) if self.corrupt_result else (200, job["result"])
        return 200, self._describe_job(job)

    def _describe_job(self, job):
        if job["state"]["status"] == "Queued" and self.running.is_set() and not self._is_limit_reached():
            self._run_job(job)
        return {name: job[name] for name in ("id", "backend", "tags", "state")} | {
            "program": {"id": "executor"}
        }

    def _run_job(self, job):
        max_seconds = job["cost"] + self.overshoot_seconds
        job["billed_seconds"] = min(job["true_seconds"], max_seconds)
        job["state"] = {"status": "Completed"}
        if job["true_seconds"] > max_seconds:
            job["state"] = {"status": "Cancelled", "reason": "RAN TOO LONG", "reason_code": 1305}

    def _submit_job(self, body):
        self.submission_times.append(time.monotonic())
        fault = self.submission_faults.popleft() if self.submission_faults else None
        if isinstance(fault, int) or fault == "drop":
            return None if fault == "drop" else fault, {"errors": [{"message": f"refused for {KEY}"}]}
        if self.sessions.get(body.get("session_id"), {}).get("state") == "closed":
            return 400, {"errors": [{"code": 1217, "message": "Session has been closed."}]}
        if not (isinstance(body["cost"], int) and 0 < body["cost"] <= 3 * 3600):
            return 400, {"errors": [{"message": "cost must be an integer of at most 10800."}]}
        converter, backend = QUANTUM_PROGRAM_PARAMS_CONVERTERS["v2.0"], body["backend"]
        program, _ = converter.decoder(converter.model(**body["params"]))
        validate_isa_circuits([item.circuit for item in program.items], _load_snapshot(backend).target)
        circuit_count = sum(len(item.circuit_arguments) for item in program.items)
        execution_count = circuit_count * program.shots
        overhead_seconds = 2 * math.ceil(execution_count / self.executions_per_sub_job)
        shot_seconds = (REPETITION_DELAY_MICROSECONDS[backend] + 100) * 1e-6
        data = [
            {"results": {"c": self._simulate_item(item, program.shots, backend)}, "metadata": {}}
            for item in program.items
        ]
        id = f"job{len(self.jobs)}"
        self.jobs[id] = body | {
            **{"id": id, "state": {"status": "Queued"}, "circuits": circuit_count, "items": program.items},
            "true_seconds": (overhead_seconds + shot_seconds * execution_count) * self.time_factor,
            "billed_seconds": 0,
            "result": {"schema_version": "v2.0", "metadata": {"chunk_timing": []}, "data": data},
        }
        if fault == "system-error":
            self.jobs[id]["state"] = {"status": "Failed", "reason": "Internal error", "reason_code": 9999}
        pending_count = sum(job["state"]["status"] == "Queued" for job in self.jobs.values())
        self.max_pending_count = max(self.max_pending_count, pending_count)
        return {"accept-500": 500, "accept-drop": None}.get(fault, 200), {"id": id, "backend": backend}

    def _get_readout_error_rates(self, backend, qubit):
        if qubit in self.reported_broken_qubits:
            return 0.5, 0.5
        properties = _load_properties(backend).qubit_property(qubit)
        reported_rates = properties["prob_meas1_prep0"][0], properties["prob_meas0_prep1"][0]
        return self.readout_faults.get(qubit, reported_rates)

    def _simulate_item(self, item, shots, backend):
        """Each connected component is simulated alone."""
        columns = {parameter: index for index, parameter in enumerate(item.circuit.parameters)}
        bits = np.zeros((len(item.circuit_arguments), shots, item.circuit.num_clbits), dtype=bool)
        for qubits, circuit, clbits in split_components(item.circuit):
            measured_qubits = [circuit.find_bit(step.qubits[0]).index for step in circuit.data if step.clbits]
            gates = circuit.remove_final_measurements(inplace=False)
            arguments = item.circuit_arguments[:, [columns[parameter] for parameter in gates.parameters]]
            for row, values in zip(bits, arguments, strict=True):
                probabilities = Statevector(gates.assign_parameters(values)).probabilities(measured_qubits)
                row[:, clbits] = (
                    self._rng.choice(len(probabilities), (shots, 1), p=probabilities)
                    >> np.arange(len(measured_qubits))
                    & 1
                )
            for clbit, qubit in zip(clbits, measured_qubits, strict=True):
                zero_error, one_error = self._get_readout_error_rates(backend, qubits[qubit])
                flip_probability = np.where(bits[..., clbit], one_error, zero_error)
                bits[..., clbit] ^= self._rng.random(flip_probability.shape) < flip_probability
        return CompressedTensorModel.from_numpy(bits).model_dump(mode="json")


class _HttpServer(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    def __init__(self, fake_server, *arguments):
        self.fake_server = fake_server
        super().__init__(*arguments)

    def send_reply(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = re.sub("/+", "/", url.path)
        status, reply = self.fake_server.handle_request(self.command, path, parse_qs(url.query), body)
        if status:
            with contextlib.suppress(ConnectionError):  # the client has timed out
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(reply if isinstance(reply, bytes) else json.dumps(reply).encode())

    do_GET = do_POST = do_PATCH = send_reply

    def log_message(self, *_arguments):
        pass
