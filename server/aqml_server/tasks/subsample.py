"""A view of an adapter with few rows, on which any work item takes less time."""

import functools
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from aqml._utils.arrays import Integers
from aqml_server.tasks.base import TaskAdapter
from aqml_server.validation.problem import Problem
from aqml_server.validation.splits import Fold

_MIN_ROWS = 20
_SUBSAMPLES: WeakKeyDictionary[TaskAdapter, dict[int, TaskAdapter]] = WeakKeyDictionary()


class _Subsample(Problem):
    """Mixin that limits every training, validation and test sample to `max_rows`, with a single fold."""

    is_subsample = True
    fold: Fold

    def draw_sample(self, rows: Integers, count: int, stream: int = 0) -> Integers:
        return super().draw_sample(rows, min(count, self.max_rows), stream)

    def get_cv_repeats(self, rung: int) -> list[list[Fold]]:
        return [[self.fold]]


def get_min_rows(adapter: TaskAdapter) -> int:
    """Return the size of the smallest subsample, which has several rows for each class or cluster."""
    return max(_MIN_ROWS, 3 * adapter.context.n_outputs, 3 * (adapter.options.n_clusters or 0))


def get_subsample(adapter: TaskAdapter, row_count: int | None) -> TaskAdapter:
    """Return `adapter` limited to `row_count` rows, or `adapter` itself for None. The splits are kept."""
    if row_count is None:
        return adapter
    cached = _SUBSAMPLES.setdefault(adapter, {})
    if row_count not in cached:
        cached[row_count] = _create_subsample(adapter, row_count)
    return cached[row_count]


def _create_subsample(adapter: TaskAdapter, row_count: int) -> TaskAdapter:
    adapter_class: type = type(adapter)
    # copy.copy would call __reduce__, which constructs the whole adapter again.
    view = object.__new__(_create_subsample_class(adapter_class))
    vars(view).update(vars(adapter))
    fold, holdout = adapter.get_cv_repeats(0)[0][0], adapter.holdout
    view.max_rows = min(row_count, adapter.max_rows)
    view.rung_rows = [view.max_rows]
    view.sample_rows = adapter.sample_rows[:row_count]
    view.fold = Fold(fold.train[:row_count], adapter.select_scored_rows(fold.valid, row_count))
    view.holdout = Fold(holdout.train, np.sort(adapter.select_scored_rows(holdout.valid, row_count)))
    view.resolve_params = adapter.resolve_params  # the parameter ranges are those of the whole search
    return view


@functools.cache
def _create_subsample_class(adapter_class: type) -> Any:
    return type(f"{adapter_class.__name__}Subsample", (_Subsample, adapter_class), {})
