"""How far a search has come. The service imports this without the search's libraries."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    phase: str
    trials_done: int
    trials_planned: int | None
    best_score: float | None
    best_circuits: int | None
