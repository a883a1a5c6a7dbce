"""The contract between the search and a model family."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from aqml._utils.arrays import Floats
from aqml.circuit import Gate
from aqml.options import Options, Setting, Settings, TaskType
from aqml.pipeline.cost import Cost, ExecutionCounts
from aqml.pipeline.readouts import Readout
from aqml.pipeline.stages import Stage
from aqml_server.families.space import Space
from aqml_server.training.ablation import fit_bypassed, fit_unentangled
from aqml_server.training.data import SearchContext, TrainingData

__all__ = ["DeviceTuning", "Family", "InitialParams", "SearchContext", "Space", "TrainingData"]

# Values for some of the names that a family passes to `Space`.
type InitialParams = Mapping[str, Setting | Sequence[Gate]]

# A fit that runs no more jobs than this measures its rows once, in one job for the landmarks and one for the rest.
_MAX_ONE_PASS_JOBS = 2
# Float64 arrays of one value per row and feature that a fit holds at once.
_FEATURE_COPIES = 6


@dataclass(frozen=True)
class DeviceTuning:
    """What the budget leaves for fine-tuning on a device: `step_count` calls with two weight vectors each."""

    step_count: int
    # Takes the weight vectors. Returns the training loss of each on one new batch of rows.
    compute_losses: Callable[[list[Floats]], Sequence[float]]
    rng: np.random.Generator


class Family[Params = Any, Model = tuple[Stage, Readout]](ABC):
    """`Params` is what `suggest` returns. The search passes it back to each method, and never looks inside."""

    tasks: tuple[TaskType, ...] = ("classification", "regression")
    readouts: tuple[str, ...] = ()  # the values that the option `readouts` can select
    has_circuit = True
    supports_wide_circuits = (
        False  # whether it works with an empty `context.widths`, as min_qubits above 16 gives
    )
    # Whether `fit` ends with a pass that the readout is fitted to, which a device can then measure again.
    has_readout_pass = True
    # Whether each feature is one column within ±get_feature_scale. Otherwise columns are reduced to a few features.
    is_columnwise = False
    # Whether, without two-qubit gates, the circuit only carries each feature to a readout that decodes it again.
    decodes_features = False
    # Optional packages that `fit` imports, each with the same name for pip and for import.
    required_packages: tuple[str, ...] = ()
    # Whether the rows decide the gates. Only a fitted model's circuit then has descriptors.
    learns_structure = False
    max_refit_rows = (
        0  # if more than a search's own limit, the winner is trained again on up to this many rows
    )
    typical_fit_seconds = 0.05  # on 800 rows; the search divides its trials among families by gain per second

    def is_preferred(self, params: Params) -> bool:
        """Return whether the candidate is a default, which only a significantly better one replaces."""
        return False

    def preserves_structure(self, params: Params) -> bool:
        """Return whether, on unscaled columns, a good score suggests that the data has the circuit's symmetry."""
        return False

    def find_conflict(self, options: Options) -> str | None:
        """Return why the family cannot honour `options`, as a predicate of "The family X", or None."""
        return None

    @abstractmethod
    def suggest(self, space: Space, context: SearchContext) -> Params:
        """Declare the search space, and return the typed parameters. Every point in it must be valid."""

    def get_initial_params(self, context: SearchContext) -> Sequence[InitialParams]:
        """Return the candidates to try before any sampling, the most promising first."""
        return [{}]

    def get_unscaled_params(self, context: SearchContext) -> Sequence[InitialParams]:
        """Return the candidates to try early if the columns may be angles or amplitudes, and are not scaled."""
        return []

    def find_violation(self, params: Params, context: SearchContext) -> str | None:
        """Return the constraint that the candidate would violate, as a predicate of "The circuit", or None."""
        return None

    def list_fallback_params(self, settings: Settings, context: SearchContext) -> Iterable[InitialParams]:
        """Return changes to `settings`, which violate a constraint. The first without a violation is applied."""
        return ()

    @abstractmethod
    def feature_count(self, params: Params, context: SearchContext) -> int:
        """Return the maximum number of features that the candidate takes."""

    def get_feature_scale(self, params: Params) -> float:
        """Return the standard deviation of the widest feature or, if `is_columnwise`, the limit of each."""
        return 1.0

    @abstractmethod
    def fit(self, params: Params, context: SearchContext, training: TrainingData) -> Model:
        """Train. The model's cost is what this runs on `training.device`."""

    def fit_without_entanglement(
        self, params: Params, context: SearchContext, training: TrainingData
    ) -> tuple[Stage, Readout]:
        """Train the ablation "no_entanglement". By default, `fit` runs on a device that omits two-qubit gates."""
        return fit_unentangled(
            lambda unentangled: cast(Any, self.fit(params, context, unentangled)), training
        )

    def fit_without_circuit(
        self, params: Params, context: SearchContext, training: TrainingData, model: tuple[Stage, Readout]
    ) -> tuple[Stage, Readout]:
        """Train the ablation "no_circuit": the kind of readout that the trained `model` has, on the features."""
        return fit_bypassed(context, training, model)

    def extrapolate_cost(self, params: Params, counts: ExecutionCounts, cost: Cost, row_ratio: float) -> Cost:
        """Return the cost of a fit on `row_ratio` times the rows of one that ran `counts`, and had `cost`."""
        jobs = round(counts.jobs * row_ratio) if counts.jobs > _MAX_ONE_PASS_JOBS else counts.jobs
        scaled = ExecutionCounts(round(counts.circuits * row_ratio), jobs, counts.sampler_calls)
        return Cost.from_counts(scaled, cost.circuits_per_prediction, cost.shots, cost.two_qubit_gates)

    def estimate_memory_bytes(self, params: Params, context: SearchContext, row_count: int) -> int:
        """Return the peak memory of `fit`. A candidate that needs more than a worker's machine has is not run."""
        return 8 * _FEATURE_COPIES * row_count * min(context.n_features, self.feature_count(params, context))

    def fine_tune(self, params: Params, weights: Floats, tuning: DeviceTuning) -> Floats | None:
        """Return the circuit's weights after tuning on a device, or None if the family has none to tune."""
        return None
