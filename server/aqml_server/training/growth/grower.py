"""The growth loop: restarts, insertions and pruning."""

import itertools
import operator
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from aqml._utils.arrays import Floats
from aqml.circuit import Gate, Term
from aqml.circuit.coupling import Edges
from aqml.pipeline.cost import ExecutionCounts
from aqml_server.training.growth.ansatz import Ansatz
from aqml_server.training.growth.insertions import InsertionScorer, apply_insertions, list_probes
from aqml_server.training.growth.objective import Evaluation, Objective, solve_damped

_STEPS_PER_EDIT = 3
_ROWS_PER_ROUND = 1500
_RESTART_ROUNDS = 4  # of insertions, after which only the best start continues
# A round inserts one gate more for each this many weights, so the rounds grow with the logarithm of the size.
_WEIGHTS_PER_EXTRA_INSERTION, _WEIGHTS_PER_EXTRA_REMOVAL = 8, 12
# A scan tests thousands of frequencies, so a smaller gain in log-likelihood is usually noise.
_MIN_SCAN_LOG_LIKELIHOOD = 10.0
_PRUNING_DAMPING = 1e-4
_get_penalised_value = operator.attrgetter("penalised_value")


@dataclass(frozen=True)
class GrowthRules:
    qubit_count: int
    min_active_qubits: int  # on which a gate has a weight
    edges: Edges
    max_two_qubit_gates: float
    requires_entanglement: bool
    restart_count: int
    seed: int


class Checkpoint(NamedTuple):
    ansatz: Ansatz
    counts: ExecutionCounts  # of all growth up to it
    loss: float


class Grower:
    """Each step has a seed of its own, so the path depends only on the objective and the rules.

    `path` holds a checkpoint for each round. It is extended in place, and can be shared by growers of all sizes.
    """

    def __init__(
        self,
        objective: Objective,
        rules: GrowthRules,
        column_relevance: Floats,
        is_entangled: Callable[[Ansatz], bool],
        path: list[Checkpoint],
    ) -> None:
        self._objective, self._rules, self._path = objective, rules, path
        self._column_relevance, self._is_entangled = column_relevance, is_entangled
        self.losses: list[float] = []  # after each round of the path that `grow` followed

    def grow(self, weight_count: int, pruning_rounds: int) -> Evaluation:
        """Return a circuit with at most `weight_count` weights.

        Each pruning round grows it by a quarter and prunes it again, which replaces gates that have become redundant.
        """
        point = self._prune(self._follow_path(weight_count), weight_count, self._create_rng(3, 0))
        for round_index in range(pruning_rounds):
            larger, rng = point, self._create_rng(2, round_index)
            while len(larger.ansatz.weights) < weight_count + 2 + weight_count // 4 and self._has_time():
                larger = self._insert_gates(larger, rng)
            point = min(point, self._prune(larger, weight_count, rng), key=_get_penalised_value)
        return point

    def _follow_path(self, weight_count: int) -> Evaluation:
        objective, path = self._objective, self._path
        if not path:
            self._run_restarts()
        for index in itertools.count():
            ansatz, objective.device.work, loss = path[index]
            self.losses.append(loss)
            is_last = index + 1 == len(path)
            if len(ansatz.weights) >= weight_count or (is_last and not self._has_time()):
                break
            if is_last:
                grown = self._insert_gates(self._evaluate(ansatz), self._create_rng(1, index))
                path.append(Checkpoint(grown.ansatz, objective.device.work, grown.value))
        return self._evaluate(ansatz)

    def _run_restarts(self) -> None:
        """Start the path with the checkpoints of the best start. Each is charged for all starts."""
        runs = []
        for restart in range(self._rules.restart_count):
            rng = self._create_rng(0, restart)
            start = self._evaluate(self._create_start(rng, is_first=not restart))
            points = [self._retrain(*self._sample_rows(start, rng), 2 * _STEPS_PER_EDIT)]
            if self._rules.requires_entanglement:
                points = [self._insert_gates(points[0], rng, only_entangling=True)]
            while len(points) <= _RESTART_ROUNDS and self._rules.restart_count > 1 and self._has_time():
                points.append(self._insert_gates(points[-1], rng))
            runs.append((points[-1].penalised_value, [(point.ansatz, point.value) for point in points]))
            if not self._has_time():
                break
        _, best = min(runs, key=lambda run: run[0])
        self._path += [Checkpoint(ansatz, self._objective.device.work, loss) for ansatz, loss in best]

    def _create_start(self, rng: np.random.Generator, is_first: bool) -> Ansatz:
        """Every qubit reads a column: an entangling gate has no gradient until both of its qubits hold data."""
        rules, relevance = self._rules, self._column_relevance
        # Gumbel noise samples columns in proportion to their relevance, without replacement.
        ranking = np.argsort(-np.log(relevance + 1e-12) - rng.gumbel(size=len(relevance)))
        gates = tuple(
            Gate("ry", (qubit,), (Term(np.pi / 2), Term(1.0, column, qubit)))
            for qubit, column in enumerate(np.resize(ranking, rules.qubit_count).tolist())
        )
        weights = rng.uniform(0.3, 1.0 if is_first else 2.0, rules.qubit_count)
        head = rng.normal(0, 0.3, (len(self._objective.observables) + 1, self._objective.output_count))
        return Ansatz(rules.qubit_count, gates, weights, head)

    def _insert_gates(
        self, point: Evaluation, rng: np.random.Generator, only_entangling: bool = False
    ) -> Evaluation:
        (objective, point), ansatz = self._sample_rows(point, rng), point.ansatz
        spare_two_qubit_gates = self._rules.max_two_qubit_gates - ansatz.two_qubit_gate_count
        probes = list_probes(ansatz, self._rules.edges if spare_two_qubit_gates > 0 else (), rng)
        scorer = InsertionScorer(objective, point, probes)
        count = 1 if only_entangling else 1 + len(ansatz.weights) // _WEIGHTS_PER_EXTRA_INSERTION
        insertions = scorer.select_gates(count, spare_two_qubit_gates, only_entangling)
        noise_variance = 2 * point.loss.value if objective.is_regression else 1.0
        min_gain = _MIN_SCAN_LOG_LIKELIHOOD * noise_variance / len(objective.target)
        if not only_entangling and point.loss.value > min_gain:
            pair = scorer.scan_frequencies(rng)
            if pair.gain > max(min_gain, len(pair.weights) * insertions[0].gain):
                insertions = [pair, *insertions[:-2]]
        return self._retrain(objective, objective.evaluate(apply_insertions(ansatz, insertions)))

    def _prune(self, point: Evaluation, weight_count: int, rng: np.random.Generator) -> Evaluation:
        while (excess := len(point.ansatz.weights) - weight_count) > 0:
            count = min(excess, 1 + len(point.ansatz.weights) // _WEIGHTS_PER_EXTRA_REMOVAL)
            objective, point = self._sample_rows(point, rng)
            point = self._retrain(objective, self._remove_weights(objective, point, count))
        return point

    def _evaluate(self, ansatz: Ansatz) -> Evaluation:
        """On all rows. Where rounds sample the rows, they do not use the derivatives of all."""
        return self._objective.evaluate(ansatz, len(self._objective.target) <= _ROWS_PER_ROUND)

    def _sample_rows(self, point: Evaluation, rng: np.random.Generator) -> tuple[Objective, Evaluation]:
        if len(self._objective.target) <= _ROWS_PER_ROUND:
            return self._objective, point
        sample = self._objective.sample_rows(point, _ROWS_PER_ROUND, rng)
        return sample, sample.evaluate(point.ansatz)

    def _retrain(
        self, objective: Objective, point: Evaluation, step_count: int = _STEPS_PER_EDIT
    ) -> Evaluation:
        """Train on `objective`, which may be a sample, and return the result on all rows."""
        point = objective.minimise(point, step_count)
        return point if objective is self._objective else self._evaluate(point.ansatz)

    def _remove_weights(self, objective: Objective, point: Evaluation, count: int) -> Evaluation:
        """Remove those that raise the quadratic model least, as in Optimal Brain Surgeon (Hassibi and Stork)."""
        ansatz, hessian = point.ansatz, objective.build_quadratic_model(point).hessian
        covariance = solve_damped(hessian, _PRUNING_DAMPING, np.eye(len(hessian)))
        parameters, weight_count = ansatz.parameters, len(ansatz.weights)
        savings = np.zeros(weight_count)  # the penalties of the gates that vanish with each weight
        for name, wires, (term, *others) in ansatz.gates:
            if not others and term.weight is not None:
                savings[term.weight] += point.value * objective.get_gate_penalty(name, wires)
        removed: list[int] = []
        for _ in range(count):
            saliencies = np.square(parameters) / (2 * covariance.diagonal().clip(1e-300))
            ranking = [
                index
                for index in np.argsort(saliencies[:weight_count] - savings).tolist()
                if index not in removed
            ]
            removed.append(index := self._select_removable(ansatz, removed, ranking))
            ratios = covariance[index] / covariance[index, index]
            parameters = parameters - ratios * parameters[index]
            covariance = covariance - np.outer(ratios, covariance[index])
        # The quadratic model fails for a large weight, and the other parameters are then better left unchanged.
        variants = (ansatz.with_parameters(parameters), ansatz)
        points = (
            objective.evaluate(variant.remove_weights(removed).merge_rotations()) for variant in variants
        )
        return min(points, key=_get_penalised_value)

    def _select_removable(self, ansatz: Ansatz, removed: list[int], ranking: list[int]) -> int:
        """Return the first weight of `ranking` without which the rules hold or, if none, entanglement remains."""
        fallback = None
        for index in ranking:
            smaller = ansatz.remove_weights([*removed, index])
            if not self._rules.requires_entanglement or self._is_entangled(smaller):
                active_qubits = {wire for gate in smaller.gates if gate.trainable for wire in gate.wires}
                if len(active_qubits) >= self._rules.min_active_qubits:
                    return index
                fallback = index if fallback is None else fallback
        return ranking[0] if fallback is None else fallback

    def _create_rng(self, phase: int, index: int) -> np.random.Generator:
        return np.random.default_rng([self._rules.seed, phase, index])

    def _has_time(self) -> bool:
        return time.time() <= self._objective.deadline
