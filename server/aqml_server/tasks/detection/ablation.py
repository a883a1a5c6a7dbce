"""Trains a detector's ablations, and compares them with it on the test cases."""

import copy
from typing import Any, cast

import pandas as pd
from msgspec.structs import replace

from aqml._utils.arrays import Floats
from aqml.formats.ablations import NO_CIRCUIT, NO_ENTANGLEMENT, Ablation, AblationName, Ablations
from aqml.metrics.detection import compute_roc_auc
from aqml.pipeline.calibration import Calibration
from aqml.pipeline.detection.predictor import AnomalyScorer, AnomalyScoringModel, Autoencoder
from aqml.pipeline.stages import Bypass, Stage
from aqml_server.families.base import SearchContext, TrainingData
from aqml_server.families.detection.base import DetectorFamily
from aqml_server.simulators import create_simulator
from aqml_server.tasks.ablation import Ablator, check_deadline, conclude_comparison
from aqml_server.tasks.detection.adapter import DetectionAdapter
from aqml_server.tasks.detection.fitting import DetectorTrialParams
from aqml_server.tasks.results import BaselineResult, TestResult
from aqml_server.training.ablation import fit_unentangled
from aqml_server.validation.paired_test import run_swap_test

_MIN_CONCLUSIVE_ANOMALIES = 10


def compare_detector_scores(adapter: DetectionAdapter, test: TestResult, scores: Floats) -> Ablation:
    """Test the detector's scores of the test cases against another's `scores`."""
    cases = adapter.build_test_cases(window=1)
    group_ids = adapter.splitter.get_error_groups(cases.rows)
    # The test swaps scores between the two detectors, so they need one scale.
    ranks, other_ranks = (pd.Series(values).rank().to_numpy() for values in (test.y_pred, scores))
    p_values = run_swap_test(compute_roc_auc, cases.y_true, ranks, other_ranks, group_ids)
    has_rare_class = int(cases.y_true.sum()) < _MIN_CONCLUSIVE_ANOMALIES
    score = compute_roc_auc(cases.y_true, scores)
    return conclude_comparison(test, score, p_values, group_ids, has_rare_class)


class DetectorAblator(Ablator[DetectionAdapter, AnomalyScoringModel]):
    def train_ablation(
        self,
        name: AblationName,
        params: DetectorTrialParams,
        calibration: Calibration,
        test: TestResult,
        max_rows: int,
        deadline: float,
    ) -> Ablations:
        adapter, family = self.adapter, params.family
        assert isinstance(family, DetectorFamily)

        def fit_without_entanglement(
            model_params: Any, context: SearchContext, training: TrainingData
        ) -> tuple[Autoencoder, AnomalyScorer]:
            def fit_stage(unentangled: TrainingData) -> Any:
                fitted = family.fit(model_params, context, unentangled)
                return fitted[0].stage, fitted

            stage, (autoencoder, scorer) = cast(Any, fit_unentangled(fit_stage, training))
            return replace(autoencoder, stage=stage), scorer

        if name == NO_ENTANGLEMENT:
            params = copy.replace(params, fit_ablation=fit_without_entanglement)
        elif (model_params := family.remove_circuit(params.model, adapter.context)) is None:
            return {NO_CIRCUIT: Ablation("unavailable", reason="the family has no form without a circuit")}
        else:
            params = copy.replace(params, model=model_params)
        scores = adapter.fit_and_test(params, calibration, max_rows, deadline)[1].y_pred
        check_deadline(deadline)
        return {name: compare_detector_scores(adapter, test, scores)}

    def compare_with_baseline(
        self, test: TestResult, baseline: BaselineResult, subsample_rows: int | None
    ) -> Ablation:
        if subsample_rows:
            return Ablation("unavailable", baseline.score, reason="time_limit left it fewer test rows")
        return compare_detector_scores(self.adapter, test, baseline.y_pred)

    def _get_stage(self, predictor: AnomalyScoringModel) -> Stage | Bypass:
        return predictor.autoencoder.stage

    def _compute_exact_score(
        self, params: DetectorTrialParams, predictor: AnomalyScoringModel, calibration: Calibration
    ) -> float:
        cases = self.adapter.build_test_cases(params.preprocessing.window)
        return compute_roc_auc(cases.y_true, predictor(cases.values, create_simulator()))
