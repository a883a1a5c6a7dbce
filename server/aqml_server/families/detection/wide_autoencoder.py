"""One qubit per column, and a distance ensemble on the measured values: one circuit per row, and no gradient."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from aqml._utils.arrays import Floats
from aqml.options import Options
from aqml.pipeline.detection.predictor import Autoencoder, apply_tanh_layers
from aqml.pipeline.stages import Bypass, Dense
from aqml_server.families.base import InitialParams, SearchContext, Space, TrainingData
from aqml_server.families.detection.base import DetectorFamily, DetectorParams, suggest_ensemble_scorer
from aqml_server.families.product_circuit import MAX_REPEATS, build_product_stage
from aqml_server.training.linear import compute_principal_axes

# More components than this would begin to span the individual training rows.
_ROWS_PER_COMPONENT = 3
_MIN_COMPONENT_STD = 0.03  # relative to the first
# On a device a column has one qubit, so larger angles keep it above the shot noise.
_SCALE, _DEVICE_SCALE = 0.2, 0.4


@dataclass(frozen=True)
class WideAutoencoderParams(DetectorParams):
    scale: float  # of each rotation angle, per standard deviation


class WideAutoencoder(DetectorFamily[WideAutoencoderParams]):
    supports_wide_circuits = True
    decodes_features = True

    def find_conflict(self, options: Options) -> str | None:
        if options.time_ordered:
            return "scores independent rows, so it takes no time_column"
        if options.layers or (options.embeddings and "angle" not in options.embeddings):
            return "has the embedding 'angle' and no layer, so it takes no others"
        if options.require_entanglement:
            return "has no two-qubit gate, so it conflicts with require_entanglement"
        return None

    def suggest(self, space: Space, context: SearchContext) -> WideAutoencoderParams:
        if context.options.recipe != "no_circuit":
            space.suggest_categorical("embedding", ["angle"])
        scale = space.suggest_float(
            "scale", 0.05, 3.0, default=_DEVICE_SCALE if context.profile else _SCALE, log=True
        )
        space.suggest_categorical("scorer", ["ensemble"])
        return WideAutoencoderParams(suggest_ensemble_scorer(space), scale)

    def get_initial_params(self, context: SearchContext) -> Sequence[InitialParams]:
        return [{}, {"metric_weight": 10.0}, {"metric_weight": 0.1, "scaling": "standard"}]

    def fit_autoencoder(
        self, params: WideAutoencoderParams, context: SearchContext, training: TrainingData
    ) -> tuple[Autoencoder, Floats]:
        features = training.features
        mean = features.mean(axis=0)
        stds, axes = _select_axes(features - mean, context.max_qubits, training.rng)
        weights = axes * params.scale / stds
        encoder = (Dense(weights, -mean @ weights),)
        # On a device, spare qubits hold other rows, which lowers the cost as much as a repeat lowers the noise.
        repeat_count = 1 if context.profile else min(MAX_REPEATS, context.max_qubits // len(stds))
        qubit_count = max(repeat_count * len(stds), context.shallow_widths[0])
        is_bypassed = context.options.recipe == "no_circuit"
        stage = Bypass() if is_bypassed else build_product_stage(qubit_count, len(stds))
        latents = stage(apply_tanh_layers(encoder, features), training.device)
        return self.fit_decoder(Autoencoder(encoder, stage, ()), features, latents), latents

    def fit_decoder(self, autoencoder: Autoencoder, features: Floats, latents: Floats) -> Autoencoder:
        """Regress each component on the mean of its own qubits. With few rows, a full regression would overfit."""
        [encoder] = autoencoder.encoder
        axes = encoder.weights / np.linalg.norm(encoder.weights, axis=0)
        width = axes.shape[1]
        averaging = np.eye(width)[np.arange(latents.shape[1]) % width]
        averaging /= averaging.sum(axis=0)
        centre = latents.mean(axis=0)
        measured = (latents - centre) @ averaging
        slopes = (measured * (features @ axes)).sum(axis=0) / np.square(measured).sum(axis=0).clip(1e-12)
        weights = averaging * slopes @ axes.T
        return replace(autoencoder, decoder=(Dense(weights, features.mean(axis=0) - centre @ weights),))


def _select_axes(centred: Floats, max_count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return the standard deviations and the axes of the varying columns or, if those are too many, of components."""
    stds = centred.std(axis=0)
    columns = np.flatnonzero(stds) if stds.any() else np.arange(1)
    if len(columns) <= max_count:
        axes = np.zeros((len(stds), len(columns)))
        axes[columns, np.arange(len(columns))] = 1
        return stds[columns].clip(1e-9), axes
    stds, axes = compute_principal_axes(centred, min(max_count, len(centred) // _ROWS_PER_COMPONENT), rng)
    return np.maximum(stds, _MIN_COMPONENT_STD * stds[0]), axes


FAMILY = WideAutoencoder()
