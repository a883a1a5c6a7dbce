"""What the families with a classical readout on a fixed or aligned circuit have in common."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from aqml._utils.arrays import Floats
from aqml.circuit import Circuit
from aqml.circuit.library.assembly import add_input_gains
from aqml.pipeline.stages import Measurement, Overlap
from aqml_server.families.alignment import align_kernel
from aqml_server.families.base import SearchContext, TrainingData
from aqml_server.families.circuits import CircuitFamily, CircuitParams
from aqml_server.families.optimisers import OptimiserParams
from aqml_server.training.aggregates import create_landmarks
from aqml_server.training.kernel_readouts import LandmarkKernel, estimate_kernel_bytes


@dataclass(frozen=True)
class MeasurementParams:
    circuit: CircuitParams
    basis_count: int
    alignment: OptimiserParams | None


@dataclass(frozen=True)
class OverlapParams:
    circuit: CircuitParams
    alignment: OptimiserParams | None
    landmark_count: int


class MeasurementFamily[Params: MeasurementParams](CircuitFamily[Params]):
    measures_pairs = False

    def build_stage(
        self, params: Params, context: SearchContext, feature_count: int, rng: np.random.Generator
    ) -> Measurement:
        circuit, weights = _build_initial_circuit(params, context, feature_count)
        observables = params.circuit.list_observables(
            circuit.n_qubits, params.basis_count, self.measures_pairs
        )
        return Measurement(circuit, weights, observables).remove_inert_gates()

    def measure_rows(
        self, params: Params, context: SearchContext, training: TrainingData
    ) -> tuple[Measurement, Floats]:
        """Return the measurement, and its values on the training rows."""
        stage = self.build_stage(params, context, training.features.shape[1], training.rng)
        stage = align_stage(stage, params.alignment, context, training)
        return stage, stage(training.features, training.device)


class OverlapFamily[Params: OverlapParams](CircuitFamily[Params]):
    def build_stage(
        self, params: Params, context: SearchContext, feature_count: int, rng: np.random.Generator
    ) -> Measurement | Overlap:
        return build_overlap(params, context, feature_count)

    def estimate_memory_bytes(self, params: Params, context: SearchContext, row_count: int) -> int:
        state_bytes = (16 << params.circuit.get_qubit_count(context)) * min(row_count, params.landmark_count)
        return state_bytes + estimate_kernel_bytes(row_count, params.landmark_count)


def _build_initial_circuit(
    params: MeasurementParams | OverlapParams, context: SearchContext, feature_count: int
) -> tuple[Circuit, Floats]:
    # Seeded by the search alone: a fixed random circuit is part of the candidate that was validated.
    rng = np.random.default_rng(context.options.seed)
    embedding = params.circuit.build_embedding(context, feature_count)
    add_weights = add_input_gains if params.alignment else None
    return params.circuit.build_circuit(embedding, rng, add_weights, isinstance(params, OverlapParams))


def align_stage[S: (Measurement, Overlap)](
    stage: S, alignment: OptimiserParams | None, context: SearchContext, training: TrainingData
) -> S:
    if not (alignment and stage.n_weights):
        return stage
    observables = stage.observables if isinstance(stage, Measurement) else None
    return replace(
        stage, weights=align_kernel(stage.circuit, stage.weights, observables, alignment, context, training)
    )


def build_overlap(params: OverlapParams, context: SearchContext, feature_count: int) -> Overlap:
    """Return the untrained overlap, which has no landmarks yet."""
    circuit, weights = _build_initial_circuit(params, context, feature_count)
    return Overlap(circuit, weights, np.zeros((0, circuit.n_inputs))).remove_inert_gates()


def measure_overlaps(
    params: OverlapParams, context: SearchContext, training: TrainingData
) -> tuple[Overlap, LandmarkKernel]:
    """Return the overlap with the landmarks, and its kernel on the training rows."""
    stage = build_overlap(params, context, training.features.shape[1])
    circuit, weights = stage.circuit, align_stage(stage, params.alignment, context, training).weights
    landmark_count = params.landmark_count
    device, inputs = training.device, circuit.encode(training.features)
    if context.options.store_rows:
        landmarks = inputs[:landmark_count].copy()
        gram = device.gram(circuit, landmarks, weights)
        values = np.vstack([gram, device.overlaps(circuit, inputs[landmark_count:], landmarks, weights)])
    else:
        landmarks = circuit.encode(create_landmarks(training.features, landmark_count))
        gram = device.gram(circuit, landmarks, weights)
        values = device.overlaps(circuit, inputs, landmarks, weights)
    return Overlap(circuit, weights, landmarks), LandmarkKernel(values, gram, is_noisy=True)
