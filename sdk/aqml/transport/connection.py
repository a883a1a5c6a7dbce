"""A channel to one server. Every gRPC error is converted to an AqmlError."""

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import grpc
import tenacity

from aqml import errors
from aqml._utils.error_codes import get_error_class
from aqml.rpc.addresses import is_loopback, split_address
from aqml.rpc.converters import REASON_KEY
from aqml.rpc.grpc_log import disable_grpc_log
from aqml.transport.credentials import Login
from aqml.transport.local_service import LocalService
from aqml.v1.admin_pb2_grpc import AdminServiceStub
from aqml.v1.device_pb2_grpc import DeviceServiceStub
from aqml.v1.search_pb2_grpc import SearchServiceStub

_CALL_TIMEOUT_SECONDS = 30
_CLOSE_TIMEOUT_SECONDS = 2
# Retry timeouts in seconds for ServerUnavailableError, which apply only after one successful RPC:
# while waiting for a job or a device, and for other RPCs.
RECONNECT_TIMEOUT_SECONDS = 900
_RETRY_TIMEOUT_SECONDS = 10
RETRY_DELAY_SECONDS = 0.5
# gRPC reports a stream that a proxy resets as INTERNAL or UNKNOWN, so only these details identify it.
_STREAM_RESET_DETAILS = ("RST_STREAM", "Stream removed")
_LOCAL_SERVICE_STOPPED = "The local search service has stopped."
_CHANNEL_OPTIONS = [
    # Despite its name, this bounds the wait for a connection to an address that never answers.
    ("grpc.min_reconnect_backoff_ms", 5000),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 2000),
    # Otherwise a new client inherits another client's failed subchannel and its backoff.
    ("grpc.use_local_subchannel_pool", 1),
    # Keepalive pings detect a lost server during a long WatchJob stream.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.http2.max_pings_without_data", 0),
]


class Connection:
    def __init__(self, login: Login, service: LocalService | None = None) -> None:
        if not (login.token.isascii() and login.token.isprintable()):
            raise errors.AuthenticationError("The token has characters that no aqml token has.")
        self.address = login.server
        self._service = service  # a local service is stopped with its connection
        self.is_local = service is not None
        self._metadata = [("authorization", f"Bearer {login.token}".strip())]
        self._channel = _open_channel(login)
        # At exit this runs before a local service is stopped, which gRPC would otherwise report.
        self._close_channel = weakref.finalize(self, _close_owned_channel, self._channel, os.getpid())
        self._methods = {
            name: method
            for stub in (SearchServiceStub, DeviceServiceStub, AdminServiceStub)
            for name, method in vars(stub(self._channel)).items()
        }
        self._has_responded = self._is_closed = False

    @classmethod
    def from_target(cls, target: Login | LocalService) -> Connection:
        return cls(target) if isinstance(target, Login) else cls(Login(target.address, target.token), target)

    def call(self, method: str, request: Any, timeout: float | None = _CALL_TIMEOUT_SECONDS) -> Any:
        with self._translate_errors():
            response = self._methods[method](request, metadata=self._metadata, timeout=timeout)
        self._has_responded = True
        return response

    def call_with_retry(self, method: str, request: Any) -> Any:
        """Make an idempotent RPC."""
        return self.retry_call(lambda: self.call(method, request))

    def stream(self, method: str, request: Any) -> Iterator[Any]:
        with self._translate_errors():
            responses = self._methods[method](request, metadata=self._metadata)
            try:
                for response in responses:
                    self._has_responded = True
                    yield response
            finally:
                responses.cancel()

    def retry_call[Result](
        self, attempt: Callable[[], Result], timeout: float = _RETRY_TIMEOUT_SECONDS
    ) -> Result:
        """Repeat `attempt` after a lost connection or a reset stream, until the delays total `timeout`."""
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception(self._is_retryable),
            wait=tenacity.wait_fixed(RETRY_DELAY_SECONDS),
            # The sum of the delays, not the elapsed time, so that a long call or a system suspend does not count.
            stop=lambda state: state.idle_for >= timeout,
            reraise=True,
        )(attempt)

    def close(self) -> None:
        self._is_closed = True
        self._close_channel()
        if self._service:
            self._service.stop()

    def _is_retryable(self, error: BaseException) -> bool:
        can_reconnect = self._has_responded and not (self._service or self._is_closed)
        return can_reconnect and isinstance(error, errors.ServerUnavailableError)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        if self._is_closed:
            raise errors.ServerUnavailableError("This client has been closed.")
        if self._service and not self._service.is_running:  # another user may have bound its port since
            raise errors.ServerUnavailableError(_LOCAL_SERVICE_STOPPED)
        try:
            yield
        except grpc.RpcError as error:
            raise self._convert_rpc_error(error) from None

    def _convert_rpc_error(self, error: grpc.RpcError) -> errors.AqmlError:
        trailers: Any = error.trailing_metadata() or ()
        if reason := dict(trailers).get(REASON_KEY):
            return get_error_class(reason)(error.details())
        codes, details = grpc.StatusCode, error.details() or "no answer"
        is_reset = any(text in details for text in _STREAM_RESET_DETAILS)
        if is_reset or error.code() in (codes.UNAVAILABLE, codes.DEADLINE_EXCEEDED, codes.CANCELLED):
            if self._service:
                return errors.ServerUnavailableError(_LOCAL_SERVICE_STOPPED)
            if is_reset:
                return errors.ServerUnavailableError(
                    f"The server at {self.address}, or a proxy in front of it, reset the stream ({details})."
                )
            is_tls_error = any(word in details.lower() for word in ("tls", "ssl", "handshake"))
            advice = "Check its certificate, and AQML_CA_CERT" if is_tls_error else "Check the address"
            return errors.ServerUnavailableError(
                f"Cannot reach an aqml server at {self.address} ({details.rpartition(': ')[2]}). "
                f"{advice}, and that `aqml serve` is running there."
            )
        if error.code() == codes.UNIMPLEMENTED:
            return errors.ServerError(f"The server at {self.address} is not an aqml server, or is too old.")
        return errors.ServerError(f"The server at {self.address} failed: {details}")


def _close_owned_channel(channel: grpc.Channel, owner_pid: int) -> None:
    if os.getpid() != owner_pid:  # a forked copy has no gRPC threads, and would wait for them
        return
    # A KeyboardInterrupt inside gRPC can leave a call that never ends, and `close` waits for every call.
    thread = threading.Thread(target=channel.close, daemon=True)
    thread.start()
    thread.join(_CLOSE_TIMEOUT_SECONDS)


def _open_channel(login: Login) -> grpc.Channel:
    """Use TLS for every address but a Unix socket or loopback, as each RPC carries the token."""
    disable_grpc_log()
    address = login.server
    is_local = address.startswith("unix:") or is_loopback(split_address(address)[0])
    options = [*_CHANNEL_OPTIONS, ("grpc.enable_http_proxy", int(not is_local))]
    if is_local and not login.ca_certificate:
        return grpc.insecure_channel(address, options)
    return grpc.secure_channel(
        address, grpc.ssl_channel_credentials(login.ca_certificate.encode() or None), options
    )
