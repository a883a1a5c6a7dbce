"""The Tune trainable, and the conversion between a work item and a trial's config and metrics."""

import gc
import pkgutil
from collections.abc import Sequence
from typing import Any

import ray
import threadpoolctl
from ray import tune
from ray.tune.utils import flatten_dict

from aqml_server.runners.base import import_deferred_libraries
from aqml_server.runners.queue import serialize_result
from aqml_server.simulators.numba.simulator import compile_kernels
from aqml_server.tasks.base import TaskAdapter
from aqml_server.tasks.results import TrialResult
from aqml_server.tasks.work import WorkItem

# The metric that holds each item's result. They are pickled, as Tune copies and flattens other values.
PAYLOADS_KEY = "payloads"
_BATCH_KEY = "batch"
# Tune compares resource requests a dozen times for each trial, which is slow unless they are one object.
_ONE_CPU = tune.PlacementGroupFactory([{"CPU": 1}])


def build_config(items: Sequence[WorkItem[Any]]) -> dict[str, Any]:
    """Return an item's class name and fields, or a list of those. A candidate's parameters are under "settings"."""
    configs = [
        {"work_type": f"{type(item).__module__}:{type(item).__qualname__}", **vars(item)} for item in items
    ]
    return configs[0] if len(configs) == 1 else {_BATCH_KEY: configs}


def split_result(result: dict[str, Any]) -> list[dict[str, Any]]:
    """Return one flat result for each item of a trial, given the trial's flat result."""
    if _BATCH_KEY not in result:
        return [result]
    shared = dict(result)
    configs, metrics = shared.pop(f"config/{_BATCH_KEY}"), shared.pop(_BATCH_KEY)
    return [
        shared | item_metrics | flatten_dict({"config": config})
        for config, item_metrics in zip(configs, metrics, strict=True)
    ]


class WorkTrainable(tune.Trainable):
    """Executes the work items in its config in one step. A trial with no items only occupies the actor.

    The actor is reused, so the adapter and its caches persist between trials.
    """

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return _ONE_CPU

    def setup(self, config: dict[str, Any]) -> None:
        compile_kernels()
        threadpoolctl.threadpool_limits(1)
        gc.freeze()  # otherwise each full collection would traverse the imported modules
        self.set_adapter([])

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def set_adapter(self, references: list[Any]) -> None:
        """Ray does not resolve an object reference in a list, so `step` can report a failure to load it."""
        self._adapter_references = references
        self._adapter: TaskAdapter | None = None

    def step(self) -> dict[str, Any]:
        results = [self._execute_item(**config) for config in self.config.get(_BATCH_KEY, [self.config])]
        metrics = list(map(_build_metrics, results))
        payloads = {PAYLOADS_KEY: list(map(serialize_result, results))}
        return payloads | ({_BATCH_KEY: metrics} if _BATCH_KEY in self.config else metrics[0])

    def _execute_item(self, work_type: str, **fields: Any) -> object:
        try:
            if self._adapter is None:
                [self._adapter] = ray.get(self._adapter_references)
                if self._adapter.options.time_limit:
                    import_deferred_libraries()
            return pkgutil.resolve_name(work_type)(**fields).execute(self._adapter)
        except Exception as error:  # Tune would discard the actor of a trial that raises
            return error


def _build_metrics(result: object) -> dict[str, Any]:
    if isinstance(result, Exception):
        return {"reason": f"{type(result).__name__}: {result}"}
    if not isinstance(result, TrialResult):
        return {}
    validation, estimate = result.validation, result.validation.estimate
    return {
        "fold_scores": list(validation.intermediate_scores),
        "score": estimate.score if estimate else None,
        "standard_error": estimate.error if estimate else None,
        "reason": validation.reason,
    }
