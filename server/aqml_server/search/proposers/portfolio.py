"""Tries a fixed list of candidates first, so that a short search is still a good one."""

from collections.abc import Sequence
from dataclasses import dataclass

from aqml.options import Settings
from aqml_server.search.proposers.base import Feedback, Proposer


@dataclass(frozen=True)
class PortfolioProposer:
    portfolio: Sequence[Settings]
    sampler: Proposer  # learns from every trial, and proposes those after the portfolio
    first_number: int = 0

    def ask(self, number: int, fixed: Settings | None = None) -> Settings:
        index = number - self.first_number
        return self.sampler.ask(
            number, fixed or (self.portfolio[index] if index < len(self.portfolio) else None)
        )

    def tell(self, number: int, feedback: Feedback) -> None:
        self.sampler.tell(number, feedback)
