"""The interface behind which all differences between the tasks lie."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from optuna import Trial

from aqml._utils.arrays import Integers
from aqml.circuit import MAX_QUBITS, Circuit
from aqml.circuit.coupling import count_coupled_qubits
from aqml.circuit.experiments import CallbackExecutor
from aqml.formats.model import Record
from aqml.formats.upload import TRAINING_SETTINGS, Upload
from aqml.options import Options, Settings
from aqml.pipeline.calibration import Calibration
from aqml.pipeline.cost import Cost
from aqml.tables.notes import Note
from aqml_server.families.base import Family, InitialParams, SearchContext, Space, TrainingData
from aqml_server.simulators.metering import MeteredDevice
from aqml_server.simulators.noise import DeviceNoiseProfile
from aqml_server.tasks.blocks import add_blocks, list_widths
from aqml_server.tasks.pricing import add_device_prices, count_model_device_rows
from aqml_server.tasks.results import CostEstimate, FitResult, SummaryBuilder, TestResult
from aqml_server.validation.cross_validation import FoldAccumulator, Learner
from aqml_server.validation.problem import MAX_TRAINING_CELLS, Problem


@dataclass(frozen=True)
class TrialParams[Preprocessing = Any]:
    """A candidate, resolved from its settings."""

    family: Family[Any, Any]
    model: Any  # the family's own parameters
    preprocessing: Preprocessing
    row_count: int | None = None  # set if the circuit is trained on a fixed number of rows, to save cost
    balances_classes: bool = False
    has_log_target: bool = False
    # Whether it reads all rows unscaled through a map with a symmetry, which lets it win a tie in the metric.
    preserves_structure: bool = False
    # Replaces `family.fit` in an ablation, to which the constraints on circuits do not apply.
    fit_ablation: Callable[[Any, SearchContext, TrainingData], Any] | None = None
    shots: int | None = None  # None if the options decide


@dataclass(frozen=True)
class BaselineCandidate[Fitted]:
    name: str
    learn: Learner[Fitted]
    max_rows: float = math.inf
    learn_final: Learner[Fitted] | None = None  # a slower and better version of `learn`, for the test


class TaskAdapter[Preprocessing = Any, Fitted = Any](Problem, ABC):
    """A problem with the rules of its task. Constructing one checks the options against the data.

    `Fitted` is what a fold's fit gives the task's accumulator to score.
    """

    context: SearchContext
    families: Mapping[str, Family[Any, Any]]
    default_trial_count: int
    finalist_count = 12
    final_fit_count = 1  # how many fits the final training takes
    # Whether only `refit` gives a complete model. Otherwise it only adds the test rows.
    requires_refit = False
    # Unless the user sets n_trials or time_limit, the search ends after this many trials without a gain.
    max_stalled_trials: int | None = None
    preference_margin = 0.0  # by which a trial must significantly beat the best preferred one

    def __init__(
        self, upload: Upload, options: Options, strata: Integers, profile: DeviceNoiseProfile | None
    ) -> None:
        options.validate_for_task(upload.dataset.task)
        super().__init__(upload.dataset, options, strata, profile, upload.splits, upload.arguments.test_size)
        self.upload, self._arguments = upload, (upload, options, profile)
        self.notes: list[Note] = []

    def __reduce__(self) -> tuple[type[Self], tuple[Upload, Options, DeviceNoiseProfile | None]]:
        """It holds functions, so another process constructs its own."""
        return type(self), self._arguments

    @property
    def has_fixed_design(self) -> bool:
        return self.upload.design is not None and not self.upload.tuning

    @property
    def is_single_candidate(self) -> bool:
        return self.has_fixed_design

    def create_device(
        self, rng: np.random.Generator, executor: CallbackExecutor | None = None, shots: int | None = None
    ) -> MeteredDevice:
        """`shots` is the candidate's, which applies unless the options fix them."""
        relay = executor.run if executor else None
        return MeteredDevice(self.options.shots or shots or self.options.shot_count, rng, self.profile, relay)

    def count_device_rows(self, is_minimal: bool = False) -> tuple[int, ...]:
        """Return the rows of each job that validates a finalist on a device: as intended, or the fewest."""
        return count_model_device_rows(self, is_minimal)

    def price_design(self, cost: Cost, stage: object) -> Cost:
        """Return `cost` with the tiling of the stage's circuit, and with the price of validating it."""
        return add_device_prices(self, cost, stage, self.count_device_rows())

    def is_preferred(self, number: int, params: TrialParams[Preprocessing]) -> bool:
        """Return whether the trial is a default that only a significantly better one replaces."""
        return False

    def count_final_rows(self, family: Family[Any, Any]) -> int:
        """Return the rows of the winner's last fit. A time limit keeps the search's limit."""
        if self.options.time_limit:
            return self.final_row_count
        max_rows = min(family.max_refit_rows, MAX_TRAINING_CELLS // self.values.shape[1])
        return max(self.final_row_count, min(max_rows, self.trainable_row_count))

    def create_rng(self) -> np.random.Generator:
        """Return the generator of a final fit."""
        return np.random.default_rng(self.options.seed)

    def suggest_settings(self, fixed: InitialParams, trial: Trial | None = None) -> Settings:
        """Complete `fixed` from `trial` or, without one, from the defaults."""
        inherited = {
            name: value
            for name, value in (self.upload.design or {}).items()
            if not (self.upload.tuning and name in TRAINING_SETTINGS)
        }
        space = Space({**inherited, **fixed}, trial)
        self.suggest_candidate(space)
        return space.settings

    def resolve_params(self, settings: Settings) -> TrialParams[Preprocessing]:
        return self.suggest_candidate(Space(settings))

    def list_initial_params(self) -> list[InitialParams]:
        """Interleave the families' initial candidates, the first family's and then the quickest first.

        The family that lists the most gets two turns in each round.
        """
        first, *others = self.families
        lists = [
            [{"family": name, **params} for params in self.families[name].get_initial_params(self.context)]
            for name in [first, *sorted(others, key=lambda name: self.families[name].typical_fit_seconds)]
        ]
        index = lists.index(longest := max(lists, key=len))
        lists[index : index + 1] = longest[0::2], longest[1::2]
        return [params for turn in itertools.zip_longest(*lists) for params in turn if params]

    def build_portfolio(self) -> list[Settings]:
        """Return the candidates that every search starts with, so that a short search is still a good one."""
        if self.has_fixed_design:
            return [self.suggest_settings({})]
        return list(
            {
                str(settings): settings for settings in map(self.suggest_settings, self.list_initial_params())
            }.values()
        )

    def build_circuit(self, params: TrialParams[Preprocessing]) -> Circuit | None:
        """Return the circuit whose descriptors the leaderboard shows, if any."""
        return None

    @abstractmethod
    def suggest_params(self, space: Space, family: Family[Any, Any]) -> TrialParams[Preprocessing]:
        """Declare the task's own parameters, and then the family's."""

    @abstractmethod
    def fit_fold(
        self,
        params: TrialParams[Preprocessing],
        rows: Integers,
        max_rows: int,
        rng: np.random.Generator,
        deadline: float,
    ) -> tuple[Fitted, CostEstimate]:
        """Train on the first `max_rows` of `rows`, and estimate the cost of the final model."""

    @abstractmethod
    def create_accumulator(self) -> FoldAccumulator[Fitted]: ...

    @abstractmethod
    def fit_and_test(
        self, params: TrialParams[Preprocessing], calibration: Calibration, max_rows: int, deadline: float
    ) -> tuple[FitResult, TestResult]:
        """Train on the search's rows, and score on the test rows with sampled bit strings."""

    @abstractmethod
    def refit(self, params: TrialParams[Preprocessing], max_rows: int, deadline: float) -> FitResult:
        """Train on all rows, the test rows included."""

    @abstractmethod
    def list_baselines(self) -> Iterable[BaselineCandidate[Fitted]]:
        """Return the classical models to compare with, the likeliest first."""

    @abstractmethod
    def test_baseline(self, fitted: Fitted, calibration: Calibration) -> tuple[float, Any]:
        """Return the test score and, as in TestResult, `y_pred`."""

    @abstractmethod
    def build_record(
        self, fit: FitResult, test: TestResult, calibration: Calibration, build_summary: SummaryBuilder
    ) -> Record: ...

    def suggest_candidate(self, space: Space) -> TrialParams[Preprocessing]:
        return self.suggest_params(
            space, self.families[space.suggest_categorical("family", list(self.families))]
        )

    def _create_context(
        self, feature_count: int, output_count: int = 1, has_angle_columns: bool = False
    ) -> SearchContext:
        options, upload = self.options, self.upload
        max_qubits = min(
            options.max_qubits or MAX_QUBITS,
            self.profile.n_qubits if self.profile else MAX_QUBITS,
            count_coupled_qubits(options.coupling_map),
        )
        widths = list_widths(upload, options, max_qubits)
        context = SearchContext(
            self.dataset.task,
            options,
            feature_count,
            output_count,
            embeddings={},
            layers={},
            widths=[width for width in widths if width <= options.max_entangled_qubits],
            max_qubits=max_qubits,
            profile=self.profile,
            tuning=upload.tuning,
            shallow_widths=widths,
            is_unscaled=options.preprocessing == "none",
        )
        return add_blocks(context, upload, has_angle_columns or context.is_unscaled)
