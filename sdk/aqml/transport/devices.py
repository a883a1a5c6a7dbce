"""The RPC that runs circuits on a device."""

import contextlib
import itertools
import secrets

from aqml.errors import AqmlError
from aqml.formats.execution import (
    EXECUTION_REQUEST_FORMAT,
    EXECUTION_RESULT_FORMAT,
    ExecutionRequest,
    ExecutionResult,
)
from aqml.rpc.converters import split_into_chunks
from aqml.transport.connection import RECONNECT_TIMEOUT_SECONDS, Connection
from aqml.v1.device_pb2 import CancelCircuitsRequest, RunCircuitsRequest
from aqml.v1.search_pb2 import GetCallerRequest


def run_circuits(connection: Connection, request: ExecutionRequest) -> ExecutionResult:
    """If the connection drops, `request` is sent again with the same request id, so it is billed once."""
    connection.call_with_retry("GetCaller", GetCallerRequest())
    data, request_id = EXECUTION_REQUEST_FORMAT.pack(request), secrets.token_hex(8)
    header = RunCircuitsRequest.Header(request_id=request_id, order_bytes=len(data))

    def send_request() -> bytes:
        chunks = (RunCircuitsRequest(chunk=chunk) for chunk in split_into_chunks(data))
        messages = itertools.chain([RunCircuitsRequest(header=header)], chunks)
        return b"".join(response.chunk for response in connection.stream("RunCircuits", messages))

    try:
        result_data = connection.retry_call(send_request, RECONNECT_TIMEOUT_SECONDS)
    except KeyboardInterrupt:
        with contextlib.suppress(AqmlError):
            connection.call("CancelCircuits", CancelCircuitsRequest(request_id=request_id), timeout=3)
        raise
    return EXECUTION_RESULT_FORMAT.unpack(result_data, "The device's result")
