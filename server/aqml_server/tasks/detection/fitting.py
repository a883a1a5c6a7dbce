"""Fits a candidate's preprocessing, autoencoder and scorer to some of a search's rows."""

import copy
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from aqml._utils.arrays import Floats, Integers
from aqml.formats.curves import LossCurve
from aqml.pipeline.detection.predictor import AnomalyScoringModel
from aqml_server.families.base import TrainingData
from aqml_server.families.detection.base import DetectorFamily
from aqml_server.simulators.metering import MeteredDevice
from aqml_server.tasks.base import TrialParams
from aqml_server.tasks.detection.preprocessing import (
    fit_trimmed_scaling,
    fit_unit_range_scaling,
    get_outlier_fraction,
)
from aqml_server.tasks.detection.problem import DetectionProblem
from aqml_server.tasks.detection.signal import Signal
from aqml_server.training.anomaly_scorer import fit_scorer
from aqml_server.training.distance_ensemble import EnsembleParams
from aqml_server.training.outliers import select_inliers


@dataclass(frozen=True)
class SignalParams:
    window: int
    scaling: str | None  # None scales every row to [−1, 1]


type DetectorTrialParams = TrialParams[SignalParams]


@dataclass(frozen=True)
class DetectorFitter:
    problem: DetectionProblem
    params: DetectorTrialParams
    signal: Signal

    @property
    def values(self) -> Floats:
        return self.signal.get_smoothed(self.params.preprocessing.window)

    @property
    def _keeps_tail(self) -> bool:
        """An ensemble scores distances alone, so it needs landmarks in the tail of the normal rows."""
        return isinstance(self.params.model.scorer, EnsembleParams)

    def with_final_row_count(self, row_count: int) -> DetectorFitter:
        """Return a fitter whose fits to fewer rows weight their scores as the final fit does."""
        model = self.params.model
        if not isinstance(model.scorer, EnsembleParams):
            return self
        model = copy.replace(model, scorer=copy.replace(model.scorer, row_count=row_count))
        return copy.replace(self, params=copy.replace(self.params, model=model))

    def fit(
        self, rows: Integers, device: MeteredDevice, deadline: float, is_final: bool = False
    ) -> tuple[AnomalyScoringModel, tuple[LossCurve, ...]]:
        problem, params, signal = self.problem, self.params, self.signal
        values, method = self.values[signal.select_fit_rows(rows)], params.preprocessing.scaling
        if method is None:
            preprocessor = fit_unit_range_scaling(problem.schema, values)
        else:
            preprocessor, retained = fit_trimmed_scaling(problem, signal, values, method, self._keeps_tail)
            values = values[retained]
        features = preprocessor(values)
        training = TrainingData.from_features(features, device, deadline)
        fit = params.fit_ablation or params.family.fit
        autoencoder, scorer = fit(params.model, problem.context, training)
        # So that a training row, scored exactly, finds itself and is not its own neighbour.
        if is_final and scorer.landmarks_are_rows:
            latents = autoencoder.compute_latents(features, device.simulator)
            scorer = fit_scorer(params.model.scorer, autoencoder, features, latents, problem.options)
        return AnomalyScoringModel(preprocessor, autoencoder, scorer), training.summarise_losses()

    def fit_to_latents(
        self, model: AnomalyScoringModel, rows: Integers, latents: Floats
    ) -> AnomalyScoringModel:
        """Return `model` with its decoder and scorer fitted again, to the `latents` that were measured for `rows`."""
        family, is_fitted = self.params.family, np.isin(rows, self.signal.select_fit_rows(rows))
        assert isinstance(family, DetectorFamily)
        features, latents = model.preprocessor(self.values[rows[is_fitted]]), latents[is_fitted]
        if self.params.preprocessing.scaling:
            retained = select_inliers(features, get_outlier_fraction(self.problem), self._keeps_tail)
            features, latents = features[retained], latents[retained]
        autoencoder = family.fit_decoder(model.autoencoder, features, latents)
        scorer = fit_scorer(self.params.model.scorer, autoencoder, features, latents, self.problem.options)
        return replace(model, autoencoder=autoencoder, scorer=scorer)
