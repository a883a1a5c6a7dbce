"""A variational circuit trained by gradient, plain or dressed in linear maps (Mari et al. 2020)."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from aqml._utils.arrays import Floats, Integers, compute_softmax
from aqml.circuit import Circuit, Observables, create_pauli_word
from aqml.circuit.library.assembly import add_linear_map
from aqml.pipeline.readouts import Readout, expand_class_scores
from aqml.pipeline.stages import Measurement, Stage
from aqml_server.families.base import DeviceTuning, InitialParams, SearchContext, Space, TrainingData
from aqml_server.families.circuits import CircuitFamily, CircuitParams, suggest_circuit
from aqml_server.families.optimisers import OptimiserParams, minimise_loss, suggest_optimiser
from aqml_server.training.data import encode_one_hot
from aqml_server.training.spsa import tune_by_spsa

# Each further qubit doubles the time of a thousand gradient steps, and a dressed circuit has no need of it.
_DEFAULT_MAX_QUBITS = 8
_DRESSED_FEATURES = 32
# Expectations lie within ±1, so the head needs larger weights than the angles do.
_HEAD_GAIN = 3.0
_SPSA_PERTURBATION = 0.3


@dataclass(frozen=True)
class QnnParams:
    circuit: CircuitParams
    is_dressed: bool
    has_direct_head: bool  # each output is one Z word, with only a gain and a bias of its own
    weight_decay: float
    optimiser: OptimiserParams


class Qnn(CircuitFamily[QnnParams]):
    typical_fit_seconds = 0.3
    has_readout_pass = False  # the readout is trained with the circuit's weights

    def suggest(self, space: Space, context: SearchContext) -> QnnParams:
        circuit = suggest_circuit(space, context, min_depth=1, max_qubits=_DEFAULT_MAX_QUBITS)
        may_mix_columns = not (context.options.preprocessing or context.is_unscaled)
        is_dressed = (
            circuit.embedding.linear
            and may_mix_columns
            and space.suggest_categorical("dressed", [False, True])
        )
        allows_direct_head = not is_dressed and context.n_outputs < 2 ** context.widths[-1]
        return QnnParams(
            circuit,
            is_dressed,
            allows_direct_head and space.suggest_categorical("head", ["linear", "direct"]) == "direct",
            space.suggest_float("weight_decay", 1e-5, 0.1, default=1e-3, log=True),
            suggest_optimiser(space, context, default_epochs=40),
        )

    def get_initial_params(self, context: SearchContext) -> Sequence[InitialParams]:
        return [
            {"dressed": True, "qubits": max(3, context.n_outputs), "layer_1": "sim4", "scale": 0.3},
            {"qubits": 4, "reduction": "discriminant", "depth": 2, "layer_1": "strong", "reupload": True},
        ]

    def feature_count(self, params: QnnParams, context: SearchContext) -> int:
        return _DRESSED_FEATURES if params.is_dressed else params.circuit.get_capacity(context)

    def build_stage(
        self, params: QnnParams, context: SearchContext, feature_count: int, rng: np.random.Generator
    ) -> Measurement:
        direct = params.has_direct_head
        embedded_count = min(feature_count, params.circuit.get_capacity(context))
        min_qubits = context.n_outputs.bit_length() if direct else 1
        embedding = params.circuit.build_embedding(context, embedded_count, min_qubits)
        add_weights = (
            functools.partial(add_linear_map, n_features=feature_count) if params.is_dressed else None
        )
        circuit, weights = params.circuit.build_circuit(embedding, rng, add_weights)
        observables = _list_z_words(circuit.n_qubits, context.n_outputs if direct else circuit.n_qubits)
        return Measurement(circuit, weights, observables).remove_inert_gates()

    def fit(self, params: QnnParams, context: SearchContext, training: TrainingData) -> tuple[Stage, Readout]:
        stage = self.build_stage(params, context, training.features.shape[1], training.rng)
        circuit, observables, direct = stage.circuit, stage.observables, params.has_direct_head
        head_mask = np.eye(context.n_outputs) if direct else np.ones((len(observables), context.n_outputs))
        head = head_mask * (1 / _HEAD_GAIN if direct else training.rng.normal(0, 0.05, head_mask.shape))
        loss = _QnnLoss(circuit, observables, head_mask, params.weight_decay, context, training)
        start = np.concatenate([stage.weights, head.ravel(), np.zeros(context.n_outputs)])
        weights, readout = loss.unpack_parameters(minimise_loss(loss, start, params.optimiser, training))
        return Measurement(circuit, weights, observables), readout

    def fine_tune(self, params: QnnParams, weights: Floats, tuning: DeviceTuning) -> Floats:
        return tune_by_spsa(tuning.compute_losses, weights, _SPSA_PERTURBATION, tuning.step_count, tuning.rng)


def _list_z_words(n_qubits: int, count: int) -> Observables:
    """Products of Z, shortest first. They all share one measurement basis."""
    masks = sorted(range(1, 2**n_qubits), key=int.bit_count)[:count]
    return tuple(
        create_pauli_word(n_qubits, {q: "Z" for q in range(n_qubits) if mask >> q & 1}) for mask in masks
    )


class _QnnLoss:
    """Cross-entropy or squared error, over the circuit's weights, then the head's, then its biases."""

    def __init__(
        self,
        circuit: Circuit,
        observables: Observables,
        head_mask: Floats,
        decay: float,
        context: SearchContext,
        training: TrainingData,
    ) -> None:
        self.circuit, self.observables, self.head_mask, self.decay = circuit, observables, head_mask, decay
        self.device, self.row_weights = training.device, training.row_weights
        self.inputs = circuit.encode(training.features)
        self.regression = context.is_regression
        self.targets = training.target[:, None] if self.regression else encode_one_hot(training, context)

    def unpack_parameters(self, parameters: Floats) -> tuple[Floats, Readout]:
        first, end = self.circuit.n_weights, self.circuit.n_weights + self.head_mask.size
        head = parameters[first:end].reshape(self.head_mask.shape) * self.head_mask * _HEAD_GAIN
        return parameters[:first], Readout(head, parameters[end:])

    def value(self, parameters: Floats, rows: Integers) -> float:
        weights, readout = self.unpack_parameters(parameters)
        measured = self.device.expectations(self.circuit, self.observables, self.inputs[rows], weights)
        return (
            self._compute_loss(readout(measured), rows)[0] + self.decay * float(parameters @ parameters) / 2
        )

    def gradient(self, parameters: Floats, rows: Integers) -> tuple[float, Floats]:
        weights, readout = self.unpack_parameters(parameters)
        measured, pull_back = self.device.differentiate(
            self.circuit, self.observables, self.inputs[rows], weights
        )
        measured = self.device.add_shot_noise(measured)  # so that the head does not rely on small differences
        value, gradients = self._compute_loss(readout(measured), rows)
        by_head = measured.T @ gradients * self.head_mask * _HEAD_GAIN
        parts = [
            pull_back(gradients @ readout.coefficients.T).weights,
            by_head.ravel(),
            gradients.sum(axis=0),
        ]
        return value + self.decay * float(parameters @ parameters) / 2, np.concatenate(
            parts
        ) + self.decay * parameters

    def _compute_loss(self, scores: Floats, rows: Integers) -> tuple[float, Floats]:
        """The mean loss, and its gradient by the scores."""
        targets, row_fractions = self.targets[rows], self.row_weights[rows, None] / len(rows)
        if self.regression:
            errors = scores - targets
            return float((row_fractions * np.square(errors)).sum()) / 2, row_fractions * errors
        probabilities = compute_softmax(expand_class_scores(scores))
        gradients = row_fractions * (probabilities - targets)
        value = -float((row_fractions * targets * np.log(probabilities + 1e-300)).sum())
        return value, gradients[:, 1:] - gradients[:, :1] if scores.shape[1] == 1 else gradients


FAMILY = Qnn()
