"""The task of anomaly detection."""

from typing import Any

import numpy as np
from msgspec.structs import replace
from optuna import Trial

from aqml._utils.arrays import Floats, Integers
from aqml.errors import DataError, OptionError
from aqml.formats.model import DetectorRecord
from aqml.formats.upload import Upload
from aqml.options import Options, Settings
from aqml.pipeline.calibration import Calibration
from aqml.pipeline.cost import Cost, ExecutionCounts
from aqml.pipeline.detection.predictor import AnomalyScoringModel
from aqml.tables.notes import Note
from aqml_server.families.base import Family, InitialParams, Space
from aqml_server.families.detection.base import DetectorFamily
from aqml_server.families.feasibility import move_to_feasible_settings
from aqml_server.families.requirements import select_installed_families
from aqml_server.simulators.noise import DeviceNoiseProfile
from aqml_server.tasks.base import BaselineCandidate, TaskAdapter, TrialParams
from aqml_server.tasks.detection.accumulator import RocAucAccumulator, ScoredCases, WindowedScorer
from aqml_server.tasks.detection.baselines import list_detector_baselines
from aqml_server.tasks.detection.calibration import (
    CALIBRATION_FOLDS,
    CalibratedDetector,
    calibrate_detector,
    concatenate_scores,
    create_calibration_folds,
)
from aqml_server.tasks.detection.family_selection import (
    LABELLED_METRIC,
    SYNTHETIC_METRIC,
    select_detector_families,
    validate_detector_options,
)
from aqml_server.tasks.detection.fitting import DetectorFitter, DetectorTrialParams, SignalParams
from aqml_server.tasks.detection.problem import DetectionProblem
from aqml_server.tasks.results import CostEstimate, FitResult, SummaryBuilder, TestResult
from aqml_server.training.expansion import fit_expansion
from aqml_server.validation.splits import Fold

_MIN_VALIDATION_ANOMALIES = 3
_DEFAULT_TRIALS = 24
# On public tables, choosing among the initial candidates by synthetic anomalies gains nothing on average, and loses
# on some. So the wide autoencoder stays unless it is far behind, and the others serve as cheaper alternatives.
_UNLABELLED_TABLE_TRIALS, _UNLABELLED_TABLE_MARGIN = 3, 0.1
_MAX_WINDOW = 64
_TEST_ROWS, _SCORED_TRAINING_ROWS, _CALIBRATION_ROWS = 4000, 5000, 2000
# A device measures this many test rows, and calibrates on a number of rows between those limits.
_DEVICE_TEST_ROWS, _MIN_DEVICE_ROWS, _MAX_DEVICE_ROWS = 100, 100, 2500


class DetectionAdapter(DetectionProblem, TaskAdapter[SignalParams, WindowedScorer]):
    finalist_count = 4
    preference_margin = 0.01
    final_fit_count = 1 + CALIBRATION_FOLDS
    requires_refit = True  # which sets the threshold

    def __init__(self, upload: Upload, options: Options, profile: DeviceNoiseProfile | None = None) -> None:
        dataset = upload.dataset
        labels = np.zeros(len(dataset.values)) if dataset.target is None else dataset.target
        super().__init__(upload, options, (labels != 0).astype(np.int64), profile)
        validate_detector_options(options)
        self.initialise_signal()
        expansion = fit_expansion(
            self.schema, self.signal.deviations[self.sample_rows], "median", min_fraction=0
        )
        self.context = self._create_context(len(expansion.sources))
        self.families = select_installed_families(
            select_detector_families(self.context), options, upload.design, self.notes
        )
        validation_rows = np.concatenate([fold.valid for fold in self.get_cv_repeats(0)[0]])
        self._selects_on_labels = self._has_both_classes(validation_rows, _MIN_VALIDATION_ANOMALIES)
        self.tests_on_labels = self._has_both_classes(self.holdout.valid, 1)
        self.options = replace(options, metric=LABELLED_METRIC if self.tests_on_labels else SYNTHETIC_METRIC)
        self._synthetic_cache: dict[bytes, Floats] = {}
        self._plan_trials()
        self._add_score_notes()

    @property
    def is_single_candidate(self) -> bool:
        return super().is_single_candidate or self.default_trial_count == 1

    def is_preferred(self, number: int, params: DetectorTrialParams) -> bool:
        """Synthetic anomalies are only a proxy, so on them the first candidate is the default."""
        return number == 0 and not self._selects_on_labels

    def suggest_settings(self, fixed: InitialParams, trial: Trial | None = None) -> Settings:
        """Settings that violate a constraint are replaced by the nearest that do not."""
        settings = super().suggest_settings(fixed, trial)
        family = self.families[str(settings["family"])]
        feasible = move_to_feasible_settings(family, settings, self.context, self.context)
        return settings if feasible is settings else super().suggest_settings(feasible)

    def suggest_params(self, space: Space, family: Family[Any, Any]) -> DetectorTrialParams:
        assert isinstance(family, DetectorFamily)
        window, scaling, is_series = 1, None, self.options.time_ordered
        if is_series:
            window = space.suggest_int(
                "window", 1, min(_MAX_WINDOW, len(self.values) // 20), default=16, log=True
            )
        if not family.uses_unit_range:
            scaling = space.suggest_categorical(
                "scaling", ["standard"] if is_series else ["compressed", "range", "standard"]
            )
        return TrialParams(family, family.suggest(space, self.context), SignalParams(window, scaling))

    def create_accumulator(self) -> RocAucAccumulator:
        return RocAucAccumulator(self, self._selects_on_labels, self._synthetic_cache)

    def count_device_rows(self, is_minimal: bool = False) -> tuple[int]:
        """One job measures the calibration rows and the test cases."""
        test_count = min(_DEVICE_TEST_ROWS, len(self.holdout.valid)) * (1 if self.tests_on_labels else 2)
        return (self.count_calibration_rows(is_minimal) + test_count,)

    def count_calibration_rows(self, is_minimal: bool) -> int:
        """Return the rows that a device measures for the scorer and the threshold."""
        return min(len(self.values), _MIN_DEVICE_ROWS if is_minimal else _MAX_DEVICE_ROWS)

    def fit_fold(
        self,
        params: DetectorTrialParams,
        rows: Integers,
        max_rows: int,
        rng: np.random.Generator,
        deadline: float,
    ) -> tuple[WindowedScorer, CostEstimate]:
        rows, device = rows[:max_rows], self.create_device(rng)
        model, _ = DetectorFitter(self, params, self.signal).fit(rows, device, deadline)
        # The final fit also trains the calibration folds, and scores their rows.
        stage, row_count = model.autoencoder.stage, self.final_row_count
        fit_count = 1 + CALIBRATION_FOLDS * (row_count < 2 * _CALIBRATION_ROWS)
        gradient_circuits = max(0, device.work.circuits - len(rows) * stage.circuits_per_row)
        counts = ExecutionCounts(
            fit_count * gradient_circuits + (fit_count + 1) * row_count * stage.circuits_per_row,
            fit_count * (device.work.jobs + bool(stage.circuits_per_row)),
        )
        scorer = WindowedScorer(params.preprocessing.window, lambda values: model(values, device))
        return scorer, CostEstimate(self.compute_cost(counts, model), stage.n_qubits)

    def fit_and_test(
        self, params: DetectorTrialParams, calibration: Calibration, max_rows: int, deadline: float
    ) -> tuple[FitResult[AnomalyScoringModel], TestResult]:
        device, rows = self.create_device(self.create_rng()), self.draw_sample(self.holdout.train, max_rows)
        model, losses = DetectorFitter(self, params, self.signal).fit(rows, device, deadline)
        fit = FitResult(model, device.work, self.compute_cost(device.work, model), len(rows), losses)
        # The device's sampler draws bit strings, but has no gate errors.
        executor = device if self.profile else device.sampler
        scorer = WindowedScorer(params.preprocessing.window, lambda values: model(values, executor))
        return fit, self.test_scorer(scorer)

    def refit(
        self, params: DetectorTrialParams, max_rows: int, deadline: float
    ) -> FitResult[CalibratedDetector]:
        """Thresholds are set on exact scores, as the detector gives those by default."""
        all_rows, folds = np.arange(len(self.values)), self._create_final_folds()
        training_rows = self.draw_sample(folds[0].train if len(folds) == 1 else all_rows, max_rows)
        fitter = DetectorFitter(self, params, self.final_signal).with_final_row_count(len(training_rows))
        device = self.create_device(self.create_rng())
        exact_device = device.without_noise()
        fits = [
            fitter.fit(self.draw_sample(fold.train, max_rows), device, deadline, is_final=True)
            for fold in folds
        ]
        held_out = concatenate_scores(
            [
                (fold.valid, model(fitter.values[fold.valid], exact_device))
                for (model, _), fold in zip(fits, folds, strict=True)
            ]
        )
        model, losses = fits[0] if len(folds) == 1 else fitter.fit(training_rows, device, deadline, True)
        scored_rows = self.draw_sample(all_rows, _SCORED_TRAINING_ROWS)
        scores = model(fitter.values[scored_rows], exact_device)
        detector = calibrate_detector(fitter, model, [held_out], (scored_rows, scores))
        cost = self.compute_cost(device.work, model)
        return FitResult(detector, device.work, cost, len(training_rows), losses)

    def list_baselines(self) -> list[BaselineCandidate[WindowedScorer]]:
        return list_detector_baselines(self)

    def test_baseline(self, fitted: WindowedScorer, calibration: Calibration) -> tuple[float, Any]:
        test = self.test_scorer(fitted)
        return test.estimate.score, test.y_pred

    def build_record(
        self,
        fit: FitResult[CalibratedDetector],
        test: TestResult,
        calibration: Calibration,
        build_summary: SummaryBuilder,
    ) -> DetectorRecord:
        detector, summary = fit.predictor, build_summary(fit.predictor.report_data)
        if self.profile:
            summary = replace(summary, test_rows=min(summary.test_rows, _DEVICE_TEST_ROWS))
        return DetectorRecord(
            self.dataset.schema, detector.predictor, summary, detector.thresholds, self.options.contamination
        )

    def compute_cost(self, counts: ExecutionCounts, model: AnomalyScoringModel) -> Cost:
        stage = model.autoencoder.stage
        cost = Cost.from_counts(
            counts, stage.circuits_per_row, self.options.shot_count, stage.two_qubit_gates, stage.n_weights
        )
        return self.price_design(cost, stage)

    def build_test_cases(self, window: int) -> ScoredCases:
        """Their rows and labels are the same for every window."""
        rows = self.holdout.valid
        if not self.tests_on_labels and not len(self.select_normal_rows(rows)):
            raise DataError(
                "The last fifth of the series is all anomalies, so no detector can be tested on it."
            )
        rows = self.select_scored_rows(rows, _DEVICE_TEST_ROWS if self.profile else _TEST_ROWS)
        return self._create_test_accumulator().build_cases(rows, window)

    def test_scorer(self, scorer: WindowedScorer) -> TestResult:
        cases = self.build_test_cases(scorer.window)
        return self.test_scores(cases, scorer.compute_scores(cases.values))

    def test_scores(self, cases: ScoredCases, scores: Floats) -> TestResult:
        accumulator = self._create_test_accumulator()
        accumulator.add_scores(cases, scores)
        return TestResult(accumulator.compute_estimate()[0], None, scores)

    def _create_test_accumulator(self) -> RocAucAccumulator:
        return RocAucAccumulator(self, self.tests_on_labels, self._synthetic_cache)

    def _plan_trials(self) -> None:
        options = self.options
        self.default_trial_count = _DEFAULT_TRIALS
        if options.recipe not in (None, "no_circuit"):
            self.default_trial_count = len(self.build_portfolio())
            if self.default_trial_count == 1 < (options.n_trials or 1):
                raise OptionError(f"recipe={options.recipe!r} is one fixed model, so n_trials has no use.")
        elif ("wide_autoencoder" in self.families or options.time_ordered) and not self._selects_on_labels:
            self.preference_margin = _UNLABELLED_TABLE_MARGIN
            if options.min_score is None and options.n_epochs is None:
                self.default_trial_count = _UNLABELLED_TABLE_TRIALS

    def _create_final_folds(self) -> list[Fold]:
        """A large table holds some rows out permanently. A small one is scored a quarter at a time."""
        rows = np.arange(len(self.values))
        folds = create_calibration_folds(self, rows)
        if len(rows) < 2 * _CALIBRATION_ROWS or self.is_anomalous.any():
            return [Fold(fold.train, self.draw_sample(fold.valid, 10 * _CALIBRATION_ROWS)) for fold in folds]
        fold = self.holdout if self.options.time_ordered else folds[0]
        return [Fold(fold.train, self.draw_sample(fold.valid, _CALIBRATION_ROWS))]

    def _has_both_classes(self, rows: Integers, min_count: int) -> bool:
        return min(self.is_anomalous[rows].sum(), len(self.select_normal_rows(rows))) >= min_count

    def _add_score_notes(self) -> None:
        if self.dataset.target is not None and not self._selects_on_labels:
            text = "The validation rows hold too few labelled anomalies, so synthetic ones guide the search."
            self.notes.append(Note(text))
        if not self.tests_on_labels:
            text = (
                "No test row is labelled as an anomaly, so test_score is measured on synthetic ones. "
                "It compares this detector with the baseline, and says little about your real anomalies."
            )
            self.notes.append(Note(text))
