"""What detector families have in common."""

import dataclasses
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from aqml._utils.arrays import Floats
from aqml.options import Recipe, Settings
from aqml.pipeline.detection.predictor import AnomalyScorer, Autoencoder
from aqml.pipeline.stages import Bypass, Measurement
from aqml_server.families.base import Family, InitialParams, SearchContext, Space, TrainingData
from aqml_server.families.circuits import (
    CircuitParams,
    find_stage_violation,
    list_fallback_circuits,
    suggest_basis_count,
    suggest_circuit,
)
from aqml_server.training.anomaly_scorer import ScorerParams, fit_scorer
from aqml_server.training.distance_ensemble import EnsembleParams

# The weights of reconstruction error, neighbour distance and forest score.
SCORER_WEIGHTS = {"reconstruction": (1.0, 0.0, 0.0), "neighbours": (0.0, 1.0, 0.0), "forest": (0.0, 0.0, 1.0)}
_MAX_LATENT_WIDTH = 32


@dataclass(frozen=True)
class DetectorParams:
    scorer: ScorerParams | EnsembleParams


class DetectorFamily[Params: DetectorParams](Family[Params, tuple[Autoencoder, AnomalyScorer]]):
    tasks = ("anomaly",)
    recipes: tuple[Recipe | None, ...] = (None, "no_circuit")  # the values of `recipe` that select the family
    # Whether it is trained on every row, scaled to [−1, 1]. Otherwise the scaling is searched and outliers are trimmed.
    uses_unit_range = False

    def feature_count(self, params: Params, context: SearchContext) -> int:
        return context.n_features

    def fit(
        self, params: Params, context: SearchContext, training: TrainingData
    ) -> tuple[Autoencoder, AnomalyScorer]:
        autoencoder, latents = self.fit_autoencoder(params, context, training)
        return autoencoder, fit_scorer(
            params.scorer, autoencoder, training.features, latents, context.options
        )

    @abstractmethod
    def fit_autoencoder(
        self, params: Params, context: SearchContext, training: TrainingData
    ) -> tuple[Autoencoder, Floats]:
        """Return the autoencoder, and the measured latent codes of the training rows."""

    def fit_decoder(self, autoencoder: Autoencoder, features: Floats, latents: Floats) -> Autoencoder:
        """Return `autoencoder` for the `latents` that a device measured. A decoder trained by gradient stays."""
        return autoencoder

    def remove_circuit(self, params: Params, context: SearchContext) -> Params | None:
        """Return the parameters of the ablation "no_circuit", or None if the family has none."""
        return None


@dataclass(frozen=True)
class BottleneckParams:
    """What stands between the encoder and the decoder: a circuit or, for recipe="no_circuit", nothing."""

    scale: float
    circuit: CircuitParams | None = None
    basis_count: int = 1
    bypass_width: int = 0

    def build_stage(self, context: SearchContext, feature_count: int) -> tuple[Measurement | Bypass, int]:
        """Return the stage, and how many values it takes."""
        if self.circuit is None:
            return Bypass(), min(feature_count, self.bypass_width)
        width = min(feature_count, self.circuit.get_capacity(context), _MAX_LATENT_WIDTH)
        embedding = self.circuit.build_embedding(context, width)
        circuit, weights = self.circuit.build_circuit(embedding, np.random.default_rng(context.options.seed))
        observables = self.circuit.list_observables(circuit.n_qubits, self.basis_count)
        return Measurement(circuit, weights, observables).remove_inert_gates(), width


@dataclass(frozen=True)
class BottleneckDetectorParams(DetectorParams):
    bottleneck: BottleneckParams


class BottleneckFamily[Params: BottleneckDetectorParams](DetectorFamily[Params]):
    """A family whose circuit is made from the search's embeddings and layers."""

    def find_violation(self, params: Params, context: SearchContext) -> str | None:
        def build_stage() -> Measurement:
            stage, _ = params.bottleneck.build_stage(context, context.n_features)
            assert isinstance(stage, Measurement)  # a search with constraints has a circuit
            return stage

        return find_stage_violation(build_stage, context)

    def list_fallback_params(self, settings: Settings, context: SearchContext) -> Iterable[InitialParams]:
        return list_fallback_circuits(settings, context)

    def remove_circuit(self, params: Params, context: SearchContext) -> Params:
        _, width = params.bottleneck.build_stage(context, context.n_features)
        return dataclasses.replace(
            params, bottleneck=BottleneckParams(params.bottleneck.scale, bypass_width=width)
        )


def suggest_bottleneck(space: Space, context: SearchContext, max_qubits: int) -> BottleneckParams:
    if context.options.recipe == "no_circuit":
        width = space.suggest_int("latent_width", 1, min(20, context.n_features), default=10)
        return BottleneckParams(
            space.suggest_float("scale", 0.05, 3.0, default=0.4, log=True), bypass_width=width
        )
    circuit = suggest_circuit(
        space, context, max_qubits=min(context.n_features, max_qubits), default_scale=0.4
    )
    return BottleneckParams(circuit.scale, circuit, suggest_basis_count(space))


def suggest_ensemble_scorer(space: Space) -> EnsembleParams:
    return EnsembleParams(space.suggest_float("metric_weight", 0.03, 30.0, default=1.0, log=True))


def suggest_scorer(
    space: Space, context: SearchContext, has_linear_decoder: bool = False
) -> ScorerParams | EnsembleParams:
    names = ["neighbours_blend", "forest_blend", *SCORER_WEIGHTS]
    allows_ensemble = has_linear_decoder and not context.options.time_ordered
    name = space.suggest_categorical("scorer", ["ensemble", *names] if allows_ensemble else names)
    if name == "ensemble":
        return suggest_ensemble_scorer(space)
    error_weight, neighbour_weight, forest_weight = SCORER_WEIGHTS[name.removesuffix("_blend")]
    if name not in SCORER_WEIGHTS:
        fraction = space.suggest_float("latent_share", 0.2, 0.9, default=0.6)
        error_weight, neighbour_weight, forest_weight = (
            1 - fraction,
            fraction * neighbour_weight,
            fraction * forest_weight,
        )
    norms = [2] if context.options.time_ordered else [1, 2]
    error_norm = space.suggest_categorical("error_norm", norms) if error_weight else 2
    neighbour_count = space.suggest_int("neighbours", 2, 20, default=5, log=True) if neighbour_weight else 1
    return ScorerParams(
        (error_weight, neighbour_weight, forest_weight), neighbour_count, 1 if error_norm == 1 else 2
    )
