"""A handle on one search or prediction."""

import datetime
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import pandas as pd

from aqml.api.loading import create_model
from aqml.api.outputs import build_output_columns, decode_predictions
from aqml.errors import UnsupportedError
from aqml.formats.execution import Usage
from aqml.formats.model import Candidate
from aqml.formats.prediction import PredictionResult
from aqml.report.presentation import build_candidate_row
from aqml.rpc.converters import JobStatus
from aqml.transport import jobs
from aqml.transport.connection import Connection
from aqml.transport.predictions import fetch_prediction


class Job:
    def __init__(
        self,
        connection: Connection,
        status: JobStatus,
        custom_metric: Callable[[Any, Any], float] | None = None,
    ) -> None:
        self._connection, self._custom_metric = connection, custom_metric
        self.id = status.id
        self.last_status = status
        self._prediction: PredictionResult | None = None

    def __repr__(self) -> str:
        return f"Job({self.id!r}, {self.last_status.state})"

    def status(self) -> JobStatus:
        self.last_status = jobs.get_job_status(self._connection, self.id)
        return self.last_status

    def watch(self) -> Iterator[JobStatus]:
        """Yield the current status and each change until the job ends. Reconnects automatically."""
        previous_status = None
        with jobs.add_job_id_to_errors(self.id):
            for status in jobs.watch_job(self._connection, self.id):
                self.last_status = status
                if status != previous_status:  # heartbeats and new streams repeat it
                    previous_status = status
                    yield status

    def wait(self) -> JobStatus:
        for _ in self.watch():
            pass
        return self.last_status

    def result(self) -> Any:
        """Wait for the job to end, and fetch its result.

        That of a search is its Model or Detector, or if it was cancelled its best so far.
        That of a prediction is the array that the model's `predict` returns.
        """
        if self.last_status.kind == "prediction":
            prediction = self._fetch_prediction()
            return decode_predictions(prediction.model, prediction.scores)
        return create_model(jobs.fetch_record(self._connection, self.wait()), self._custom_metric)

    def predictions(self) -> pd.DataFrame:
        """Wait for a prediction. Return its rows, with a classifier's probabilities or a detector's scores."""
        prediction = self._fetch_prediction()
        return pd.DataFrame(build_output_columns(prediction.model, prediction.scores, True))

    def usage(self) -> Usage:
        """Wait for the job to end, and return what it has sent to its device."""
        is_prediction = self.last_status.kind == "prediction"
        return self._fetch_prediction().usage if is_prediction else self.result().device_usage

    def _fetch_prediction(self) -> PredictionResult:
        if self.last_status.kind != "prediction":
            raise UnsupportedError(f"Job {self.id} is a search, so it has no predictions. Use `result`.")
        self._prediction = self._prediction or fetch_prediction(self._connection, self.wait())
        return self._prediction

    def cancel(self, wait: bool = True) -> JobStatus:
        """End the job. A search keeps its best model so far. A job that has already ended is left as it is."""
        self.last_status = jobs.cancel_job(self._connection, self.id)
        return self.wait() if wait else self.last_status

    def delete(self) -> None:
        """Remove the job from the server, with its table, trials, measurements and result."""
        jobs.delete_job(self._connection, self.id)

    def trials(self) -> pd.DataFrame:
        """Return the finished trials: the leaderboard's columns, the worker, and the start and end times."""
        return pd.DataFrame(
            build_candidate_row(msgspec.json.decode(trial.candidate, type=Candidate))
            | {
                "worker": trial.worker,
                "started": trial.start_time.ToDatetime(datetime.UTC),
                "ended": trial.end_time.ToDatetime(datetime.UTC),
            }
            for trial in jobs.list_trials(self._connection, self.id)
        )
