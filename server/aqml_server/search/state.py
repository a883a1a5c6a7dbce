"""What the phases of one search share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from aqml_server.runners.base import Runner
from aqml_server.search.history import CompletedTrial, FinishedTrial, TrialHistory
from aqml_server.search.progress import Progress
from aqml_server.search.selection import Selector
from aqml_server.search.time_budget import TimeBudget
from aqml_server.tasks.base import TaskAdapter

type Observer = Callable[[Progress, FinishedTrial | None], None]


@dataclass(frozen=True)
class SearchState:
    adapter: TaskAdapter
    runner: Runner
    budget: TimeBudget
    history: TrialHistory
    selector: Selector
    planned_trial_count: int | None
    observe: Observer

    def select_leader(self, trials: Sequence[CompletedTrial] | None = None) -> CompletedTrial:
        """Select from `trials`, by default all completed ones, and from those validated on a subsample."""
        return self.selector.select_leader(trials or self.history.list_completed(), self.history.subsampled)

    def report_progress(
        self, phase: str, trials: Sequence[CompletedTrial], finished: FinishedTrial | None = None
    ) -> None:
        leader = self.selector.select_winner(trials) if trials else None
        score = leader.estimate.score if leader else None
        circuits = leader.cost_estimate.cost.training_circuits if leader else None
        self.observe(
            Progress(phase, len(self.history.finished), self.planned_trial_count, score, circuits), finished
        )
