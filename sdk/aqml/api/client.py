"""The client of one search service."""

from typing import Any, Self

import pandas as pd

from aqml.api.base import BaseModel
from aqml.api.job import Job
from aqml.api.prediction import build_prediction_request
from aqml.api.submission import Submission, build_submission
from aqml.errors import OptionError
from aqml.options import check_option
from aqml.transport import jobs as job_rpcs
from aqml.transport.connection import Connection
from aqml.transport.credentials import Login
from aqml.transport.local_service import LocalService, resolve_target
from aqml.transport.predictions import submit_prediction
from aqml.v1 import admin_pb2, device_pb2


class Client:
    """Talks to the server at `server`, at AQML_SERVER, or the one that `aqml login` saved.

    With none of those, or with server="local", it starts a local service on this machine. That
    runs until `close`, or until the client and its jobs are garbage-collected.
    """

    def __init__(self, server: str | None = None, token: str | None = None) -> None:
        self._connection = Connection.from_target(resolve_target(server, token))

    @classmethod
    def _from_target(cls, target: Login | LocalService) -> Self:
        client = cls.__new__(cls)
        client._connection = Connection.from_target(target)
        return client

    def submit(self, X: Any, y: Any = None, *, request_id: str | None = None, **options: Any) -> Job:
        """Queue a search, and return at once. The arguments are those of `find_model`.

        A `request_id` that you have used before gives that job again, and starts no other.
        """
        return self.send_submission(
            build_submission(X, y, options), check_option("request_id", request_id, str | None)
        )

    def send_submission(self, submission: Submission, request_id: str | None = None) -> Job:
        status = job_rpcs.submit_job(self._connection, submission.upload, submission.options, request_id)
        return Job(self._connection, status, submission.custom_metric)

    def submit_prediction(
        self,
        model: BaseModel,
        X: Any,
        *,
        device: str,
        budget: float | None = None,
        shots: int | None = None,
        seed: int | None = None,
        tiling: bool = True,
    ) -> Job:
        """Queue a Model's or a Detector's prediction on a device, and return at once.

        The keywords are those of `predict`. The same model, rows and keywords give the same job again, so they
        are paid for once. If that job failed or was cancelled, it is resumed within the new `budget`.
        """
        if not isinstance(model, BaseModel):
            raise OptionError(
                f"model must be a Model or a Detector, not a {type(model).__name__}. See aqml.load."
            )
        options = {"device": device, "budget": budget, "shots": shots, "seed": seed, "tiling": tiling}
        request = build_prediction_request(model.record, X, model._read_values, options)
        return Job(self._connection, submit_prediction(self._connection, request)[0])

    def job(self, id: str) -> Job:
        return Job(self._connection, job_rpcs.get_job_status(self._connection, str(id)))

    def jobs(self) -> list[Job]:
        """Return the caller's jobs, the newest first."""
        return [Job(self._connection, status) for status in job_rpcs.list_jobs(self._connection)]

    def devices(self) -> list[str]:
        """Return the values of `device` that this server accepts."""
        return [
            device.name
            for device in self._connection.call_with_retry(
                "ListDevices", device_pb2.ListDevicesRequest()
            ).devices
        ]

    def budget(self, rehearsal: bool = False) -> pd.DataFrame:
        """Return the QPU seconds of the current period: the row "(lab)", and one for each user.

        rehearsal: show the ledger of `fake:` devices, on a server started with --rehearsal-allowance.
        """
        request = device_pb2.GetBudgetRequest(rehearsal=check_option("rehearsal", rehearsal, bool))
        response = self._connection.call_with_retry("GetBudget", request)
        frame = pd.DataFrame(map(_convert_to_dict, [response.lab, *response.users])).drop(columns="name")
        frame.index = pd.Index(["(lab)", *(balance.name for balance in response.users)], name="user")
        frame.insert(3, "left", (frame["allowance"] - frame["settled"] - frame["reserved"]).clip(lower=0))
        frame.attrs["period_days"] = response.period_days
        frame.attrs["has_rehearsal_ledger"] = response.has_rehearsal_ledger
        return frame

    def ledger(self, rehearsal: bool = False) -> pd.DataFrame:
        """Return all entries of the ledger, or of the rehearsal ledger. Requires an admin token."""
        request = admin_pb2.ExportLedgerRequest(rehearsal=check_option("rehearsal", rehearsal, bool))
        entries = self._connection.stream("ExportLedger", request)
        rows = [
            _convert_to_dict(entry) | {"create_time": entry.create_time.ToJsonString()} for entry in entries
        ]
        return pd.DataFrame(rows, columns=list(admin_pb2.ExportLedgerResponse.DESCRIPTOR.fields_by_name))

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()


def _convert_to_dict(message: Any) -> dict[str, Any]:
    return {name: getattr(message, name) for name in message.DESCRIPTOR.fields_by_name}
