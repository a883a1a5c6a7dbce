"""The hybrid autoencoder of Sakhnenko et al. (arXiv:2112.08869), and its two classical controls."""

import copy
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from aqml._utils.arrays import Floats
from aqml.circuit import Circuit, create_pauli_word
from aqml.circuit.library.catalogue import N_QUBITS, PAPER_CIRCUIT, get_catalogue_entry
from aqml.circuit.library.embeddings import ALL_EMBEDDINGS
from aqml.circuit.library.layers import ALL_LAYERS
from aqml.errors import OptionError
from aqml.options import Recipe, Settings
from aqml.pipeline.detection.predictor import Autoencoder
from aqml.pipeline.stages import Bypass, Measurement
from aqml_server.families.base import InitialParams, SearchContext, Space, TrainingData
from aqml_server.families.circuits import find_stage_violation
from aqml_server.families.detection.base import (
    SCORER_WEIGHTS,
    DetectorFamily,
    DetectorParams,
)
from aqml_server.training.anomaly_scorer import ScorerParams

_HIDDEN_UNITS, _BATCH_ROWS, _LEARNING_RATE, _DEFAULT_EPOCHS = 56, 32, 0.001, 80


@dataclass(frozen=True)
class PaperParams(DetectorParams):
    circuit: Circuit | None
    epochs: int


class PaperAutoencoder(DetectorFamily[PaperParams]):
    uses_unit_range = True
    required_packages = ("torch",)

    def __init__(
        self, recipe: Recipe, has_circuit: bool = False, extra_layer_sizes: Sequence[int] = ()
    ) -> None:
        self.recipes, self.has_circuit, self._extra_layer_sizes = (recipe,), has_circuit, extra_layer_sizes

    def suggest(self, space: Space, context: SearchContext) -> PaperParams:
        circuit = _suggest_circuit(space, context) if self.has_circuit else None
        epochs = space.suggest_categorical("epochs", [context.options.n_epochs or _DEFAULT_EPOCHS])
        return PaperParams(
            ScorerParams(SCORER_WEIGHTS[space.suggest_categorical("scorer", ["forest"])]), circuit, epochs
        )

    def get_initial_params(self, context: SearchContext) -> Sequence[InitialParams]:
        options = context.options
        windows: list[InitialParams] = [{}, {"window": 5}, {"window": 20}, {"window": 1}]
        return [
            {**window, "embedding": embedding, "layer_1": layer}
            for window in windows
            for embedding, layer in itertools.product(options.embeddings or [""], options.layers or [""])
        ]

    def find_violation(self, params: PaperParams, context: SearchContext) -> str | None:
        circuit = params.circuit
        assert circuit is not None  # a search with constraints has a circuit
        return find_stage_violation(lambda: _build_stage(circuit, np.random.default_rng(0)), context)

    def list_fallback_params(self, settings: Settings, context: SearchContext) -> Iterable[InitialParams]:
        return self.get_initial_params(context)

    def remove_circuit(self, params: PaperParams, context: SearchContext) -> PaperParams:
        return copy.replace(params, circuit=None)

    def fit_autoencoder(
        self, params: PaperParams, context: SearchContext, training: TrainingData
    ) -> tuple[Autoencoder, Floats]:
        autoencoder = self.train_network(training, params.circuit, params.epochs)
        return autoencoder, autoencoder.compute_latents(training.features, training.device)

    def train_network(
        self,
        training: TrainingData,
        circuit: Circuit | None,
        epochs: int,
        create_circuit_function: Callable[[Measurement], Any] | None = None,
    ) -> Autoencoder:
        from aqml_server.training.autoencoder import train_autoencoder  # torch is slow to import

        return train_autoencoder(
            training,
            [_HIDDEN_UNITS, N_QUBITS, *self._extra_layer_sizes],
            Bypass() if circuit is None else _build_stage(circuit, training.rng),
            [N_QUBITS, _HIDDEN_UNITS],
            epochs * math.ceil(len(training.features) / _BATCH_ROWS),
            _BATCH_ROWS,
            _LEARNING_RATE,
            create_circuit_function,
        )


def _suggest_circuit(space: Space, context: SearchContext) -> Circuit:
    """The user's embeddings and layers replace those of the paper's circuit."""
    options = context.options
    if not (options.embeddings or options.layers):
        return get_catalogue_entry(
            space.suggest_categorical("circuit", [options.circuit or PAPER_CIRCUIT])
        ).build()
    if N_QUBITS not in context.widths:
        raise OptionError(
            f"The paper's circuits have {N_QUBITS} qubits, which the given embeddings, layers or min_qubits exclude."
        )
    default = get_catalogue_entry(PAPER_CIRCUIT)
    entry = default._replace(
        embedding=space.suggest_categorical("embedding", options.embeddings or [default.embedding]),
        layer=space.suggest_categorical("layer_1", options.layers or [default.layer]),
    )
    return entry.build({**ALL_EMBEDDINGS, **context.embeddings}, {**ALL_LAYERS, **context.layers})


def _build_stage(circuit: Circuit, rng: np.random.Generator) -> Measurement:
    words = tuple(create_pauli_word(N_QUBITS, {qubit: "Z"}) for qubit in range(N_QUBITS))
    return Measurement(circuit, rng.uniform(-math.pi, math.pi, circuit.n_weights), words).remove_inert_gates()


FAMILY = PaperAutoencoder("paper", has_circuit=True)
PLAIN_CONTROL = PaperAutoencoder("paper_plain")
CLASSICAL_CONTROL = PaperAutoencoder("paper_classical", extra_layer_sizes=(2**N_QUBITS, N_QUBITS))
