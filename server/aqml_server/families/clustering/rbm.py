"""AQMLator's clustering: a binary autoencoder feeds a restricted Boltzmann machine.

A row's pattern of active hidden units decides its cluster. There are usually more patterns than
requested clusters, so similar patterns are merged.
"""

import importlib.util
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from aqml.pipeline.cost import ExecutionCounts
from aqml.pipeline.readouts import Readout
from aqml.pipeline.stages import Boltzmann, Stage
from aqml_server.families.base import Family, InitialParams, SearchContext, Space, TrainingData
from aqml_server.families.clustering.binary_encoder import train_binary_encoder
from aqml_server.families.readouts import suggest_cluster_count
from aqml_server.training.boltzmann_machine import BoltzmannMachine
from aqml_server.training.clusters import create_nearest_centre_readout, fit_k_means

_MAX_FEATURES = 256
_MAX_CODE_BITS = 64


@dataclass(frozen=True)
class RbmParams:
    cluster_count: int
    code_bits: int
    hidden_units: int
    encoder_depth: int
    activation_threshold: float
    uses_annealing: bool
    epochs: int


class Rbm(Family[RbmParams]):
    tasks = ("clustering",)
    has_circuit = False
    typical_fit_seconds = 0.08

    def suggest(self, space: Space, context: SearchContext) -> RbmParams:
        cluster_count = suggest_cluster_count(space, context)
        # A narrow table counts as 16 columns, as each of its real numbers needs several bits.
        code_bits = space.suggest_int(
            "code_bits", *_get_layer_size_range(max(16, context.n_features)), default=16
        )
        return RbmParams(
            cluster_count,
            code_bits,
            space.suggest_int("hidden_units", *_get_layer_size_range(code_bits), default=8),
            space.suggest_int("encoder_depth", 1, 3, default=1),
            space.suggest_float("firing_threshold", 0.2, 0.8, default=0.5),
            space.suggest_categorical("trainer", _list_trainers(context)) == "annealing",
            space.suggest_categorical("epochs", [context.options.n_epochs or 20]),
        )

    def get_initial_params(self, context: SearchContext) -> Sequence[InitialParams]:
        return [{}, {"trainer": _list_trainers(context)[-1], "n_clusters": 2}]

    def feature_count(self, params: RbmParams, context: SearchContext) -> int:
        return _MAX_FEATURES

    def fit(self, params: RbmParams, context: SearchContext, training: TrainingData) -> tuple[Stage, Readout]:
        encoder = train_binary_encoder(training, params.code_bits, params.encoder_depth, params.epochs)
        machine = BoltzmannMachine(params.code_bits, params.hidden_units, training.rng)
        # The stage shares the machine's arrays, which training updates in place.
        stage = Boltzmann(encoder, machine.visible_bias, machine.hidden, params.activation_threshold)
        machine.train(stage.compute_code(training.features), params.epochs, params.uses_annealing)
        training.device.work += ExecutionCounts(sampler_calls=machine.sampler_calls)
        centres = fit_k_means(stage(training.features, training.device), params.cluster_count, training.rng)
        return stage, create_nearest_centre_readout(
            centres, np.eye(centres.shape[1]), np.zeros(centres.shape[1])
        )


def _list_trainers(context: SearchContext) -> list[str]:
    """Annealing takes ten times as long, so it is searched only if `families` names rbm."""
    searches_annealing = "rbm" in context.options.families and importlib.util.find_spec("dwave")
    return ["contrastive_divergence", *(["annealing"] if searches_annealing else [])]


def _get_layer_size_range(size: int) -> tuple[int, int]:
    """The paper's range: from the square root of the input size to three quarters of it."""
    high = min(_MAX_CODE_BITS, math.ceil(0.75 * size))
    return min(math.isqrt(size), high), high


FAMILY = Rbm()
