"""Sets up growth for the rows of one fit, and turns its result into a stage and a readout."""

import copy
import functools
import hashlib
import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from aqml._utils.arrays import Floats, Integers
from aqml.circuit import Circuit, Gate, Observables, Term, create_pauli_word
from aqml.circuit.inputs import Expression
from aqml.pipeline.readouts import Readout
from aqml.pipeline.stages import Measurement
from aqml_server.simulators.metering import MeteredDevice
from aqml_server.simulators.noise import DeviceNoiseProfile, compute_attenuation
from aqml_server.training.data import SearchContext, TrainingData
from aqml_server.training.growth.ansatz import Ansatz, split_by_column
from aqml_server.training.growth.grower import Checkpoint, Grower, GrowthRules
from aqml_server.training.growth.objective import Evaluation, Objective
from aqml_server.training.preprocessing import compute_quantile_bins, compute_relevance

_HEAD_DECAY_RATIO = 0.1
# Shot noise adds head² × this / (2 shots) to the expected loss: the loss's typical curvature × the variance of a shot.
_SHOT_VARIANCE = {"regression": 0.7, "classification": 0.1}
# The fraction of the loss that a gate must gain: for each unit of its error rate, and for having two qubits.
_PENALTY_PER_ERROR, _TWO_QUBIT_PENALTY = 3.0, 0.002
_MIN_ROWS_PER_WEIGHT = 4  # further gates would be chosen for the noise in the rows
_CACHED_PATHS = 64

# Takes the objective and the grown circuit, and trains its weights to the end.
type FinalTraining = Callable[[Objective, Evaluation], Ansatz]


@dataclass(frozen=True)
class GrowthParams:
    rules: GrowthRules
    weight_count: int
    pruning_rounds: int
    weight_decay: float  # per row: the inverse variance of a Gaussian prior on each weight
    reads_pairs: bool  # whether the head also reads each ZZ, which costs no further circuits


def fit_grown_circuit(
    params: GrowthParams, context: SearchContext, training: TrainingData, finish_training: FinalTraining
) -> tuple[Measurement, Readout]:
    features, profile = training.features, context.profile
    # One scale for all columns, so that the preprocessing decides their relative sizes.
    centres, scale = features.mean(axis=0), float(features.std(axis=0).max()) or 1.0
    objective = _create_objective(params, context, training, (features - centres) / scale)
    strata = compute_quantile_bins(training.target) if context.is_regression else training.target.astype(int)
    grower = Grower(
        objective,
        params.rules,
        compute_relevance(features, strata),
        functools.partial(_is_entangled, objective.observables, features.shape[1]),
        _get_path(params, context, training),
    )
    max_weights = max(2 * params.rules.qubit_count, len(features) // _MIN_ROWS_PER_WEIGHT)
    grown = grower.grow(min(params.weight_count, max_weights), params.pruning_rounds)
    training.start_loss_curve("growth").extend(grower.losses)
    ansatz = finish_training(objective, grown)
    training.device.work += objective.device.work
    gates = ansatz.gates
    if context.options.preprocessing:
        gates = tuple(part for gate in gates for part in split_by_column(gate))
    circuit = _build_circuit(copy.replace(ansatz, gates=gates), centres, scale)
    coefficients = ansatz.head[:-1]
    if profile:
        coefficients = coefficients / compute_attenuation(profile, circuit, objective.observables)[0][:, None]
    return Measurement(circuit, ansatz.weights, objective.observables), Readout(coefficients, ansatz.head[-1])


def _create_objective(
    params: GrowthParams, context: SearchContext, training: TrainingData, standardised: Floats
) -> Objective:
    qubit_count, row_count, shots = params.rules.qubit_count, len(standardised), training.device.shots
    sizes = (1, 2) if params.reads_pairs else (1,)
    sites = [site for size in sizes for site in itertools.combinations(range(qubit_count), size)]
    shot_decay = 0.0 if shots == "exact" else _SHOT_VARIANCE[context.task] / shots
    return Objective(
        np.vstack([standardised.T, np.ones(row_count)]).copy(),
        training.target,
        training.row_weights / training.row_weights.sum(),
        context.is_regression,
        context.n_outputs,
        tuple(create_pauli_word(qubit_count, dict.fromkeys(site, "Z")) for site in sites),
        params.weight_decay / row_count,
        _HEAD_DECAY_RATIO * params.weight_decay / row_count + shot_decay,
        functools.cache(functools.partial(_compute_gate_penalty, context.profile, qubit_count)),
        MeteredDevice("exact", training.rng),  # its own, as a checkpoint resets the counts
        training.deadline,
    )


def _compute_gate_penalty(
    profile: DeviceNoiseProfile | None, qubit_count: int, name: str, wires: tuple[int, ...]
) -> float:
    circuit = Circuit(qubit_count, (Gate(name, wires, (Term(),)),))
    error = profile.compute_gate_errors(circuit)[0] if profile else 0.0
    return _TWO_QUBIT_PENALTY * (len(wires) == 2) + _PENALTY_PER_ERROR * float(error)


def _is_entangled(observables: Observables, feature_count: int, ansatz: Ansatz) -> bool:
    """Return whether a two-qubit gate can change a measured value."""
    circuit = _build_circuit(ansatz, np.zeros(feature_count), 1.0)
    return Measurement(circuit, ansatz.weights, observables).remove_inert_gates().two_qubit_gates > 0


def _get_path(params: GrowthParams, context: SearchContext, training: TrainingData) -> list[Checkpoint]:
    """Return the checkpoints that this process has for these rows. Candidates that differ only in size share them."""
    if np.isfinite(training.deadline):  # which may truncate a step
        return []
    digest = hashlib.blake2b()
    for array in (training.features, training.target, training.row_weights):
        digest.update(np.ascontiguousarray(array))
    sizeless = copy.replace(params, weight_count=0, pruning_rounds=0)
    return _get_cached_path(
        (digest.digest(), sizeless, context.task, context.n_outputs, training.device.shots, context.profile)
    )


@functools.lru_cache(maxsize=_CACHED_PATHS)
def _get_cached_path(_key: object) -> list[Checkpoint]:
    return []


def _build_circuit(ansatz: Ansatz, centres: Floats, scale: float) -> Circuit:
    """Return the circuit on the features as given, with an input for each column that it reads."""
    columns: Integers = np.unique(ansatz.terms.columns[ansatz.terms.columns >= 0])
    input_indices = {column: index for index, column in enumerate(columns.tolist())}

    def convert_term(factor: float, column: int | None, weight: int | None) -> list[Term]:
        if column is None:
            return [Term(factor, None, weight)]
        offset = -factor * float(centres[column]) / scale
        return [
            Term(factor / scale, input_indices[column], weight),
            *[Term(offset, None, weight)] * (abs(offset) > 1e-9),
        ]

    gates = tuple(
        gate._replace(angle=tuple(new for term in gate.angle for new in convert_term(*term)))
        for gate in ansatz.gates
    )
    inputs = tuple(Expression("product", (column,)) for column in input_indices)
    return Circuit(ansatz.qubit_count, gates, inputs, len(ansatz.weights))
