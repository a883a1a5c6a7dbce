"""The objective: which trials become finalists, and which of those wins."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from aqml.options import DEFAULT_SHOTS
from aqml.pipeline.cost import SECONDS_PER_JOB, SECONDS_PER_SHOT
from aqml_server.search.history import CompletedTrial
from aqml_server.validation.estimate import ONE_SIDED_95

# A trial that costs this many times more than another wins only if it is significantly better.
_COST_RATIO = 10
# Among many trials a few pass a test by chance, so each further factor of ten in cost needs more evidence.
_STANDARD_ERRORS_PER_DECADE = 0.5
# At a hundred times the cost, better probabilities alone are no reason to win: the user's metric must be better.
_MAX_EXTRA_DECADES_FOR_PROPER_SCORE = 1.0
# On few rows a cheap trial can be much worse without significance. A preferred trial beats one this far behind.
_MAX_RELATIVE_GAP_TO_PREFERRED = 0.02
_FINALIST_STANDARD_ERRORS = 2.0
# A job's overhead is most of a small model's price. Within this ratio of the lowest price, the score decides.
_MAX_TIED_PRICE_RATIO = 1.25
# A trial that preserves the data's structure ties with the winner within this gap, which is one row in 25.
_MAX_RELATIVE_GAP_OF_STRUCTURED = 0.04


@dataclass(frozen=True)
class Selector:
    min_score: float | None
    # Positive for a trial that cannot be used. Such trials compete only if there is no other.
    compute_violation: Callable[[CompletedTrial], float] = lambda trial: 0.0
    is_preferred: Callable[[CompletedTrial], bool] = lambda trial: False
    preference_margin: float = 0.0
    preserves_structure: Callable[[CompletedTrial], bool] = lambda trial: False

    def compute_objective(self, trial: CompletedTrial) -> float:
        """Return what the proposer maximises. Any trial that meets `min_score` beats all that do not."""
        if self.min_score is None:
            proper_score = trial.estimate.proper_score
            return trial.estimate.score + (proper_score.score if proper_score else 0.0)
        if not trial.meets(self.min_score):
            return trial.estimate.lower_bound
        return self.min_score + 1 / math.log10(10 + trial.qpu_seconds)

    def select_winner(self, trials: Sequence[CompletedTrial]) -> CompletedTrial:
        """Return the cheapest that reliably meets `min_score` or, if none does, the best that is worth its cost."""
        if subsampled := [trial for trial in trials if trial.subsample_rows]:
            # Scores on subsamples are not paired, and differ in precision.
            return max(subsampled, key=lambda trial: trial.pessimistic_score)
        trials = self._filter_feasible(trials)
        if reliable := [trial for trial in trials if trial.meets(self.min_score)]:
            max_seconds = _MAX_TIED_PRICE_RATIO * min(trial.qpu_seconds for trial in reliable)
            return _sort_by_score([trial for trial in reliable if trial.qpu_seconds <= max_seconds])[0]
        contenders = trials
        if preferred := self._find_preferred(trials):
            margin = self.preference_margin
            contenders = [trial for trial in trials if self._is_better(trial, preferred, margin)] or [
                preferred
            ]
        best = winner = _find_best(contenders)
        while cheaper := [
            trial
            for trial in trials
            if _COST_RATIO * _compute_workload(trial) < _compute_workload(winner)
            and not self._is_better(best, trial)
            and not (best is preferred and (self.preference_margin or _is_far_behind(trial, best)))
        ]:
            winner = _find_best(cheaper)
        # A fixed map that matches the best flexible model suggests that the data has its symmetry. It then also
        # predicts rows that differ from all training rows by that symmetry, which no validation can show.
        structured = [
            trial for trial in trials if self.preserves_structure(trial) and _is_tied(trial, winner)
        ]
        return _find_best(structured) if structured and winner not in structured else winner

    def select_leader(
        self, trials: Sequence[CompletedTrial], subsampled: Sequence[CompletedTrial]
    ) -> CompletedTrial:
        """Return the winner of the fully validated `trials`, unless a score on a subsample is clearly better."""
        if not trials:
            return self.select_winner(subsampled)
        winner = self.select_winner(trials)
        challengers = [
            trial
            for trial in subsampled
            if trial.pessimistic_score > winner.estimate.score and self.compute_violation(trial) <= 0
        ]
        return self.select_winner(challengers) if challengers and not winner.meets(self.min_score) else winner

    def select_finalists(self, trials: Sequence[CompletedTrial], count: int) -> list[CompletedTrial]:
        """Return those with a real chance to win when they are validated again, the likeliest first."""
        if not trials:
            return []
        trials = self._filter_feasible(trials)
        if reliable := _sort_by_cost([trial for trial in trials if trial.meets(self.min_score)]):
            # The cheapest often exceed `min_score` through selection bias, so the Pareto-optimal trials with
            # higher cost and score are included too.
            # A cheaper trial that misses only by its error may pass on the next rung's larger sample.
            max_seconds, min_score = reliable[0].qpu_seconds / _MAX_TIED_PRICE_RATIO, self.min_score or 0.0
            undecided = [t for t in trials if t.qpu_seconds < max_seconds and t.estimate.score >= min_score]
            queues = [
                [self.select_winner(trials), *reliable],
                compute_pareto_front(undecided)[::-1],
                [t for t in compute_pareto_front(reliable) if t is not reliable[0]],
                _sort_by_score(trials)[:2],
                reliable,
            ]
        else:
            best, preferred, winner = (
                _find_best(trials),
                self._find_preferred(trials),
                self.select_winner(trials),
            )
            ranked = sorted(_sort_by_cost(trials), key=lambda trial: -trial.estimate.ranking.score)
            if preferred:  # only a trial that is ahead now may prove significantly better
                rivals = [
                    trial for trial in ranked[: ranked.index(preferred)] if not self.is_preferred(trial)
                ]
                if self.preference_margin:
                    min_score = preferred.estimate.score + self.preference_margin / 2
                    rivals = [trial for trial in rivals if trial.estimate.score > min_score]
            else:
                rivals = ranked
            rivals = [
                t
                for t in rivals
                if not best.estimate.ranking.beats(t.estimate.ranking, _FINALIST_STANDARD_ERRORS)
                and _may_justify_cost(t, preferred or winner)
            ]
            queues = [
                [winner],
                [preferred or best],
                rivals[0::2],
                _sort_by_cost(rivals)[:2],
                rivals[1::2],
            ]
        merged = itertools.chain.from_iterable(itertools.zip_longest(*queues))
        return list({trial.number: trial for trial in merged if trial}.values())[:count]

    def _find_preferred(self, trials: Sequence[CompletedTrial]) -> CompletedTrial | None:
        preferred = list(filter(self.is_preferred, trials))
        return _find_best(preferred) if preferred else None

    def _is_better(self, trial: CompletedTrial, other: CompletedTrial, margin: float = 0.0) -> bool:
        """Whether `trial` is significantly ahead in the metric, or in the proper score and not behind in the metric."""
        cost_ratio = _compute_workload(trial) / max(1.0, _compute_workload(other))
        extra_decades = math.log10(max(1.0, cost_ratio / _COST_RATIO))
        standard_errors = ONE_SIDED_95 + _STANDARD_ERRORS_PER_DECADE * extra_decades
        estimate, other_estimate = trial.estimate, other.estimate
        if estimate.score <= other_estimate.score and estimate.ranking.score <= other_estimate.ranking.score:
            return False  # which saves most tests, as the leader is selected again after every trial
        return estimate.beats(other_estimate, standard_errors, margin) or (
            extra_decades < _MAX_EXTRA_DECADES_FOR_PROPER_SCORE
            and estimate.ranking.beats(other_estimate.ranking, standard_errors, margin)
            and not other_estimate.beats(estimate, 1.0)
        )

    def _filter_feasible(self, trials: Sequence[CompletedTrial]) -> Sequence[CompletedTrial]:
        return [trial for trial in trials if self.compute_violation(trial) <= 0] or trials


def compute_pareto_front(trials: Sequence[CompletedTrial]) -> list[CompletedTrial]:
    """Return the trials for which no other is as cheap and scores higher, the cheapest first."""
    front: list[CompletedTrial] = []
    for trial in _sort_by_cost(trials):
        if not front or trial.estimate.score > front[-1].estimate.score:
            front.append(trial)
    return front


def _compute_workload(trial: CompletedTrial) -> float:
    """Return the QPU seconds of training untiled at the default shots.

    Tiles and shots divide a price by up to several thousand. With them, any narrow circuit would count as so much
    cheaper than a wide one that it won whenever the difference in score is not significant.
    """
    cost = trial.cost_estimate.cost
    return cost.training_jobs * SECONDS_PER_JOB + cost.training_circuits * DEFAULT_SHOTS * SECONDS_PER_SHOT


def _sort_by_score(trials: Sequence[CompletedTrial]) -> list[CompletedTrial]:
    return sorted(
        trials, key=lambda trial: (-trial.estimate.score, trial.cost_estimate.sort_key, trial.number)
    )


def _sort_by_cost(trials: Sequence[CompletedTrial]) -> list[CompletedTrial]:
    """At the same training and prediction cost, the better score comes before the smaller circuit."""
    return sorted(_sort_by_score(trials), key=lambda trial: trial.cost_estimate.sort_key[:3])


def _find_best(trials: Sequence[CompletedTrial]) -> CompletedTrial:
    """Where the metric cannot tell trials from its best by one standard error, the proper score ranks them."""
    top = _sort_by_score(trials)[0]
    ahead = [trial for trial in trials if trial.estimate.ranking.score > top.estimate.ranking.score]
    ahead.sort(key=lambda trial: (-trial.estimate.ranking.score, trial.number))
    return next((trial for trial in ahead if not top.estimate.beats(trial.estimate, 1.0)), top)


def _may_justify_cost(trial: CompletedTrial, other: CompletedTrial) -> bool:
    """A much costlier trial must lead significantly on new folds, which is unlikely without a clear lead now."""
    return _compute_workload(trial) <= _COST_RATIO * _compute_workload(other) or trial.estimate.beats(
        other.estimate, 1.0
    )


def _is_tied(trial: CompletedTrial, winner: CompletedTrial) -> bool:
    gap = winner.estimate.score - trial.estimate.score
    is_close = gap <= _MAX_RELATIVE_GAP_OF_STRUCTURED * abs(winner.estimate.score)
    return is_close and not winner.estimate.beats(trial.estimate, ONE_SIDED_95)


def _is_far_behind(trial: CompletedTrial, best: CompletedTrial) -> bool:
    return best.estimate.score - trial.estimate.score > _MAX_RELATIVE_GAP_TO_PREFERRED * abs(
        best.estimate.score
    )
