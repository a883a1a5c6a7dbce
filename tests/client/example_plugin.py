"""A plugin with a metric, an optimiser and a family. test_plugins.py registers its entry points."""

from dataclasses import dataclass

import numpy as np

from aqml.circuit import Circuit, Expression, Gate, Term
from aqml.pipeline.cost import Cost, ExecutionCounts
from aqml.pipeline.readouts import Readout
from aqml.pipeline.stages import Measurement
from aqml_server.families.base import Family
from aqml_server.families.optimisers import Optimiser

ROTATIONS = tuple(Gate("ry", (wire,), (Term(input=wire),)) for wire in range(2))
ENTANGLED_ROTATIONS = (*ROTATIONS, Gate("cx", (0, 1)))
OBSERVABLES = ("ZI", "IZ", "XI", "IX")
BASIS_COUNT = 2


def compute_double_accuracy(y_true, y_pred):
    return 2 * np.mean(y_true == y_pred)


class SignDescent(Optimiser):
    default_rate = 0.03

    def __init__(self, rng, rate, min_gradient):
        super().__init__(rng, rate)
        self.min_gradient = min_gradient

    @classmethod
    def suggest(cls, space):
        min_gradient = space.suggest_float("min_gradient", 1e-9, 1e-3, default=1e-6, log=True)
        return super().suggest(space) | {"min_gradient": min_gradient}

    def step(self, loss, parameters, rows):
        value, gradient = loss.gradient(parameters, rows)
        return value, parameters - self.rate * np.sign(gradient) * (np.abs(gradient) > self.min_gradient)


@dataclass(frozen=True)
class AugmentedRidgeParams:
    gates: tuple[Gate, ...]
    max_rows: int
    copy_count: int
    penalty: float


class AugmentedRidge(Family[AugmentedRidgeParams]):
    """Ridge regression on the expectations of `copy_count` noisy copies of at most `max_rows` rows."""

    tasks = ("regression",)

    def suggest(self, space, context):
        return AugmentedRidgeParams(
            space.get_gates("gates", ROTATIONS),
            space.suggest_int("max_rows", 20, 1000, default=30, log=True),
            space.suggest_categorical("copy_count", [3, 2]),
            space.suggest_float("penalty", 1e-3, 1.0, default=0.01, log=True),
        )

    def get_initial_params(self, context):
        return [{}, {"gates": ENTANGLED_ROTATIONS, "max_rows": 140}, {"max_rows": 1000}]

    def feature_count(self, params, context):
        return 2

    def get_feature_scale(self, params):
        return 0.5

    def fit(self, params, context, training):
        last_column = training.features.shape[1] - 1
        inputs = tuple(Expression("product", (min(wire, last_column),)) for wire in range(2))
        stage = Measurement(Circuit(2, params.gates, inputs), np.empty(0), OBSERVABLES)
        rows = np.repeat(np.arange(len(training.features))[: params.max_rows], params.copy_count)
        features, target = training.rng.normal(training.features[rows], 0.02), training.target[rows, None]
        values = stage(features, training.device)
        centred = values - values.mean(axis=0)
        gram = centred.T @ centred + params.penalty * np.eye(len(OBSERVABLES))
        coefficients = np.linalg.solve(gram, centred.T @ target)
        return stage, Readout(coefficients, (target - values @ coefficients).mean(axis=0))

    def extrapolate_cost(self, params, counts, cost, row_ratio):
        row_count = round(row_ratio * counts.circuits / (BASIS_COUNT * params.copy_count))
        circuit_count = BASIS_COUNT * params.copy_count * min(row_count, params.max_rows)
        final_counts = ExecutionCounts(circuit_count, counts.jobs)
        return Cost.from_counts(final_counts, cost.circuits_per_prediction, cost.shots, cost.two_qubit_gates)


FAMILY = AugmentedRidge()
