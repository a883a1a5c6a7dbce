"""Predicts a validation's duration from probes: single folds on growing subsamples.

It only measures, so it holds for plugin families and metrics too.
"""

import sys
import time
from collections.abc import Callable

from aqml_server.tasks.base import TaskAdapter
from aqml_server.tasks.subsample import get_min_rows, get_subsample

_PROBE_GROWTH = 3
# Kernel methods are quadratic in the row count, and the other families are linear.
_MAX_EXPONENT, _TYPICAL_EXPONENT = 2.0, 1.3
# Timing noise can hide the difference between two probes.
_MIN_MARGINAL_FRACTION = 0.1


def predict_validation_seconds(
    adapter: TaskAdapter, run_probe: Callable[[int], object], budget_seconds: float
) -> float:
    """Call `run_probe(row_count)` until the validation is known to fit `budget_seconds`, or not to.

    The first probe always runs, even if `budget_seconds` is 0.
    """
    folds = adapter.get_cv_repeats(0)[0]
    full_rows, min_rows = adapter.count_training_rows(0), get_min_rows(adapter)
    row_counts = [full_rows // _PROBE_GROWTH**power for power in range(8, 0, -1)]
    row_counts = [count for count in row_counts if count >= min_rows] or [min(min_rows, full_rows)]
    timings = [(0, 0.0)]
    for row_count in row_counts:
        # Linear and against the whole budget, as fixed overhead can dominate the first probes.
        if timings[1:] and _extrapolate_seconds(timings, row_count, exponent=1) > budget_seconds:
            break
        get_subsample(adapter, row_count)  # cached, so that building it is not measured
        timings.append((row_count, _measure_seconds(run_probe, row_count)))
        if len(folds) * _extrapolate_seconds(timings, full_rows, _MAX_EXPONENT) <= budget_seconds:
            break
    return len(folds) * _extrapolate_seconds(timings, full_rows, _TYPICAL_EXPONENT)


def _measure_seconds(run_probe: Callable[[int], object], row_count: int) -> float:
    """A probe that imported a library, such as torch, is repeated, as later fits do not pay for that."""
    for _ in range(2):
        module_count, started = len(sys.modules), time.perf_counter()
        run_probe(row_count)
        if len(sys.modules) == module_count:
            break
    return time.perf_counter() - started


def _extrapolate_seconds(timings: list[tuple[int, float]], row_count: int, exponent: float) -> float:
    """Fit `constant + factor * rows**exponent` to the last two timings, and evaluate it at `row_count`."""
    (previous_rows, previous_seconds), (last_rows, last_seconds) = timings[-2:]
    marginal_seconds = max(last_seconds - previous_seconds, _MIN_MARGINAL_FRACTION * last_seconds)
    growth = (row_count**exponent - last_rows**exponent) / (last_rows**exponent - previous_rows**exponent)
    return last_seconds + marginal_seconds * float(growth)
