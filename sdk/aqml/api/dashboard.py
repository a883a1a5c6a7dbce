"""optuna-dashboard on copies of the caller's studies, which are fetched like any other result."""

import contextlib
import secrets
import threading
import time
import warnings
from collections.abc import Iterable
from http.cookies import SimpleCookie
from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

import optuna
import optuna_dashboard
import pandas as pd
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from aqml.api.client import Client
from aqml.api.job import Job
from aqml.errors import AqmlError, OptionError
from aqml.report.presentation import RESULT_COLUMNS

_MAX_RECENT_JOBS = 20
_REFRESH_SECONDS = 10
_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}
_ATTRIBUTES = ("trial", "training_circuits", "circuits_per_prediction", "two_qubit_gates", "reason", "worker")


class Dashboard:
    """Anyone on this machine can reach a loopback port, so each request must carry the key in `url`."""

    def __init__(self, client: Client, job_ids: list[str], port: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._client, self._job_ids, self._key = client, job_ids, secrets.token_urlsafe()
        self._storage = optuna.storages.InMemoryStorage()
        self._studies: dict[str, tuple[str, int]] = {}  # job id to study name and trial count
        self._app = optuna_dashboard.wsgi(self._storage)
        self._refresh_studies()
        try:
            self._http_server = make_server(
                "127.0.0.1", port, self._handle_request, _ThreadingWsgiServer, _SilentRequestHandler
            )
        except OSError as error:
            raise OptionError(f"Cannot listen on port {port}: {error.strerror}.") from error
        self.url = f"http://127.0.0.1:{self._http_server.server_port}/?key={self._key}"

    def serve_forever(self) -> None:
        threading.Thread(target=self._http_server.serve_forever, daemon=True).start()
        while True:
            time.sleep(_REFRESH_SECONDS)
            with contextlib.suppress(AqmlError):
                self._refresh_studies()

    def _refresh_studies(self) -> None:
        for job in list(map(self._client.job, self._job_ids)) or self._list_recent_searches():
            name, trial_count = self._studies.get(job.id, ("", 0))
            if job.last_status.trials_done > trial_count:
                # The study is rebuilt, as new trials can widen a parameter's distribution.
                if name:
                    optuna.delete_study(study_name=name, storage=self._storage)
                self._copy_study(job)

    def _list_recent_searches(self) -> list[Job]:
        return [job for job in self._client.jobs() if job.last_status.kind == "search"][:_MAX_RECENT_JOBS]

    def _copy_study(self, job: Job) -> None:
        name, rows = f"{job.id}: {job.last_status.title}", job.trials()
        study = optuna.create_study(
            storage=self._storage, study_name=name, directions=["maximize", "minimize"]
        )
        with warnings.catch_warnings(action="ignore"):
            study.set_metric_names(["validation score", "QPU seconds"])
        settings = rows.drop(columns=[*RESULT_COLUMNS, "worker", "started", "ended"], errors="ignore")
        distributions = {
            str(setting): _infer_distribution(values.dropna()) for setting, values in settings.items()
        }
        study.add_trials(_create_trial(row.dropna().to_dict(), distributions) for _, row in rows.iterrows())
        self._studies[job.id] = name, len(rows)

    def _handle_request(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        name = f"aqml{environ['SERVER_PORT']}"
        if secrets.compare_digest(environ["QUERY_STRING"].encode(), f"key={self._key}".encode()):
            cookie = f"{name}={self._key}; HttpOnly; SameSite=Lax; Path=/"
            start_response("303 See Other", [("Location", "/dashboard"), ("Set-Cookie", cookie)])
            return []
        key_cookie = SimpleCookie(environ.get("HTTP_COOKIE", "")).get(name)
        if key_cookie and secrets.compare_digest(key_cookie.value.encode(), self._key.encode()):
            return self._app(environ, start_response)
        start_response("403 Forbidden", [("Content-Type", "text/plain")])
        return [b"Open the address that `aqml dashboard` printed."]


def _infer_distribution(values: pd.Series) -> BaseDistribution:
    if not pd.api.types.is_any_real_numeric_dtype(values):
        return CategoricalDistribution(sorted(set(values.tolist()), key=str))
    low, high = float(values.min()), float(values.max())
    if (values % 1 == 0).all():
        return IntDistribution(int(low), int(high))
    return FloatDistribution(low, high, log=0 < 20 * low < high)


def _create_trial(row: dict[Any, Any], distributions: dict[str, BaseDistribution]) -> FrozenTrial:
    trial_distributions = {name: distribution for name, distribution in distributions.items() if name in row}
    trial = optuna.trial.create_trial(
        state=_STATES[row["state"]],
        values=[row["score"], row["qpu_seconds"]] if row["state"] == "complete" else None,
        params={
            name: int(row[name]) if isinstance(trial_distributions[name], IntDistribution) else row[name]
            for name in trial_distributions
        },
        distributions=trial_distributions,
        user_attrs={name: row[name] for name in _ATTRIBUTES if name in row},
    )
    trial.datetime_start, trial.datetime_complete = (
        row[name].to_pydatetime(warn=False).astimezone().replace(tzinfo=None) for name in ("started", "ended")
    )
    return trial


class _ThreadingWsgiServer(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _SilentRequestHandler(WSGIRequestHandler):
    def log_message(self, *_arguments: Any) -> None:
        pass  # a request's line may hold the key
