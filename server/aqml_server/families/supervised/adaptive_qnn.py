"""A variational circuit that is grown gate by gate, with a linear head on its Z measurements."""

import copy
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from aqml._utils.arrays import Floats, Integers
from aqml.options import Options
from aqml.pipeline.cost import Cost, ExecutionCounts
from aqml.pipeline.readouts import Readout
from aqml.pipeline.stages import Stage
from aqml_server.families.base import DeviceTuning, Family, InitialParams, SearchContext, Space, TrainingData
from aqml_server.families.optimisers import OptimiserParams, minimise_loss, suggest_optimiser
from aqml_server.training.growth.ansatz import Ansatz
from aqml_server.training.growth.fitting import GrowthParams, fit_grown_circuit
from aqml_server.training.growth.grower import GrowthRules
from aqml_server.training.growth.objective import Evaluation, Objective
from aqml_server.training.spsa import tune_by_spsa

_DEFAULT_QUBITS, _MIN_WEIGHTS = 4, 3
_FINAL_STEPS = 12
_TUNING_PERTURBATION_NORM = 0.3  # of all weights together
# Float64 arrays of one value per row and probe that a round holds at once, and its probes.
_PROBE_COPIES, _PROBE_COUNT = 8, 256


@dataclass(frozen=True)
class _SearchRanges:
    """Each pair is a default and a maximum."""

    weights: tuple[int, int]
    restarts: tuple[int, int]
    pruning_rounds: tuple[int, int]
    max_qubits: int
    max_features: int


# Beside the other families a fit takes no longer than theirs. A search that names this one gets larger circuits.
_QUICK_RANGES = _SearchRanges((14, 20), (1, 1), (0, 0), 4, 64)
_FULL_RANGES = _SearchRanges((48, 128), (3, 6), (2, 4), 6, 2048)


@dataclass(frozen=True)
class AdaptiveQnnParams:
    growth: GrowthParams
    max_features: int
    optimiser: OptimiserParams | None  # of the training after growth; None is Levenberg-Marquardt


class AdaptiveQnn(Family[AdaptiveQnnParams]):
    typical_fit_seconds = 0.6  # above its usual time, as a default search should seldom draw it
    learns_structure = True
    has_readout_pass = False  # the head is trained with the circuit's weights

    def find_conflict(self, options: Options) -> str | None:
        if options.embeddings or options.layers:
            return "chooses each gate itself, so it takes no embeddings or layers"
        if options.max_weights is not None and options.max_weights < (options.min_qubits or 1):
            return f"needs a weight for each qubit, so it cannot meet max_weights={options.max_weights}"
        return None

    def suggest(self, space: Space, context: SearchContext) -> AdaptiveQnnParams:
        ranges, constraints = _get_ranges(context), context.constraints
        min_qubits = max(constraints.min_qubits, _count_entangleable_qubits(context))
        max_qubits = max(min_qubits, min(context.widths[-1], ranges.max_qubits))
        qubit_count = space.suggest_int("qubits", min_qubits, max_qubits, _DEFAULT_QUBITS)
        default_weights, max_weights = _get_weight_range(context)
        min_weights = min(max(_MIN_WEIGHTS, min_qubits + 1), max_weights)
        weight_count = space.suggest_int("weights", min_weights, max_weights, default_weights, log=True)
        rules = GrowthRules(
            qubit_count,
            constraints.min_qubits,
            context.list_edges(qubit_count),
            constraints.max_two_qubit_gates,
            constraints.require_entanglement,
            space.suggest_int("restarts", 1, ranges.restarts[1], ranges.restarts[0]),
            context.options.seed,
        )
        has_many_outputs = context.n_outputs > 1
        growth = GrowthParams(
            rules,
            weight_count,
            space.suggest_int("pruning_rounds", 0, ranges.pruning_rounds[1], ranges.pruning_rounds[0]),
            space.suggest_float(
                "prior_precision", 0.03, 30.0, default=0.3 if context.is_regression else 1.5, log=True
            ),
            qubit_count > 1 and space.suggest_categorical("pairs", [has_many_outputs, not has_many_outputs]),
        )
        optimiser = suggest_optimiser(space, context, default_epochs=40) if context.tuning else None
        return AdaptiveQnnParams(growth, ranges.max_features, optimiser)

    def get_initial_params(self, context: SearchContext) -> Sequence[InitialParams]:
        """The smaller candidates are checkpoints of the first one's growth, and put its sizes on the Pareto front."""
        first: InitialParams = {"scaling": "range", "reduction": "select"}
        if _get_ranges(context) is _QUICK_RANGES:  # so small a circuit cannot separate many classes
            return [first] * (context.n_outputs <= _DEFAULT_QUBITS)
        weight_count, _ = _get_weight_range(context)
        smaller: list[InitialParams] = [
            {**first, "weights": weight_count // divisor, "pruning_rounds": 0} for divisor in (2, 4, 8)
        ]
        return [first, {**first, "scaling": "rank"}, *smaller]

    def feature_count(self, params: AdaptiveQnnParams, context: SearchContext) -> int:
        return min(context.n_features, params.max_features)

    def fit(
        self, params: AdaptiveQnnParams, context: SearchContext, training: TrainingData
    ) -> tuple[Stage, Readout]:
        return fit_grown_circuit(
            params.growth, context, training, functools.partial(_finish_training, params, context, training)
        )

    def fit_without_entanglement(
        self, params: AdaptiveQnnParams, context: SearchContext, training: TrainingData
    ) -> tuple[Stage, Readout]:
        """Grow again, so that the weights of the two-qubit gates go to other gates."""
        rules = copy.replace(params.growth.rules, max_two_qubit_gates=0, requires_entanglement=False)
        return self.fit(
            copy.replace(params, growth=copy.replace(params.growth, rules=rules)), context, training
        )

    def extrapolate_cost(
        self, params: AdaptiveQnnParams, counts: ExecutionCounts, cost: Cost, row_ratio: float
    ) -> Cost:
        """More rows take no more steps. This is an upper bound where the rounds of growth sample the rows."""
        scaled = ExecutionCounts(round(counts.circuits * row_ratio), counts.jobs)
        return Cost.from_counts(
            scaled, cost.circuits_per_prediction, cost.shots, cost.two_qubit_gates, cost.n_weights
        )

    def estimate_memory_bytes(self, params: AdaptiveQnnParams, context: SearchContext, row_count: int) -> int:
        growth = params.growth
        head_size = context.n_outputs * (1 + growth.rules.qubit_count ** (1 + growth.reads_pairs))
        values_per_row = _PROBE_COPIES * (_PROBE_COUNT + growth.weight_count + head_size // 2)
        return super().estimate_memory_bytes(params, context, row_count) + 8 * row_count * values_per_row

    def fine_tune(self, params: AdaptiveQnnParams, weights: Floats, tuning: DeviceTuning) -> Floats:
        perturbation = _TUNING_PERTURBATION_NORM / math.sqrt(max(1, len(weights)))
        return tune_by_spsa(tuning.compute_losses, weights, perturbation, tuning.step_count, tuning.rng)


def _get_ranges(context: SearchContext) -> _SearchRanges:
    return _FULL_RANGES if context.options.families or context.tuning else _QUICK_RANGES


def _get_weight_range(context: SearchContext) -> tuple[int, int]:
    """Return the default and the maximum. A search that names the family starts at its `max_weights`."""
    ranges, limit = _get_ranges(context), context.constraints.max_weights
    default, maximum = ranges.weights
    if ranges is _FULL_RANGES and math.isfinite(limit):
        default = maximum
    return int(min(default, limit)), int(min(maximum, limit))


def _count_entangleable_qubits(context: SearchContext) -> int:
    """Return the smallest width that has a coupling edge, if entanglement is required."""
    if not context.constraints.require_entanglement:
        return 1
    return next((width for width in context.widths if context.list_edges(width)), context.widths[-1])


def _finish_training(
    params: AdaptiveQnnParams,
    context: SearchContext,
    training: TrainingData,
    objective: Objective,
    point: Evaluation,
) -> Ansatz:
    if params.optimiser is None:
        step_count = context.options.n_epochs or _FINAL_STEPS
        return objective.minimise(point, step_count, training.start_loss_curve()).ansatz
    loss = _MinibatchLoss(objective, point.ansatz)
    return point.ansatz.with_parameters(
        minimise_loss(loss, point.ansatz.parameters, params.optimiser, training)
    )


@dataclass(frozen=True)
class _MinibatchLoss:
    objective: Objective
    ansatz: Ansatz

    def value(self, parameters: Floats, rows: Integers) -> float:
        return self._select_rows(rows).evaluate(self.ansatz.with_parameters(parameters), False).value

    def gradient(self, parameters: Floats, rows: Integers) -> tuple[float, Floats]:
        objective = self._select_rows(rows)
        point = objective.evaluate(self.ansatz.with_parameters(parameters))
        return point.value, objective.build_quadratic_model(point).gradient

    def _select_rows(self, rows: Integers) -> Objective:
        return self.objective.select_rows(rows, len(rows) / len(self.objective.target))


FAMILY = AdaptiveQnn()
