"""Gives every request of qiskit-ibm-runtime a timeout, and turns off its retries.

The client sets no read timeout, and resends a job after a 5xx although IBM may have accepted it.
Its IAM and catalogue requests go through ibm-cloud-sdk-core, which has a 60 s timeout of its own.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from qiskit_ibm_runtime import QiskitRuntimeService
from qiskit_ibm_runtime.api.client import RuntimeClient
from requests import PreparedRequest, Response
from requests.adapters import HTTPAdapter

# A submission uploads up to 300 MB, and timing out leaves it unknown whether IBM accepted the job.
_SUBMISSION_TIMEOUT_FACTOR = 10

# Called immediately before a job is posted. It can raise an exception to abort the submission.
submission_hook: ContextVar[Callable[[], None]] = ContextVar("submission_hook")


class _TimeoutAdapter(HTTPAdapter):
    def __init__(self, timeout_seconds: float) -> None:
        super().__init__(max_retries=0, pool_maxsize=64)
        self._timeout_seconds = timeout_seconds

    def send(self, request: PreparedRequest, *arguments: Any, **options: Any) -> Response:
        options["timeout"] = self._timeout_seconds
        if request.method == "POST" and request.path_url.endswith("/jobs"):
            submission_hook.get()()
            options["timeout"] *= _SUBMISSION_TIMEOUT_FACTOR
        return super().send(request, *arguments, **options)


def connect_service(key: str, instance: str, url: str, timeout_seconds: float) -> Any:
    adapter = _TimeoutAdapter(timeout_seconds)

    class Service(QiskitRuntimeService):
        # The constructor already sends requests, so the adapter is mounted when a client is assigned.
        def __setattr__(self, name: str, value: Any) -> None:
            if isinstance(value, RuntimeClient):
                value._session.adapters.update(dict.fromkeys(("http://", "https://"), adapter))
            super().__setattr__(name, value)

    # With a key and an instance, no saved account is read and no other instance is chosen.
    url_options = {"url": url, "url_resolver": lambda *_: url} if url else {}
    return Service("ibm_quantum_platform", key, instance=instance, **url_options)
