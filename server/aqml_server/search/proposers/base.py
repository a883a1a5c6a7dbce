"""The ask-and-tell interface of a proposer."""

from dataclasses import dataclass
from typing import Protocol

from aqml.options import Settings


@dataclass(frozen=True)
class Feedback:
    state: str  # complete, pruned or failed
    objective: float | None  # of a pruned trial, its last intermediate score
    fold_count: int
    constraint_violation: float = 0.0  # positive if the trial is infeasible
    seconds: float = 0.0


class Proposer(Protocol):
    def ask(self, number: int, fixed: Settings | None = None) -> Settings:
        """Return the settings of trial `number`. With `fixed` they are those, and become part of the history."""

    def tell(self, number: int, feedback: Feedback) -> None: ...
