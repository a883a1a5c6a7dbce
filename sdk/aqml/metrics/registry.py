"""Metrics, where higher is always better. The common ones need only NumPy."""

import functools
import importlib.metadata
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aqml._utils.arrays import Floats, compute_squared_distances, split_rows
from aqml._utils.imports import import_optional
from aqml._utils.text import format_unknown_name
from aqml.errors import OptionError
from aqml.metrics.confusion import find_confusion_metric
from aqml.metrics.custom import CustomMetric, unpickle_metric, wrap_custom_metric
from aqml.options import TaskType
from aqml.pipeline.calibration import ClassPredictions

# Takes y_true and y_pred. For classification those are class indices and ClassPredictions; for
# regression, two vectors; for clustering, the standardised rows and their clusters.
type Metric = Callable[[NDArray[Any], Any], float]
type WeightedMetric = Callable[..., float]  # a Metric that may also take the keyword sample_weight

WEIGHTED_ACCURACY = "weighted_accuracy"  # each row counts with its class_weight


def bind_sample_weight(metric: WeightedMetric, sample_weight: Floats | None) -> Metric:
    return metric if sample_weight is None else functools.partial(metric, sample_weight=sample_weight)


def _compute_accuracy(
    y_true: NDArray[Any], y_pred: ClassPredictions, sample_weight: Floats | None = None
) -> float:
    return float(np.average(y_pred.class_indices == y_true, weights=sample_weight))


def _compute_weighted_accuracy(
    class_weight: Floats, y_true: NDArray[Any], y_pred: ClassPredictions, sample_weight: Floats | float = 1.0
) -> float:
    return _compute_accuracy(y_true, y_pred, class_weight[y_true] * sample_weight)


def _compute_balanced_accuracy(
    y_true: NDArray[Any], y_pred: ClassPredictions, sample_weight: Floats | None = None
) -> float:
    class_sizes, is_correct = np.bincount(y_true, sample_weight), y_pred.class_indices == y_true
    correct_counts = np.bincount(y_true, is_correct if sample_weight is None else is_correct * sample_weight)
    return float(np.mean(correct_counts[class_sizes > 0] / class_sizes[class_sizes > 0]))


def _compute_r2(y_true: Floats, y_pred: Floats, sample_weight: Floats | None = None) -> float:
    error, variance = (
        np.average(np.square(y_true - estimate), weights=sample_weight)
        for estimate in (y_pred, np.average(y_true, weights=sample_weight))
    )
    return float(1 - error / variance) if variance else float(error == 0)


def _compute_silhouette(rows: Floats, clusters: NDArray[Any]) -> float:
    _, clusters, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return -1.0
    members = np.eye(len(sizes))[clusters]
    chunks = split_rows(len(rows), 8 * len(rows), 16 << 20)
    totals = np.vstack([np.sqrt(compute_squared_distances(rows[chunk], rows)) @ members for chunk in chunks])
    within = (totals * members).sum(axis=1) / np.maximum(sizes[clusters] - 1, 1)
    between = np.where(members, np.inf, totals / sizes).min(axis=1)
    widths = (between - within) / np.maximum(np.maximum(within, between), 1e-300)
    return float(np.mean(widths * (sizes[clusters] > 1)))


_BUILT_IN_METRICS: dict[TaskType, dict[str, WeightedMetric]] = {
    "classification": {"accuracy": _compute_accuracy, "balanced_accuracy": _compute_balanced_accuracy},
    "regression": {"r2": _compute_r2},
    "clustering": {"silhouette": _compute_silhouette},
}


def is_import_path(name: str) -> bool:
    """Whether a metric's name is "module:function". Only a search on the user's own machine imports one."""
    return ":" in name


def get_search_metric(name: str, custom_metric: CustomMetric | None) -> str | CustomMetric:
    """Return a model's metric. A custom one is never imported by name, as a file can name any function."""
    if custom_metric is None and is_import_path(name):
        raise OptionError(f"This model was scored by the function {name!r}. Pass it as `metric`.")
    return custom_metric or name


def find_metric(
    name: str,
    task: TaskType,
    labels: NDArray[Any] | None,
    metric_pickle: bytes | None = None,
    class_weight: Sequence[float] | Floats | str | None = None,
) -> WeightedMetric:
    if name == WEIGHTED_ACCURACY:
        if labels is None or class_weight is None or isinstance(class_weight, str):
            raise OptionError(f"The metric {name!r} needs a search with a dict as class_weight.")
        # A label that training never saw has the weight 1.
        weights = np.append(class_weight, np.ones(len(labels) - len(class_weight)))
        return functools.partial(_compute_weighted_accuracy, weights)
    if name in _BUILT_IN_METRICS[task]:
        return _BUILT_IN_METRICS[task][name]
    if is_import_path(name):  # a shared server has rejected such a name, so it never unpickles
        if metric_pickle:
            return wrap_custom_metric(unpickle_metric(metric_pickle, name), labels)
        try:
            return wrap_custom_metric(pkgutil.resolve_name(name), labels)
        except (ImportError, AttributeError, ValueError) as error:
            raise OptionError(f"The metric {name!r} cannot be imported: {error}") from error
    plugins = importlib.metadata.entry_points(group="aqml.metrics")
    if name in plugins.names:
        return wrap_custom_metric(plugins[name].load(), labels)
    if labels is not None and (metric := find_confusion_metric(name, labels)):
        return metric
    scorers = import_optional("sklearn.metrics", f"The metric {name!r}", "scikit-learn")
    valid_names = [
        *_BUILT_IN_METRICS[task],
        *plugins.names,
        *(scorers.get_scorer_names() if task != "clustering" else ()),
    ]
    if name not in valid_names:
        raise OptionError(format_unknown_name(f"{task} metric", name, valid_names))
    from aqml.metrics.scorers import wrap_scorer

    return wrap_scorer(name, task, labels)
