"""The last step of a detector search for a device: one job measures the rows of the scorer, the threshold and the test.

The encoder and the circuit's weights are trained on the simulator.
"""

import bisect
import functools
import math
from collections.abc import Sequence

import numpy as np

from aqml._utils.arrays import Floats, Integers
from aqml.errors import BudgetError
from aqml.pipeline.calibration import Calibration
from aqml.pipeline.detection.predictor import AnomalyScoringModel
from aqml.pipeline.measurement import measure_once
from aqml.tables.notes import Note
from aqml_server.search.device_evaluation import FinalistFitError, describe_device_failure
from aqml_server.search.device_plan import compute_budget_violation
from aqml_server.search.device_session import DeviceClient, DeviceSession
from aqml_server.search.futures import describe_error
from aqml_server.search.history import CompletedTrial
from aqml_server.search.summary import TestedModel
from aqml_server.tasks.detection.ablation import DetectorAblator
from aqml_server.tasks.detection.adapter import DetectionAdapter
from aqml_server.tasks.detection.calibration import (
    CalibratedDetector,
    RowScores,
    calibrate_detector,
    concatenate_scores,
    create_calibration_folds,
)
from aqml_server.tasks.detection.fitting import DetectorFitter
from aqml_server.tasks.results import FitResult, TestResult

_JITTER_STD = 1e-5


class DetectorEvaluation:
    def __init__(self, adapter: DetectionAdapter, send: DeviceClient, max_rows: int) -> None:
        self._adapter, self._session, self._max_rows = adapter, DeviceSession(adapter, send), max_rows

    def run(self, trials: Sequence[CompletedTrial]) -> TestedModel:
        """Calibrate the first of `trials`. If the device cannot measure it, it is calibrated on the simulator."""
        adapter, session, trial = self._adapter, self._session, trials[0]
        training_rows, held_out_rows = self._select_rows(trial)
        try:
            fit, test = adapter.fit_and_test(trial.params, trial.calibration, len(training_rows), math.inf)
        except Exception as error:  # a plugin can raise anything
            raise FinalistFitError(
                f"The fit of trial {trial.number} failed ({describe_error(error)})."
            ) from error
        notes, simulated_score, measured_score = [], test.estimate.score, None
        test = DetectorAblator(adapter).add_known_ablations(
            trial.params, fit.predictor, trial.calibration, test
        )
        try:
            if compute_budget_violation(adapter, trial) > 0:
                raise BudgetError(
                    f"No completed trial can be measured in the {session.profile.seconds:,.0f} QPU s available."
                )
            final_fit, measured_test = self._calibrate(trial, fit, training_rows, held_out_rows)
            if not adapter.options.dry_run:
                test, measured_score = measured_test, measured_test.estimate.score
        except Exception as error:  # the simulated detector is still valid
            notes.append(Note(describe_device_failure(error, session.profile.device), "warning"))
            final_fit = adapter.refit(trial.params, self._max_rows, math.inf)
        changes = session.get_summary_changes(simulated_score, measured_score)
        return TestedModel(trial, final_fit, test, None, notes, changes, len(training_rows))

    def _select_rows(self, trial: CompletedTrial) -> tuple[Integers, Integers]:
        """Return as many training and held-out rows as the budget can measure, besides the test cases."""
        adapter, cost = self._adapter, trial.cost_estimate.cost
        max_count = adapter.count_calibration_rows(is_minimal=False)
        test_count = adapter.count_device_rows()[0] - max_count
        affordable_count = bisect.bisect_right(
            range(test_count + 1, test_count + max_count + 1),
            self._session.remaining_seconds,
            key=cost.estimate_row_seconds,
        )
        count = max(adapter.count_calibration_rows(is_minimal=True), min(affordable_count, self._max_rows))
        held_out_count = round(count * len(adapter.holdout.valid) / len(adapter.values))
        return (
            adapter.draw_sample(adapter.holdout.train, count - held_out_count),
            adapter.draw_sample(adapter.holdout.valid, held_out_count),
        )

    def _calibrate(
        self,
        trial: CompletedTrial,
        fit: FitResult[AnomalyScoringModel],
        training_rows: Integers,
        held_out_rows: Integers,
    ) -> tuple[FitResult[CalibratedDetector], TestResult]:
        """Return the detector that is fitted to all measured rows, and the test of the fit to `training_rows`."""
        adapter, params, model = self._adapter, trial.params, fit.predictor
        rows = np.concatenate([training_rows, held_out_rows])
        signal = adapter.final_signal
        fitter = DetectorFitter(adapter, params, signal).with_final_row_count(len(rows))
        cases = adapter.build_test_cases(params.preprocessing.window)
        features = model.preprocessor(np.vstack([fitter.values[rows], cases.values]))
        # The broker measures equal rows once. The scorer would then take copies of a row to have no shot noise.
        distinct_features = features + adapter.create_rng().normal(0, _JITTER_STD, features.shape)
        latents = measure_once(
            functools.partial(model.autoencoder.compute_latents, distinct_features),
            self._session.measure,
            adapter.options.shot_count,
        )
        indices = np.zeros(len(adapter.values), dtype=np.int64)  # of each row in `features` and `latents`
        indices[rows] = np.arange(len(rows))

        def fit_rows(selected: Integers) -> AnomalyScoringModel:
            return fitter.fit_to_latents(model, selected, latents[indices[selected]])

        def compute_scores(fitted: AnomalyScoringModel, selected: Integers) -> Floats:
            chunks = (selected[chunk] for chunk in fitted.split_chunks(len(selected)))
            return np.concatenate([fitted.score_latents(features[chunk], latents[chunk]) for chunk in chunks])

        def score_rows(fitted: AnomalyScoringModel, selected: Integers) -> RowScores:
            return selected, compute_scores(fitted, indices[selected])

        tested, final = fit_rows(training_rows), fit_rows(rows)
        test = adapter.test_scores(cases, compute_scores(tested, np.arange(len(rows), len(features))))
        folds = create_calibration_folds(adapter, np.sort(rows))
        # The folds share the encoder, which has seen most of their rows. The held-out rows are few, but new to it.
        estimates = [
            concatenate_scores(
                [
                    score_rows(fit_rows(adapter.draw_sample(fold.train, len(rows))), fold.valid)
                    for fold in folds
                ]
            ),
            score_rows(tested, held_out_rows),
        ]
        detector = calibrate_detector(fitter, final, estimates, score_rows(final, rows))
        final_fit = FitResult(detector, fit.counts, trial.cost_estimate.cost, len(rows), fit.loss_history)
        return final_fit, DetectorAblator(adapter).add_known_ablations(params, tested, Calibration(), test)
