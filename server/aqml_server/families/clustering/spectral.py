"""Clustering in the leading eigenvectors of a fidelity kernel. New rows are placed by their overlaps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from aqml._utils.arrays import Floats
from aqml.pipeline.readouts import Readout
from aqml.pipeline.stages import Stage
from aqml_server.families.base import InitialParams, SearchContext, Space, TrainingData
from aqml_server.families.circuits import suggest_circuit
from aqml_server.families.one_pass import (
    OverlapFamily,
    OverlapParams,
    measure_overlaps,
)
from aqml_server.families.readouts import suggest_cluster_count
from aqml_server.training.clusters import create_nearest_centre_readout, fit_k_means


@dataclass(frozen=True)
class SpectralParams(OverlapParams):
    cluster_count: int
    components_per_cluster: int | None  # None selects normalised spectral clustering


class Spectral(OverlapFamily[SpectralParams]):
    tasks = ("clustering",)

    def suggest(self, space: Space, context: SearchContext) -> SpectralParams:
        circuit = suggest_circuit(space, context, searches_reupload=False)
        cluster_count = suggest_cluster_count(space, context)
        landmark_count = space.suggest_int("landmarks", 8, 256, default=96, log=True)
        is_normalised = space.suggest_categorical("normalised", [False, True])
        components = None if is_normalised else space.suggest_int("components_per_cluster", 1, 4, default=3)
        return SpectralParams(circuit, None, landmark_count, cluster_count, components)

    def get_initial_params(self, context: SearchContext) -> Sequence[InitialParams]:
        return [
            {"scale": 0.5},
            {"scale": 0.8, "normalised": True, "n_clusters": 2},
            {"embedding": "dense_angle", "scale": 0.4, "n_clusters": 4},
            {"embedding": "amplitude", "scale": 0.15, "n_clusters": 5},
            {"scale": 0.25, "n_clusters": 2},
            {"scale": 1.2, "normalised": True, "n_clusters": 7},
        ]

    def fit(
        self, params: SpectralParams, context: SearchContext, training: TrainingData
    ) -> tuple[Stage, Readout]:
        stage, overlaps = measure_overlaps(params, context, training)
        kernel, to_features = overlaps.values, overlaps.compute_whitening()[0]
        features, n_clusters = kernel @ to_features, params.cluster_count
        if params.components_per_cluster is None:
            # Ng, Jordan and Weiss (2001). Their rows have unit length, so only a row's direction matters.
            degrees = (features @ features.sum(axis=0)).clip(1e-9)
            eigenvalues, directions = _compute_leading_components(
                features / np.sqrt(degrees)[:, None], n_clusters
            )
            to_points = to_features @ (directions / np.sqrt(eigenvalues))
            centres = _normalise_rows(
                fit_k_means(_normalise_rows(kernel @ to_points), n_clusters, training.rng)
            )
            return stage, create_nearest_centre_readout(centres, to_points, np.zeros(len(eigenvalues)))
        mean = features.mean(axis=0)
        _, directions = _compute_leading_components(
            features - mean, n_clusters * params.components_per_cluster
        )
        centres = fit_k_means((features - mean) @ directions, n_clusters, training.rng)
        return stage, create_nearest_centre_readout(centres, to_features @ directions, mean @ directions)


def _compute_leading_components(features: Floats, count: int) -> tuple[Floats, Floats]:
    eigenvalues, directions = np.linalg.eigh(features.T @ features)
    return eigenvalues[-count:].clip(1e-12), directions[:, -count:]


def _normalise_rows(rows: Floats) -> Floats:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)


FAMILY = Spectral()
