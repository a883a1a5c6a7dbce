"""The one-call interfaces: find_model, fit_model, and the ModelFinder form of the AQMLator paper.

Importing this module loads neither pandas nor gRPC: see `execution.run_job`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any

from aqml import api
from aqml.api import execution
from aqml.errors import OptionError

if TYPE_CHECKING:
    from aqml.api.submission import Submission


def find_model(
    X: Any,
    y: Any = None,
    *,
    server: str | None = None,
    token: str | None = None,
    verbose: bool = True,
    **options: Any,
) -> api.model.Model:
    """Search for a quantum model of the data, and return it trained.

    X is a file, a frame, an array or a list of rows. y is the name of the target column, or one
    value per row; without it the rows are clustered. docs/api.md has the details of each option.
    Ctrl-C ends the search and returns the best model so far. A second Ctrl-C raises KeyboardInterrupt.

    task: "classification", "regression" or "clustering". Inferred if not given.
    metric, min_score: what to maximise. With min_score, the cheapest model that reliably meets it wins.
        metric is a scikit-learn scorer's name or, locally, a function(y_true, y_pred) or a make_scorer object.
    decision_threshold: the probability above which the second of two classes is predicted. Tuned if not given.
    n_trials, time_limit: how many candidates to try, and how many seconds the search may take.
    families, embeddings, layers, readouts, max_qubits: restrict or extend the search space.
    min_qubits, max_weights, max_two_qubit_gates, coupling_map, require_entanglement: constraints that
        every candidate's circuit satisfies. coupling_map is a list of edges, "line", "ring" or "all".
    preprocessing: "none" embeds the values as given, and "columnwise" never mixes columns.
    n_clusters: how many clusters to find. Searched if not given.
    ignore: columns to leave out.
    cv: a fold count, "time", a scikit-learn splitter, index pairs, or a column of fold numbers.
    groups: rows that must stay on one side of every split.
    validation_data, test_data: (X, y) to select on, and to test on. No fit uses them.
    test_size: the fraction or number of rows that is set aside for `test_score`.
    sample_weight, class_weight: a weight for each row; and "balanced", or a dict from label to weight.
    warm_start: a Model, a model file or a Job, whose search is continued for `n_trials` more.
    device, shots: where the finalists are measured, and the shots at which circuits are scored and priced.
        By default the shots are searched, up to 1,024. shots="exact" scores without shot noise.
    budget, dry_run: the most QPU seconds to spend there; or send nothing, and get `model.device_quote`.
    tiling: whether a device runs many rows side by side in one circuit. Costs are priced accordingly.
    store_rows: whether the model may hold individual training rows. By default it holds none.
    seed, n_cores, n_seeds, n_epochs: the random seed, the workers, the repeats in the finalists'
        validation, and the most epochs of gradient training.
    server, token: an `aqml serve` to search on. By default AQML_SERVER, or else this machine.
    verbose: whether to show what was read, and a progress bar, on stderr.
    """
    return search_for_model(X, y, server=server, token=token, verbose=verbose, **options).model


def fit_model(
    X: Any,
    y: Any = None,
    *,
    settings: Mapping[str, Any],
    server: str | None = None,
    token: str | None = None,
    verbose: bool = True,
    **options: Any,
) -> api.model.Model:
    """Validate, test and train one design, with no search. Further keywords are those of `find_model`.

    settings: a dict such as `model.settings`. It names the family, and any setting that it omits has its default.
    """
    return run_fit(X, y, settings, server=server, token=token, verbose=verbose, **options).model


def find_detector(
    X: Any,
    labels: Any = None,
    *,
    server: str | None = None,
    token: str | None = None,
    verbose: bool = True,
    **options: Any,
) -> api.detector.Detector:
    """Search for a hybrid quantum autoencoder that finds anomalies, and return it trained.

    X is as for `find_model`, and may hold some anomalies. docs/anomalies.md has the details.

    labels: a column's name, one 0 or 1 per row, or a list of alarm times. With them the search
        selects on held-out rows; without, on synthetic anomalies.
    contamination: the fraction of X that is anomalous, if it is known. It can be changed later.
    time_column: makes X a sensor series, in this column's order.
    tolerance: how far an alarm may be from a labelled anomaly, in rows or as a time such as "10min".
    recipe, circuit: "paper" trains the model of Sakhnenko et al. instead, on that catalogue circuit or
        on `embeddings` and `layers`.
    device, budget, dry_run, tiling: the scorer and the threshold are fitted to the values that it measures.
    min_qubits, max_weights, max_two_qubit_gates, coupling_map, require_entanglement: as for `find_model`.
    n_trials, time_limit, min_score, embeddings, layers, max_qubits, ignore, cv, shots, seed, n_cores,
        n_seeds, n_epochs, store_rows, server, token, verbose: as for `find_model`.
    """
    return search_for_detector(X, labels, server=server, token=token, verbose=verbose, **options).model


@dataclass(frozen=True)
class SearchResult[M]:
    model: M
    job_id: str
    interrupted: bool  # by Ctrl-C, so that `model` is the best so far


def search_for_model(
    X: Any,
    y: Any,
    *,
    server: str | None,
    token: str | None,
    verbose: bool,
    on_submit: Callable[[str], None] | None = None,
    **options: Any,
) -> SearchResult[api.model.Model]:
    if options.get("task") == "anomaly":
        raise OptionError("To detect anomalies, call find_detector.")
    return run_job(
        lambda: _import_submission().build_submission(X, y, options), server, token, verbose, on_submit
    )


def search_for_detector(
    X: Any,
    labels: Any,
    *,
    server: str | None,
    token: str | None,
    verbose: bool,
    on_submit: Callable[[str], None] | None = None,
    **options: Any,
) -> SearchResult[api.detector.Detector]:
    if "task" in options:
        raise OptionError("task is an option of find_model.")
    return run_job(
        lambda: _import_submission().build_submission(X, labels, options | {"task": "anomaly"}),
        server,
        token,
        verbose,
        on_submit,
    )


def run_fit(
    X: Any,
    y: Any,
    settings: Any,
    *,
    server: str | None,
    token: str | None,
    verbose: bool,
    on_submit: Callable[[str], None] | None = None,
    **options: Any,
) -> SearchResult[api.model.Model]:
    return run_job(
        lambda: _import_submission().build_fit_submission(X, y, settings, options),
        server,
        token,
        verbose,
        on_submit,
    )


def run_refit(
    model: api.model.Model,
    X: Any,
    y: Any,
    trial: int | None,
    *,
    server: str | None,
    token: str | None,
    verbose: bool,
    on_submit: Callable[[str], None] | None = None,
    **options: Any,
) -> SearchResult[api.model.Model]:
    return run_job(
        lambda: _import_submission().build_refit_submission(model, X, y, trial, options),
        server,
        token,
        verbose,
        on_submit,
    )


def _import_submission() -> ModuleType:
    """Deferred, so that these modules load while the local service starts."""
    from aqml.api import loading, submission  # noqa: F401

    return submission


def run_job(
    create_submission: Callable[[], Submission],
    server: str | None,
    token: str | None,
    verbose: bool,
    on_submit: Callable[[str], None] | None = None,
) -> SearchResult[Any]:
    search = execution.run_job(create_submission, server, token, verbose, on_submit)
    from aqml.api.loading import create_model

    return SearchResult(
        create_model(search.record, search.submission.custom_metric), search.job_id, search.interrupted
    )


class ModelFinder:
    """`find_model` in the form that the AQMLator paper shows. Further keywords are passed on to it."""

    def __init__(
        self,
        task_type: str,  # or an MLTaskType
        features: Any,
        classes: Any = None,
        *,
        n_cores: int | None = None,
        n_trials: int | None = None,
        n_seeds: int | None = None,
        n_epochs: int | None = None,
        device: Any = None,  # a name, or a PennyLane device
        **options: Any,
    ) -> None:
        self.features, self.classes = features, classes
        effort_options = {"n_cores": n_cores, "n_trials": n_trials, "n_seeds": n_seeds, "n_epochs": n_epochs}
        self.options = {"task": task_type, "device": device, **effort_options, **options}

    def find_model(self) -> api.model.Model:
        return find_model(self.features, self.classes, **self.options)
