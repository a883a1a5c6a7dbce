"""One qubit per column, with an average of Gaussian processes on the measured values: one circuit per row and basis.

Each observable depends on a few qubits, so the circuit can be as wide as the device.
"""

import copy
import functools
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from aqml._utils.arrays import Floats
from aqml.circuit.library.assembly import chain_blocks
from aqml.circuit.library.layers import create_coupling_layer
from aqml.options import Options
from aqml.pipeline.kernel_ensemble import AngleDecoder
from aqml.pipeline.readouts import Readout
from aqml.pipeline.stages import Measurement, Stage
from aqml_server.families.base import Family, InitialParams, SearchContext, Space, TrainingData
from aqml_server.families.optimisers import Adam, OptimiserParams, minimise_loss, suggest_optimiser
from aqml_server.families.product_circuit import MAX_REPEATS, build_product_stage
from aqml_server.training.data import build_target_matrix, encode_one_hot
from aqml_server.training.kernel_ensemble import fit_kernel_ensemble
from aqml_server.training.kernel_readouts import MAX_LANDMARKS, estimate_kernel_bytes
from aqml_server.training.metric_learning import MarginalLikelihoodLoss

# Up to this angle the sine can be inverted, and shot noise has the same size at every angle.
_MAX_ANGLE = 1.4
_MAX_USER_MAP_DEGREE = 2
_MAX_MEASURED_VALUES = 8_000_000
_METRIC_STEPS, _METRIC_BATCH_ROWS, _METRIC_RATE, _METRIC_MOMENTUM = 24, 288, 0.3, 0.7


@dataclass(frozen=True)
class WideKernelParams:
    entangling_angle: float | None  # of a controlled RY on each coupling edge
    optimiser: OptimiserParams | None  # of the metric; None is a fixed schedule


class WideKernel(Family[WideKernelParams]):
    readouts = ("gaussian_process",)
    is_columnwise = True
    decodes_features = True
    supports_wide_circuits = True
    max_refit_rows = 200_000
    typical_fit_seconds = 0.4

    def is_preferred(self, params: WideKernelParams) -> bool:
        return params.entangling_angle is None

    def find_conflict(self, options: Options) -> str | None:
        if options.layers or (options.embeddings and "angle" not in options.embeddings):
            return "has the embedding 'angle' and its own entangling layer, so it takes no others"
        if options.preprocessing == "none":
            return f"decodes angles within ±{_MAX_ANGLE}, so it needs a scaling, and not preprocessing='none'"
        if options.require_entanglement and options.max_weights == 0:
            return "has a weight in each two-qubit gate, so require_entanglement conflicts with max_weights=0"
        return None

    def suggest(self, space: Space, context: SearchContext) -> WideKernelParams:
        space.suggest_categorical("embedding", ["angle"])
        is_entangled = space.suggest_int(
            "depth",
            int(context.constraints.require_entanglement),
            int(_get_max_edge_count(context) > 0),
            default=0,
        )
        return WideKernelParams(
            space.suggest_float("entangling_angle", 0.1, 1.5, default=0.6, log=True)
            if is_entangled
            else None,
            suggest_optimiser(space, context, default_epochs=8) if context.tuning else None,
        )

    def get_initial_params(self, context: SearchContext) -> Sequence[InitialParams]:
        return [{}, {"depth": 1}]

    def estimate_memory_bytes(self, params: WideKernelParams, context: SearchContext, row_count: int) -> int:
        return super().estimate_memory_bytes(params, context, row_count) + estimate_kernel_bytes(
            min(row_count, 4000), MAX_LANDMARKS
        )

    def feature_count(self, params: WideKernelParams, context: SearchContext) -> int:
        return context.max_qubits

    def get_feature_scale(self, params: WideKernelParams) -> float:
        return _MAX_ANGLE

    def fit(
        self, params: WideKernelParams, context: SearchContext, training: TrainingData
    ) -> tuple[Stage, Readout]:
        row_count, feature_count = training.features.shape
        max_qubits = min(context.max_qubits, _MAX_MEASURED_VALUES // row_count)
        qubit_count = feature_count * int(np.clip(max_qubits // feature_count, 1, MAX_REPEATS))
        qubit_count = max(qubit_count, context.shallow_widths[0])
        stage = build_product_stage(qubit_count, feature_count)
        if params.entangling_angle is not None and (
            edges := _select_edges(context, qubit_count, feature_count)
        ):
            stage = _entangle_related_features(stage, training.features, edges, params.entangling_angle)
        readout = fit_kernel_ensemble(
            stage(training.features, training.device),
            AngleDecoder(feature_count),
            build_target_matrix(training, context),
            None
            if context.is_regression
            else encode_one_hot(training, context) * training.row_weights[:, None],
            functools.partial(_learn_metric, params, training),
            context.options.store_rows,
            training.deadline,
            training.sample_weight,
        )
        return stage, readout


def _get_max_edge_count(context: SearchContext) -> float:
    """Each edge has one gate and one weight."""
    return min(context.constraints.max_weights, context.constraints.max_two_qubit_gates)


def _select_edges(context: SearchContext, qubit_count: int, feature_count: int) -> list[tuple[int, int]]:
    """Return the coupling edges within each repeat of the features, as far as the constraints allow."""
    all_edges = context.list_edges(qubit_count, default="line")
    candidates = [(a, b) for a, b in all_edges if a // feature_count == b // feature_count]
    if not candidates and context.constraints.require_entanglement:
        candidates = list(all_edges)
    # A device's map is sparse, but the light cones on a user's could span it.
    max_degree = _MAX_USER_MAP_DEGREE if context.options.coupling_map else qubit_count
    max_count, degrees = _get_max_edge_count(context), np.zeros(qubit_count)
    edges: list[tuple[int, int]] = []
    for edge in candidates:
        if len(edges) < max_count and degrees[list(edge)].max() < max_degree:
            edges.append(edge)
            degrees[list(edge)] += 1
    return edges


def _entangle_related_features(
    stage: Measurement, features: Floats, edges: Iterable[tuple[int, int]], angle: float
) -> Measurement:
    """Order the features so that correlated ones are on neighbouring qubits, and entangle `edges`."""
    feature_count = features.shape[1]
    centred = features - features.mean(axis=0)
    centred /= np.linalg.norm(centred, axis=0).clip(1e-12)
    correlations, order = np.abs(centred.T @ centred), [0]
    for _ in range(feature_count - 1):
        correlations[:, order[-1]] = -1
        order.append(int(correlations[order[-1]].argmax()))
    embedding = stage.circuit.__replace__(inputs=tuple(stage.circuit.inputs[index] for index in order))
    layer = create_coupling_layer(stage.n_qubits, edges, "cry")
    return Measurement(chain_blocks(embedding, layer), np.full(layer.n_weights, angle), stage.observables)


def _learn_metric(
    params: WideKernelParams, training: TrainingData, loss: MarginalLikelihoodLoss, row_count: int
) -> Floats:
    parameters, phase = np.zeros(loss.parameter_count), f"kernel {len(training.loss_curves) + 1}"
    if params.optimiser:
        sample = copy.replace(training, features=training.features[:row_count])
        return minimise_loss(loss, parameters, params.optimiser, sample, phase)
    losses = training.start_loss_curve(phase)
    optimiser = Adam(training.rng, _METRIC_RATE, _METRIC_MOMENTUM)
    for step in range(_METRIC_STEPS):
        if time.time() > training.deadline:
            break
        optimiser.rate = _METRIC_RATE * min(1.0, 2 * (1 - step / _METRIC_STEPS))
        value, parameters = optimiser.step(
            loss, parameters, training.rng.permutation(row_count)[:_METRIC_BATCH_ROWS]
        )
        losses.append(value)
    return parameters


FAMILY = WideKernel()
