"""Requests that keep a server busy, for the isolation tests and the isolation benchmark."""

import contextlib
import secrets
import threading

import grpc
import numpy as np
import psutil

from aqml.circuit.experiments import Experiment
from aqml.circuit.library.assembly import chain_blocks
from aqml.circuit.library.embeddings import EMBEDDINGS
from aqml.circuit.library.layers import LAYERS
from aqml.formats.execution import EXECUTION_REQUEST_FORMAT, ExecutionRequest
from aqml.formats.limits import MODEL_FORMAT_VERSION
from aqml.rpc import converters
from aqml.transport.connection import Connection
from aqml.transport.credentials import Login
from aqml.transport.devices import run_circuits
from aqml.v1 import device_pb2, device_pb2_grpc, search_pb2, search_pb2_grpc

DEVICE = "pennylane:default.mixed"


def make_device_request(qubit_count=2, row_count=3, seed=0, shots=100, **options):
    circuit = chain_blocks(EMBEDDINGS["iqp"].build(qubit_count, qubit_count), LAYERS["sim14"](qubit_count, 0))
    rng = np.random.default_rng(seed)
    inputs = circuit.encode(rng.normal(size=(row_count, qubit_count)))
    experiment = Experiment(circuit, rng.normal(size=circuit.n_weights), inputs, ("Z" * qubit_count,))
    return ExecutionRequest((experiment,), DEVICE, shots, seed=seed, **options)


def make_long_device_request(seed=0):
    """Return a request that takes over an hour to simulate."""
    return make_device_request(qubit_count=10, row_count=5000, seed=seed)


def send_request(server, request, token=None):
    with contextlib.closing(Connection(Login(server.address, token or server.token))) as connection:
        return run_circuits(connection, request)


class RawClient:
    """Starts streaming calls without waiting for them. Closing it drops them all, as a killed client would."""

    def __init__(self, address, token):
        self._channel = grpc.insecure_channel(address)
        self._metadata = [("authorization", f"Bearer {token}")]
        self._calls, self._closed = [], threading.Event()

    def start_device_request(self, request, request_id=None, stall=False):
        data, message = EXECUTION_REQUEST_FORMAT.pack(request), device_pb2.RunCircuitsRequest
        header = {"request_id": request_id or secrets.token_hex(8), "order_bytes": len(data)}
        method = device_pb2_grpc.DeviceServiceStub(self._channel).RunCircuits
        return self._start_call(method, message, header, data, stall)

    def start_submission(self, upload, stall=False, **options):
        header = {"model_format": MODEL_FORMAT_VERSION, "upload_bytes": len(upload), "options": options}
        method = search_pb2_grpc.SearchServiceStub(self._channel).SubmitJob.future
        return self._start_call(method, search_pb2.SubmitJobRequest, header, upload, stall)

    def cancel_device_request(self, request_id):
        request = device_pb2.CancelCircuitsRequest(request_id=request_id)
        device_pb2_grpc.DeviceServiceStub(self._channel).CancelCircuits(request, metadata=self._metadata)

    def _start_call(self, method, message, header, data, stall):
        def generate_requests():
            yield message(header=header)
            if stall:
                yield message(chunk=data[:10])
                self._closed.wait()
            else:
                yield from (message(chunk=chunk) for chunk in converters.split_into_chunks(data))

        self._calls.append(method(generate_requests(), metadata=self._metadata))
        return self._calls[-1]

    def close(self):
        self._channel.close()
        self._closed.set()

    def __enter__(self):
        return self

    def __exit__(self, *_error):
        self.close()


def list_workers(server):
    """Return the server's worker processes for validation and simulation."""
    workers = []
    for child in psutil.Process(server.process.pid).children():
        with contextlib.suppress(psutil.NoSuchProcess):
            if "processes.fork_server" in str(child.cmdline()):
                workers += child.children()
    return workers


def list_busy_workers(server):
    """Return the workers that are running or runnable. An idle worker sleeps on its socket."""
    busy_workers = []
    for worker in list_workers(server):
        with contextlib.suppress(psutil.NoSuchProcess):
            if worker.status() == psutil.STATUS_RUNNING:
                busy_workers.append(worker)
    return busy_workers
