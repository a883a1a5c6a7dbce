"""Whether a search's budget covers the fewest measurements that validate a candidate on its device."""

import math
from collections.abc import Iterator

from aqml.errors import BudgetError
from aqml.pipeline.cost import Cost
from aqml_server.families.shots import ROUNDING_SECONDS
from aqml_server.search.history import CompletedTrial
from aqml_server.tasks.base import TaskAdapter
from aqml_server.tasks.subsample import get_min_rows


def compute_required_seconds(adapter: TaskAdapter, cost: Cost) -> float:
    """Return the QPU seconds of the smallest plan that validates a design of this cost."""
    return sum(map(cost.estimate_row_seconds, adapter.count_device_rows(is_minimal=True))) + ROUNDING_SECONDS


def compute_budget_violation(adapter: TaskAdapter, trial: CompletedTrial) -> float:
    """Return how many QPU seconds the trial needs beyond those that the search may plan for."""
    if not adapter.profile:
        return 0.0
    return compute_required_seconds(adapter, trial.cost_estimate.cost) - adapter.profile.seconds


def check_budget(adapter: TaskAdapter) -> None:
    """Raise BudgetError, with the smallest budget that would do, unless an initial candidate can be validated."""
    if not (profile := adapter.profile):
        return
    required_seconds = math.inf
    for cost in _estimate_initial_costs(adapter):
        required_seconds = min(required_seconds, compute_required_seconds(adapter, cost))
        if required_seconds <= profile.seconds:
            return
    if math.isinf(required_seconds):  # every fit failed, which the trials report
        return
    if profile.seconds <= 0:
        raise BudgetError(f"No QPU time is left for {profile.device}: an allowance is exhausted.")
    budget = adapter.options.budget
    available_seconds = max(profile.available_seconds, profile.seconds)
    min_budget = math.ceil(required_seconds * available_seconds / profile.seconds)
    cause = (
        f"budget={budget:g} is too small"
        if budget and budget <= available_seconds
        else f"The {available_seconds:,.0f} QPU s available are too few"
    )
    hint = " Or leave `shots` to the search." * isinstance(adapter.options.shots, int)
    raise BudgetError(
        f"{cause} to validate any candidate on {profile.device}, so nothing was searched or sent. "
        f"The smallest budget that would do is {min_budget} QPU s, with the margin for its jobs.{hint}"
    )


def _estimate_initial_costs(adapter: TaskAdapter) -> Iterator[Cost]:
    """A fit on a few rows that stops at its first step gives each candidate's circuit."""
    rows = adapter.sample_rows[: get_min_rows(adapter)]
    for settings in adapter.build_portfolio()[: adapter.options.n_trials]:
        try:
            params = adapter.resolve_params(settings)
            yield adapter.fit_fold(params, rows, len(rows), adapter.create_rng(), deadline=0)[1].cost
        except Exception:  # a plugin can raise anything
            continue
