"""Runs blocking IBM calls off the event loop, and retries them."""

import asyncio
import concurrent.futures
import contextlib
import itertools
import logging
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any

import tenacity

from aqml_server.broker.ibm.types import BilledUsage, IbmError, IbmLimits

_log = logging.getLogger("aqml")
_TRANSIENT_RETRY_DELAYS_SECONDS = (0.2, 0.5, 1, 3)


def generate_backoff_delays(limits: IbmLimits) -> Iterator[float]:
    return (min(limits.max_backoff_seconds, 0.1 * 1.5 ** min(step, 50)) for step in itertools.count())


async def run_in_thread[Result](call: Callable[..., Result], *arguments: Any) -> Result:
    """Run `call` on a new daemon thread, so that a stalled call delays neither other calls nor shutdown."""
    future: concurrent.futures.Future[Result] = concurrent.futures.Future()

    def run_call() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(call(*arguments))
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=run_call, name="aqml-ibm", daemon=True).start()
    return await asyncio.wrap_future(future)


def create_retrying(
    limits: IbmLimits, condition: tenacity.retry_base, timeout_seconds: float = math.inf
) -> tenacity.AsyncRetrying:
    """Retry with backoff while `condition` holds. After the timeout, return or raise the last outcome.

    Only the delays count towards `timeout_seconds`, so the last attempt starts after it has passed.
    """
    delays = generate_backoff_delays(limits)
    return tenacity.AsyncRetrying(
        retry=condition,
        wait=lambda _state: next(delays),
        stop=lambda state: state.idle_for >= timeout_seconds,
        retry_error_callback=lambda state: state.outcome and state.outcome.result(),
    )


async def retry_until_not_found[Result](
    limits: IbmLimits, call: Callable[..., Result], *arguments: Any
) -> Result:
    """Retry every IbmError except HTTP 404, with no deadline. For work that is already paid for."""

    def should_retry(error: BaseException) -> bool:
        if is_retryable := isinstance(error, IbmError) and error.http_status != 404:
            _log.warning("waiting for IBM", extra={"cause": str(error)})
        return is_retryable

    retrying = create_retrying(limits, tenacity.retry_if_exception(should_retry))
    return await retrying(run_in_thread, call, *arguments)


async def retry_transient_errors[Result](call: Callable[..., Result], *arguments: Any) -> Result:
    """Retry a transient IbmError up to four times. For calls that cost nothing."""
    retrying = tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception(
            lambda error: isinstance(error, IbmError) and error.outcome != "refused"
        ),
        wait=tenacity.wait_chain(*map(tenacity.wait_fixed, _TRANSIENT_RETRY_DELAYS_SECONDS)),
        stop=tenacity.stop_after_attempt(len(_TRANSIENT_RETRY_DELAYS_SECONDS) + 1),
        reraise=True,
    )
    return await retrying(run_in_thread, call, *arguments)


async def poll_for_result[Result](
    limits: IbmLimits, timeout_seconds: float, call: Callable[..., Result | None], *arguments: Any
) -> Result | None:
    """Repeat `call` while it returns None. Return None after `timeout_seconds`."""
    condition = tenacity.retry_if_result(lambda result: result is None)
    return await create_retrying(limits, condition, timeout_seconds)(
        retry_until_not_found, limits, call, *arguments
    )


async def poll_billed_usage(
    limits: IbmLimits, call: Callable[[str], BilledUsage | None], ibm_id: str
) -> BilledUsage:
    """Wait for the bill of a job or session. Its values are None if IBM does not know `ibm_id`."""
    usage = None
    with contextlib.suppress(IbmError):
        usage = await poll_for_result(limits, math.inf, call, ibm_id)
    return usage or BilledUsage(None, None)
