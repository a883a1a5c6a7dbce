"""A tanh encoder and decoder around a circuit, trained together by gradient."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from aqml._utils.arrays import Floats
from aqml.options import Options
from aqml.pipeline.detection.predictor import Autoencoder
from aqml.pipeline.stages import Measurement
from aqml_server.families.base import InitialParams, SearchContext, Space, TrainingData
from aqml_server.families.detection.base import (
    BottleneckDetectorParams,
    BottleneckFamily,
    suggest_bottleneck,
    suggest_scorer,
)

# A trained circuit is run a thousand times as often as a fixed one.
_MAX_QUBITS = 6
_BATCH_ROWS = 64


@dataclass(frozen=True)
class TanhAutoencoderParams(BottleneckDetectorParams):
    hidden_units: int
    learning_rate: float
    epochs: int


class TanhAutoencoder(BottleneckFamily[TanhAutoencoderParams]):
    typical_fit_seconds = 0.4
    required_packages = ("torch",)

    def find_conflict(self, options: Options) -> str | None:
        """It needs torch, and is slow, so a default search leaves it out."""
        return None if options.n_epochs else "is trained by gradient, so it needs n_epochs"

    def suggest(self, space: Space, context: SearchContext) -> TanhAutoencoderParams:
        bottleneck = suggest_bottleneck(space, context, _MAX_QUBITS)
        hidden_units = space.suggest_int("hidden_units", 16, 96, default=56, log=True)
        learning_rate = space.suggest_float("learning_rate", 0.002, 0.03, default=0.01, log=True)
        epochs = space.suggest_categorical("epochs", [context.options.n_epochs or 1])
        return TanhAutoencoderParams(
            suggest_scorer(space, context), bottleneck, hidden_units, learning_rate, epochs
        )

    def get_initial_params(self, context: SearchContext) -> Sequence[InitialParams]:
        return [{"qubits": 4, "latent_width": 4, "depth": 1, "layer_1": "sim4"}]

    def fit_autoencoder(
        self, params: TanhAutoencoderParams, context: SearchContext, training: TrainingData
    ) -> tuple[Autoencoder, Floats]:
        from aqml_server.training.autoencoder import train_autoencoder  # torch is slow to import

        features, hidden_units = training.features, params.hidden_units
        stage, width = params.bottleneck.build_stage(context, features.shape[1])
        latent_count = len(stage.observables) if isinstance(stage, Measurement) else width
        autoencoder = train_autoencoder(
            training,
            [hidden_units, width],
            stage,
            [latent_count, hidden_units],
            params.epochs * math.ceil(len(features) / _BATCH_ROWS),
            _BATCH_ROWS,
            params.learning_rate,
        )
        return autoencoder, autoencoder.compute_latents(features, training.device)


FAMILY = TanhAutoencoder()
