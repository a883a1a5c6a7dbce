"""Intercepts every RPC: checks the token and the request rate, and converts errors to status codes."""

import contextvars
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from aqml import errors
from aqml._utils.error_codes import get_error_class, get_error_code
from aqml.rpc.converters import REASON_KEY
from aqml_server.store.users import User

type Authenticator = Callable[[str], Awaitable[User | None]]

MAX_CALLS_PER_SECOND = 1000
_HEALTH_SERVICE = "/grpc.health.v1.Health/"
_ADMIN_SERVICE = "/aqml.v1.AdminService/"
# Status details are sent as metadata, whose size clients limit.
_MAX_DETAILS_LENGTH = 1000
_STATUS_CODES: dict[type[errors.AqmlError], grpc.StatusCode] = {
    errors.AuthenticationError: grpc.StatusCode.UNAUTHENTICATED,
    errors.PermissionDeniedError: grpc.StatusCode.PERMISSION_DENIED,
    errors.ServerUnavailableError: grpc.StatusCode.UNAVAILABLE,
    errors.JobNotFoundError: grpc.StatusCode.NOT_FOUND,
    errors.LimitError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.BudgetError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.DataError: grpc.StatusCode.INVALID_ARGUMENT,
    errors.OptionError: grpc.StatusCode.INVALID_ARGUMENT,
}

_log = logging.getLogger("aqml")
caller: contextvars.ContextVar[User] = contextvars.ContextVar("caller")


class AuthInterceptor(grpc.aio.ServerInterceptor):
    def __init__(self, authenticate: Authenticator) -> None:
        self._authenticate = authenticate
        self._token_buckets: dict[
            str, tuple[float, float]
        ] = {}  # by user: remaining calls, and the update time

    async def intercept_service(self, continuation: Any, details: Any) -> Any:
        handler = await continuation(details)
        if handler is None or details.method.startswith(_HEALTH_SERVICE):
            return handler
        kind = "_".join("stream" if is_streaming else "unary" for is_streaming in handler[:2])
        method = getattr(handler, kind)

        def parse_request(request: Any) -> Any:
            """Called after authentication, where a DecodeError can be converted to a status."""
            parse = handler.request_deserializer
            return (parse(part) async for part in request) if handler.request_streaming else parse(request)

        async def handle_unary(request: Any, context: Any) -> Any:
            async with self._guard_call(details, context):
                return await method(parse_request(request), context)

        async def handle_stream(request: Any, context: Any) -> AsyncIterator[Any]:
            # Closed explicitly, so that the handler's cleanup runs as soon as the client disconnects.
            async with (
                self._guard_call(details, context),
                aclosing(method(parse_request(request), context)) as responses,
            ):
                async for response in responses:
                    yield response

        return handler._replace(
            request_deserializer=None, **{kind: handle_stream if handler.response_streaming else handle_unary}
        )

    @asynccontextmanager
    async def _guard_call(self, details: Any, context: Any) -> AsyncIterator[None]:
        try:
            caller.set(await self._authorize_call(details))
            yield
        except errors.AqmlError as error:
            await _abort_call(context, error)
        except DecodeError as error:
            await _abort_call(context, errors.OptionError(f"The request is malformed. {error}"))
        except Exception:
            _log.exception("call failed", extra={"method": details.method})
            await _abort_call(context, errors.ServerError("The server failed. Its log has the cause."))

    async def _authorize_call(self, details: Any) -> User:
        scheme, _, secret = dict(details.invocation_metadata).get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not secret:
            raise errors.AuthenticationError(
                "This server needs a token. Pass `token`, set AQML_TOKEN, or run `aqml login`."
            )
        if (user := await self._authenticate(secret)) is None:
            raise errors.AuthenticationError("The server does not know this token, or it has been revoked.")
        now = time.monotonic()
        remaining_calls, update_time = self._token_buckets.get(user.name, (MAX_CALLS_PER_SECOND, now))
        remaining_calls = min(
            MAX_CALLS_PER_SECOND, remaining_calls + (now - update_time) * MAX_CALLS_PER_SECOND
        )
        if remaining_calls < 1:
            raise errors.LimitError(f"Too many requests: the limit is {MAX_CALLS_PER_SECOND:,} a second.")
        self._token_buckets[user.name] = remaining_calls - 1, now
        if details.method.startswith(_ADMIN_SERVICE) and not user.is_admin:
            raise errors.PermissionDeniedError(
                f"This needs an admin's token, and {user.name!r} is not an admin."
            )
        return user


async def _abort_call(context: Any, error: errors.AqmlError) -> None:
    kind = get_error_class(get_error_code(error))
    code = grpc.StatusCode.INTERNAL if kind is errors.ServerError else grpc.StatusCode.FAILED_PRECONDITION
    await context.abort(
        _STATUS_CODES.get(kind, code), str(error)[:_MAX_DETAILS_LENGTH], ((REASON_KEY, kind.__name__),)
    )
