"""Principal components in, least squares out: one pass through the circuit, and no gradient."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from aqml._utils.arrays import Floats
from aqml.pipeline.detection.predictor import Autoencoder, apply_tanh_layers
from aqml.pipeline.stages import Dense
from aqml_server.families.base import InitialParams, SearchContext, Space, TrainingData
from aqml_server.families.detection.base import (
    BottleneckDetectorParams,
    BottleneckFamily,
    suggest_bottleneck,
    suggest_scorer,
)
from aqml_server.training.linear import compute_principal_axes, solve_least_squares


class LinearAutoencoder(BottleneckFamily[BottleneckDetectorParams]):
    def suggest(self, space: Space, context: SearchContext) -> BottleneckDetectorParams:
        bottleneck = suggest_bottleneck(space, context, context.widths[-1])
        return BottleneckDetectorParams(suggest_scorer(space, context, has_linear_decoder=True), bottleneck)

    def get_initial_params(self, context: SearchContext) -> Sequence[InitialParams]:
        half_width = min(10, (context.n_features + 1) // 2)
        narrow: InitialParams = {"qubits": half_width, "latent_width": half_width}
        if not context.options.time_ordered:
            return [
                {"scale": 0.25},
                {**narrow, "scorer": "neighbours_blend", "scaling": "range"},
                {"embedding": "dense_angle", "bases": 3, "latent_width": 20, "scale": 0.3},
                {"scorer": "reconstruction", "scaling": "standard", "qubits": 3, "latent_width": 3},
                {"scorer": "forest_blend", "scaling": "range"},
            ]
        return [
            narrow,
            {**narrow, "window": 5},
            {"scaling": "standard", "latent_share": 0.8, "window": 20, "scale": 0.3},
            {"embedding": "dense_angle", "bases": 3, "latent_width": 20, "scale": 0.5},
            {"scorer": "reconstruction", "qubits": 3, "latent_width": 3, "window": 1},
            {"scorer": "neighbours", "scale": 0.25},
            {"scorer": "forest_blend"},
        ]

    def fit_autoencoder(
        self, params: BottleneckDetectorParams, context: SearchContext, training: TrainingData
    ) -> tuple[Autoencoder, Floats]:
        features = training.features
        stage, width = params.bottleneck.build_stage(context, features.shape[1])
        mean = features.mean(axis=0)
        stds, axes = compute_principal_axes(features - mean, width, training.rng)
        # Each component fills its qubit's range, as shot noise would dominate a weak one.
        weights = axes * params.bottleneck.scale / np.maximum(stds, 0.03 * stds[0] + 1e-9)
        encoder = (Dense(weights, -mean @ weights),)
        latents = stage(apply_tanh_layers(encoder, features), training.device)
        return self.fit_decoder(Autoencoder(encoder, stage, ()), features, latents), latents

    def fit_decoder(self, autoencoder: Autoencoder, features: Floats, latents: Floats) -> Autoencoder:
        return replace(autoencoder, decoder=(Dense(*solve_least_squares(latents, features)),))


FAMILY = LinearAutoencoder()
