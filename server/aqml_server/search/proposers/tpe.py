"""Optuna's TPE, with one study for each family.

A good scale or depth for one family says little about another. And a single study would model every
family's parameters at each ask, which takes several times as long.
"""

import itertools
from typing import NamedTuple

import numpy as np
import optuna
from optuna.trial import TrialState

from aqml.options import Setting, Settings
from aqml_server.search.proposers.base import Feedback
from aqml_server.search.proposers.families import FamilyAllocator
from aqml_server.tasks.base import TaskAdapter

_RANDOM_TRIALS = 5
# A repeated candidate is sampled again: first by TPE, and then at random, as TPE tends to the same point.
_MAX_SAMPLING_ATTEMPTS, _MAX_RANDOM_ATTEMPTS = 4, 100
# TPE's time grows with its history, so a longer one is truncated to its best and its latest trials.
_MAX_HISTORY, _BEST_TRIAL_COUNT, _LATEST_TRIAL_COUNT = 150, 25, 55
_CONSTRAINT = "device_budget"
_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


class _OpenTrial(NamedTuple):
    family: str
    study: optuna.Study
    trial: optuna.Trial


class TpeProposer:
    """The studies are in memory, where TPE reads them quickly."""

    def __init__(self, adapter: TaskAdapter, seed: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._adapter = adapter
        self._seeds = itertools.count(seed * 1009)
        self.studies: dict[str, optuna.Study] = {}  # by family
        self._open_trials: dict[int, _OpenTrial] = {}
        self._proposed: set[frozenset[tuple[str, Setting]]] = set()
        self._is_exhausted = False
        estimated_seconds = {
            name: adapter.options.cv * family.typical_fit_seconds for name, family in adapter.families.items()
        }
        self._allocator = FamilyAllocator(estimated_seconds, np.random.default_rng(seed))

    def ask(self, number: int, fixed: Settings | None = None) -> Settings:
        """A family with few parameters soon repeats a candidate. That is sampled again, a few times."""
        for _ in range(_MAX_SAMPLING_ATTEMPTS):
            family = str(fixed["family"]) if fixed else self._allocator.select_family()
            open_trial = self._ask_study(family, fixed)
            # Optuna passes on only the values that it could have sampled, and a gate list is none of them.
            settings = self._adapter.suggest_settings({"family": family}, open_trial.trial) | (fixed or {})
            if fixed or frozenset(settings.items()) not in self._proposed:
                break
            open_trial.study.tell(open_trial.trial, state=TrialState.FAIL)
        else:
            return self.ask(number, self._sample_new_settings(number))
        self._open_trials[number] = open_trial
        self._proposed.add(frozenset(settings.items()))
        return settings

    def tell(self, number: int, feedback: Feedback) -> None:
        state, (family, study, trial) = _STATES[feedback.state], self._open_trials.pop(number)
        objective = feedback.objective if state == TrialState.COMPLETE else None
        if state == TrialState.PRUNED and feedback.objective is not None:
            trial.report(feedback.objective, step=feedback.fold_count)
        if self._adapter.profile:
            trial.set_constraint(_CONSTRAINT, feedback.constraint_violation)
        frozen = study.tell(trial, objective, state)
        if study is not self.studies[family]:
            self.studies[family].add_trial(frozen)
        # Measured times would make the search depend on the machine, which only a time limit allows.
        seconds = feedback.seconds if self._adapter.options.time_limit else None
        self._allocator.add_trial(family, objective if feedback.constraint_violation <= 0 else None, seconds)

    def _sample_new_settings(self, number: int) -> Settings:
        """Return a repeat only if the space seems to be exhausted."""
        sampler = optuna.samplers.RandomSampler(seed=(self._adapter.options.seed + number) % 2**32)
        for _ in range(1 if self._is_exhausted else _MAX_RANDOM_ATTEMPTS):
            trial = optuna.create_study(sampler=sampler).ask()
            settings = self._adapter.suggest_settings({"family": self._allocator.select_family()}, trial)
            if frozenset(settings.items()) not in self._proposed:
                return settings
        self._is_exhausted = True
        return settings

    def _ask_study(self, name: str, fixed: Settings | None) -> _OpenTrial:
        study = self.studies.get(name)
        if study is None or len(study.get_trials(deepcopy=False)) > _MAX_HISTORY + len(self._open_trials):
            study = self.studies[name] = self._create_study(study)
        if fixed:
            study.enqueue_trial(dict(fixed))
        return _OpenTrial(name, study, study.ask())

    def _create_study(self, previous: optuna.Study | None) -> optuna.Study:
        sampler = optuna.samplers.TPESampler(seed=next(self._seeds) % 2**32, n_startup_trials=_RANDOM_TRIALS)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        if previous:
            finished = previous.get_trials(deepcopy=False, states=(TrialState.COMPLETE, TrialState.PRUNED))
            complete = [
                trial for trial in finished[:-_LATEST_TRIAL_COUNT] if trial.state == TrialState.COMPLETE
            ]
            complete.sort(key=lambda trial: (trial.constraints.get(_CONSTRAINT, 0) <= 0, trial.values[0]))
            study.add_trials(complete[-_BEST_TRIAL_COUNT:] + finished[-_LATEST_TRIAL_COUNT:])
        return study
