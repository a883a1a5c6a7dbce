"""The kernel |⟨ψ(x′)|ψ(x)⟩|², fixed or trained by alignment: one circuit per row and landmark.

It is also the dot product of the two states' Pauli expectations. So with tomography, a narrow circuit is
measured in every basis and the readout is one observable, which needs no landmarks. Means of rows are poor
landmarks for unscaled angles or states, as the kernel between neighbouring rows can be near 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from aqml.circuit.observables import list_pauli_words
from aqml.pipeline.cost import Cost, ExecutionCounts
from aqml.pipeline.readouts import Readout
from aqml.pipeline.stages import Measurement, Overlap, Stage
from aqml_server.families.alignment import suggest_alignment
from aqml_server.families.base import InitialParams, SearchContext, Space, TrainingData
from aqml_server.families.circuits import suggest_circuit
from aqml_server.families.one_pass import (
    OverlapFamily,
    OverlapParams,
    align_stage,
    build_overlap,
    measure_overlaps,
)
from aqml_server.families.readouts import suggest_readout
from aqml_server.training.ablation import fit_bypassed
from aqml_server.training.kernel_readouts import (
    KERNEL_READOUTS,
    MAX_LANDMARKS,
    ReadoutParams,
    fit_kernel,
    fit_linear,
)

_MAX_TOMOGRAPHY_QUBITS = 5  # 243 circuits per row


@dataclass(frozen=True)
class FidelityKernelParams(OverlapParams):
    readout: ReadoutParams
    uses_tomography: bool


class FidelityKernel(OverlapFamily[FidelityKernelParams]):
    readouts = KERNEL_READOUTS
    typical_fit_seconds = 0.2

    def suggest(self, space: Space, context: SearchContext) -> FidelityKernelParams:
        circuit, alignment = (
            suggest_circuit(space, context, searches_reupload=False),
            suggest_alignment(space, context),
        )
        readout, landmark_count = suggest_readout(space, context, self.readouts), MAX_LANDMARKS
        uses_tomography = (
            context.is_unscaled
            and circuit.get_qubit_count(context) <= _MAX_TOMOGRAPHY_QUBITS
            and readout.name != "gaussian_process"  # its variance is computed from landmarks
            and space.suggest_categorical("tomography", [True, False])
        )
        if not uses_tomography and space.suggest_categorical("nystrom", [False, True]):
            landmark_count = space.suggest_int("landmarks", 4, 256, default=32, log=True)
        return FidelityKernelParams(circuit, alignment, landmark_count, readout, uses_tomography)

    def build_stage(
        self,
        params: FidelityKernelParams,
        context: SearchContext,
        feature_count: int,
        rng: np.random.Generator,
    ) -> Measurement | Overlap:
        overlap = build_overlap(params, context, feature_count)
        return _measure_all_words(overlap) if params.uses_tomography else overlap

    def extrapolate_cost(
        self, params: FidelityKernelParams, counts: ExecutionCounts, cost: Cost, row_ratio: float
    ) -> Cost:
        """Unless their count is set, the landmarks grow with the rows."""
        if params.landmark_count == MAX_LANDMARKS and not params.uses_tomography:
            landmark_ratio = min(row_ratio, max(1.0, MAX_LANDMARKS / cost.circuits_per_prediction))
            counts = replace(counts, circuits=round(counts.circuits * landmark_ratio))
            cost = replace(cost, circuits_per_prediction=round(cost.circuits_per_prediction * landmark_ratio))
        return super().extrapolate_cost(params, counts, cost, row_ratio)

    def get_initial_params(self, context: SearchContext) -> Sequence[InitialParams]:
        return [
            {"scale": 0.8},
            {"reduction": "discriminant", "qubits": 4, "nystrom": True, "readout": "ridge"},
        ]

    def get_unscaled_params(self, context: SearchContext) -> Sequence[InitialParams]:
        """Without tomography, the ZZ map needs landmarks that are rows."""
        params: list[InitialParams] = []
        if context.options.preprocessing == "none":
            params.append({"embedding": "amplitude"})
        if context.n_features <= _MAX_TOMOGRAPHY_QUBITS or context.options.store_rows:
            params.append({"embedding": "zz_full", "C": 10.0})
        if context.n_features % 2 == 0:
            params.append({"embedding": "covariant", "nystrom": True, "landmarks": 64})
        return params

    def fit(
        self, params: FidelityKernelParams, context: SearchContext, training: TrainingData
    ) -> tuple[Stage, Readout]:
        if params.uses_tomography:
            overlap = build_overlap(params, context, training.features.shape[1])
            measurement = _measure_all_words(align_stage(overlap, params.alignment, context, training))
            gain = 2 ** (
                -measurement.n_qubits / 2
            )  # which makes the dot product the fidelity, less a constant
            readout = fit_linear(
                params.readout, context, training, gain * measurement(training.features, training.device)
            )
            return measurement, replace(readout, coefficients=gain * readout.coefficients)
        stage, kernel = measure_overlaps(params, context, training)
        readout, indices = fit_kernel(params.readout, context, training, kernel)
        return replace(stage, stored=stage.stored[indices]), readout

    def fit_without_circuit(
        self,
        params: FidelityKernelParams,
        context: SearchContext,
        training: TrainingData,
        model: tuple[Stage, Readout],
    ) -> tuple[Stage, Readout]:
        return fit_bypassed(context, training, model, params.readout)


def _measure_all_words(overlap: Overlap) -> Measurement:
    return Measurement(overlap.circuit, overlap.weights, list_pauli_words(overlap.n_qubits))


FAMILY = FidelityKernel()
