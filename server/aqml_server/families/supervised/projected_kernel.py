"""A Gaussian kernel on one-qubit expectations (Huang et al. 2021): one circuit per row and basis."""

from collections.abc import Sequence
from dataclasses import dataclass

from aqml.options import Setting
from aqml.pipeline.readouts import Readout
from aqml.pipeline.stages import Stage
from aqml_server.families.alignment import suggest_alignment
from aqml_server.families.base import InitialParams, SearchContext, Space, TrainingData
from aqml_server.families.circuits import suggest_basis_count, suggest_circuit
from aqml_server.families.one_pass import (
    MeasurementFamily,
    MeasurementParams,
)
from aqml_server.families.readouts import suggest_readout
from aqml_server.training.ablation import fit_bypassed
from aqml_server.training.kernel_readouts import (
    KERNEL_READOUTS,
    MAX_LANDMARKS,
    ReadoutParams,
    estimate_kernel_bytes,
    fit_gaussian_kernel,
)


@dataclass(frozen=True)
class ProjectedKernelParams(MeasurementParams):
    bandwidth: float
    readout: ReadoutParams


class ProjectedKernel(MeasurementFamily[ProjectedKernelParams]):
    readouts = KERNEL_READOUTS

    def suggest(self, space: Space, context: SearchContext) -> ProjectedKernelParams:
        return ProjectedKernelParams(
            suggest_circuit(space, context, allows_wide=True),
            suggest_basis_count(space),
            suggest_alignment(space, context),
            space.suggest_float("bandwidth", 0.02, 100.0, default=0.5, log=True),
            suggest_readout(space, context, self.readouts),
        )

    def estimate_memory_bytes(
        self, params: ProjectedKernelParams, context: SearchContext, row_count: int
    ) -> int:
        return estimate_kernel_bytes(row_count, MAX_LANDMARKS)

    def get_initial_params(self, context: SearchContext) -> Sequence[InitialParams]:
        output_qubits = max(2, context.n_outputs)
        wide: dict[str, Setting] = (
            {"embedding": "dense_angle", "bases": 3} if context.n_features > context.widths[-1] else {}
        )
        return [
            {},
            {"reduction": "discriminant", "qubits": output_qubits, "bandwidth": 0.3},
            {"bases": 2, "readout": "gaussian_process", **wide},
            {"bases": 2, "scale": 0.8, "bandwidth": 4.0, "C": 30.0},
            {"reduction": "select", "scale": 0.4, "bandwidth": 0.1, "C": 10.0, **wide},
            {"reduction": "discriminant", "qubits": 1, "scale": 0.8, "bandwidth": 0.1, "C": 30.0},
            {"reduction": "select", "trained": True, "bases": 2, "bandwidth": 1.0},
            {"bases": 2, "scale": 1.0, "bandwidth": 20.0, "C": 10.0, "qubits": 3 * context.n_features},
            {"bases": 3, "depth": 1, "layer_1": "sim4", "bandwidth": 1.5, "C": 10.0},
            {"embedding": "iqp", "bases": 2, "scale": 0.4, "bandwidth": 1.0, "readout": "ridge"},
        ]

    def get_unscaled_params(self, context: SearchContext) -> Sequence[InitialParams]:
        covariant: list[InitialParams] = [{"embedding": "covariant", "bases": 3, "readout": "ridge"}] * (
            context.n_features % 2 == 0
        )
        return [*covariant, {"embedding": "angle", "bases": 2, "bandwidth": 1.0}]

    def fit(
        self, params: ProjectedKernelParams, context: SearchContext, training: TrainingData
    ) -> tuple[Stage, Readout]:
        stage, measured = self.measure_rows(params, context, training)
        gamma = params.bandwidth / float(measured.var(axis=0).sum() + 1e-9)
        return stage, fit_gaussian_kernel(params.readout, context, training, measured, gamma)

    def fit_without_circuit(
        self,
        params: ProjectedKernelParams,
        context: SearchContext,
        training: TrainingData,
        model: tuple[Stage, Readout],
    ) -> tuple[Stage, Readout]:
        return fit_bypassed(context, training, model, params.readout)


FAMILY = ProjectedKernel()
