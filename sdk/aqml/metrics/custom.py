"""A user's own metric: a function(y_true, y_pred), or a scorer(estimator, X, y) such as `make_scorer` returns."""

import functools
import inspect
import pickle
import re
from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from aqml._utils.imports import import_optional
from aqml.errors import OptionError

type CustomMetric = Callable[..., float]

_MAX_PICKLE_BYTES = 32 << 20
LOCAL_ONLY_MESSAGE = (
    "A server runs no code of yours, so a metric function works only in a local search. "
    "Name a scikit-learn scorer, or ask the admin to install yours as a plugin."
)


def get_metric_name(metric: CustomMetric) -> str:
    """Return "origin:function". It names no argument, as it is saved in the model file."""
    if match := re.match(r"make_scorer\(([\w<>]+)", repr(metric)):
        return f"make_scorer:{match[1]}"
    if isinstance(metric, functools.partial):
        return f"partial:{get_metric_name(metric.func).rpartition(':')[2]}"
    named = metric if hasattr(metric, "__qualname__") else type(metric)
    return f"{named.__module__}:{named.__qualname__}"[:500]


def pickle_metric(metric: CustomMetric) -> bytes:
    """Serialise `metric` for the processes of a local search. Lambdas and notebook functions go by value."""
    cloudpickle = import_optional("cloudpickle", "A local search with a metric function", "aqml[local]")
    try:
        data: bytes = cloudpickle.dumps(metric)
    except Exception as error:  # an object's __reduce__ can raise anything
        raise OptionError(
            f"The search runs in other processes, so metric must be picklable with all that it refers to: {error}"
        ) from error
    if len(data) > _MAX_PICKLE_BYTES:
        raise OptionError(
            f"metric refers to {len(data) >> 20} MiB of data; the limit is {_MAX_PICKLE_BYTES >> 20} MiB."
        )
    return data


def unpickle_metric(data: bytes, name: str) -> CustomMetric:
    """This runs the sender's code. A shared server rejects the job before it gets here."""
    try:
        metric: CustomMetric = pickle.loads(data)
    except (ImportError, AttributeError) as error:
        raise OptionError(f"The metric {name!r} cannot be imported by the search: {error}") from error
    return metric


def is_scorer(metric: CustomMetric) -> bool:
    parameters = inspect.signature(metric).parameters.values()
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters) == 3


def wrap_custom_metric(metric: CustomMetric, labels: NDArray[Any] | None) -> Callable[..., float]:
    """`metric` sees the labels as they were given, and the keyword `sample_weight` if the rows have weights."""
    if is_scorer(metric):
        from aqml.metrics.passthrough import create_passthrough_estimator  # it imports scikit-learn

        estimator = create_passthrough_estimator(labels)
        return lambda y_true, y_pred, **weights: float(
            metric(estimator, y_pred, y_true if labels is None else labels[y_true], **weights)
        )
    if labels is None:
        return lambda y_true, y_pred, **weights: float(metric(y_true, y_pred, **weights))
    return lambda y_true, y_pred, **weights: float(
        metric(labels[y_true], labels[y_pred.class_indices], **weights)
    )
