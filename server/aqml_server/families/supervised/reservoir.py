"""A fixed random circuit with a linear readout on its one- and two-qubit expectations."""

from collections.abc import Sequence
from dataclasses import dataclass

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
    ReadoutParams,
    fit_linear,
)


@dataclass(frozen=True)
class ReservoirParams(MeasurementParams):
    readout: ReadoutParams


class Reservoir(MeasurementFamily[ReservoirParams]):
    readouts = ("ridge", "svm")
    measures_pairs = True

    def suggest(self, space: Space, context: SearchContext) -> ReservoirParams:
        return ReservoirParams(
            suggest_circuit(space, context, min_depth=1),
            suggest_basis_count(space),
            suggest_alignment(space, context) if context.tuning else None,
            suggest_readout(space, context, self.readouts),
        )

    def get_initial_params(self, context: SearchContext) -> Sequence[InitialParams]:
        return [
            {"layer_1": "sim4", "bases": 2},
            {"layer_1": "sim12", "reduction": "discriminant", "qubits": 4},
        ]

    def fit(
        self, params: ReservoirParams, context: SearchContext, training: TrainingData
    ) -> tuple[Stage, Readout]:
        stage, measured = self.measure_rows(params, context, training)
        return stage, fit_linear(params.readout, context, training, measured)

    def fit_without_circuit(
        self,
        params: ReservoirParams,
        context: SearchContext,
        training: TrainingData,
        model: tuple[Stage, Readout],
    ) -> tuple[Stage, Readout]:
        return fit_bypassed(context, training, model, params.readout)


FAMILY = Reservoir()
