"""The last step of a search for a device: the winner's readout is corrected for it, and is tested on it.

That takes two jobs. Only if the device distorts the winner's values or lowers its score does the budget also pay
for its training rows, for other finalists and for fine-tuning.
"""

import bisect
import copy
import functools
from collections.abc import Iterator, Sequence

from aqml._utils.arrays import Floats, Integers
from aqml.circuit.experiments import Experiment, record_experiments, replay_experiments
from aqml.errors import BudgetError, JobCancelledError, SearchError
from aqml.metrics.names import is_probability_metric
from aqml.pipeline.cost import Cost
from aqml.pipeline.measurement import is_second_round_worthwhile, measure_class_scores, measure_once
from aqml.tables.notes import Note
from aqml_server.search.ablations import add_known_ablations
from aqml_server.search.device_plan import compute_budget_violation
from aqml_server.search.device_session import DeviceClient, DeviceSession
from aqml_server.search.device_tuning import fine_tune
from aqml_server.search.futures import describe_error
from aqml_server.search.history import CompletedTrial
from aqml_server.search.readout_correction import Finalist
from aqml_server.search.summary import TestedModel
from aqml_server.simulators.device_response import DeviceResponse
from aqml_server.tasks.model import ModelAdapter, ModelFit
from aqml_server.tasks.results import TestResult

MAX_FINALISTS = 3
# On the few rows of the correction, shot noise alone changes a score by up to this fraction.
_MAX_RELATIVE_DROP = 0.06


class FinalistFitError(SearchError):
    """No finalist could be trained on the simulator, so nothing was sent to the device."""


def describe_device_failure(error: Exception, device: str) -> str:
    if isinstance(error, BudgetError):
        return f"The budget ran out, so this model was not tested on {device}. {error}"
    if isinstance(error, JobCancelledError):
        return f"The search was cancelled before this model was tested on {device}."
    return f"This model was not tested on {device}: {describe_error(error)}"


class DeviceEvaluation:
    def __init__(
        self,
        adapter: ModelAdapter,
        send: DeviceClient,
        max_rows: int | None = None,
        adds_test_rows: bool = True,
    ) -> None:
        """With `adds_test_rows`, the tested winner is trained again with them, as on the simulator."""
        self._adapter, self._session = adapter, DeviceSession(adapter, send)
        self._device, self._adds_test_rows = self._session.profile.device, adds_test_rows
        self._rows = adapter.draw_sample(adapter.holdout.train, max_rows or adapter.max_rows)
        self._min_correction_rows, self._min_test_rows = adapter.count_device_rows(is_minimal=True)
        self._notes: list[Note] = []

    def run(self, trials: Sequence[CompletedTrial]) -> TestedModel:
        """`trials` has the likeliest first. If the device cannot test the winner, its simulated model is returned."""
        adapter, device = self._adapter, self._device
        finalists = self._train_finalists(trials[:MAX_FINALISTS])
        if (winner := next(finalists, None)) is None:
            raise FinalistFitError(self._notes[0].text)
        measured_score = test = None
        try:
            if compute_budget_violation(adapter, winner.trial) > 0:
                seconds = self._session.profile.seconds
                raise BudgetError(
                    f"No completed trial can be measured in the {seconds:,.0f} QPU s available."
                )
            self._correct_readout(winner)
            if _is_degraded(winner):
                winner = self._select_among_rivals(winner, finalists)
            if _is_degraded(winner) and adapter.options.budget:
                self._fine_tune(winner)
            measured_score, test = self._test_on_device(winner)
        except Exception as error:  # the simulated model is still valid
            self._add_warning(describe_device_failure(error, device))
            self._adds_test_rows &= not isinstance(error, JobCancelledError)
        simulated = adapter.test_on_simulator(
            winner.simulated_fit.predictor, winner.trial.calibration, adapter.create_rng(), winner.shots
        )
        if test is None:
            winner.discard_correction()
        changes = self._session.get_summary_changes(simulated.estimate.score, measured_score)
        tested = add_known_ablations(adapter, TestedModel(winner.trial, winner.fit, test or simulated))
        return copy.replace(
            tested, fit=self._get_final_fit(winner), notes=self._notes, summary_changes=changes
        )

    def _add_warning(self, text: str) -> None:
        self._notes.append(Note(text, "warning"))

    def _train_finalists(self, trials: Sequence[CompletedTrial]) -> Iterator[Finalist]:
        for trial in trials:
            try:
                yield Finalist(self._adapter, trial, self._rows)
            except Exception as error:  # a plugin can raise anything
                self._notes.append(Note(f"The fit of trial {trial.number} failed ({describe_error(error)})."))

    def _get_spare_seconds(self, cost: Cost) -> float:
        """Return the QPU seconds that leave enough for the smallest test of a model with this cost."""
        return self._session.remaining_seconds - cost.estimate_row_seconds(self._min_test_rows)

    def _correct_readout(self, finalist: Finalist) -> None:
        """Fit the device's response to a few training rows. If that cannot explain them, measure all."""
        adapter, session, cost = self._adapter, self._session, finalist.fit.cost
        row_count = _count_affordable_rows(
            cost, self._get_spare_seconds(cost), adapter.count_device_rows()[0]
        )
        rows = self._rows[: max(self._min_correction_rows, row_count)]
        experiments = record_experiments(
            functools.partial(finalist.fit.predictor.compute_scores, adapter.values[rows])
        )
        values = session.measure(experiments, finalist.shots)
        finalist.apply_response(response := DeviceResponse.fit(experiments, values, finalist.shots))
        circuit_count = sum(experiment.n_circuits for experiment in finalist.readout_pass)
        is_affordable = circuit_count > 0 and cost.estimate_seconds(
            circuit_count, 1
        ) <= self._get_spare_seconds(cost)
        if is_affordable and not response.explains_measurements:
            finalist.apply_measurements(session.measure(finalist.readout_pass, finalist.shots))
        finalist.score_drop = self._compute_score_drop(finalist, rows, experiments, values)

    def _compute_score_drop(
        self, finalist: Finalist, rows: Integers, experiments: Sequence[Experiment], values: Sequence[Floats]
    ) -> float:
        """Compare the corrected fit, on the measured `values` of `rows`, with the simulated fit."""
        adapter, inputs = self._adapter, self._adapter.values[rows]
        compute_scores = functools.partial(finalist.fit.predictor.compute_scores, inputs)
        if record_experiments(compute_scores)[0].is_same_as(experiments[0]):
            measured = replay_experiments(compute_scores, zip(experiments, values, strict=True))
        else:  # the corrected readout has selected other landmarks
            measured = compute_scores(finalist.create_modelled_device())
        simulated = finalist.simulated_fit.predictor.compute_scores(
            inputs, finalist.create_simulated_device()
        )
        try:
            expected, actual = (
                adapter.compute_metric(scores, rows, finalist.trial.calibration)
                for scores in (simulated, measured)
            )
        except ValueError:  # some metrics need every class
            return 0.0
        return max(0.0, expected - actual)

    def _select_among_rivals(self, winner: Finalist, rivals: Iterator[Finalist]) -> Finalist:
        """The simulated choice stands unless the device clearly favours another."""
        best, best_score = (
            winner,
            winner.trial.estimate.score + winner.trial.estimate.error - winner.score_drop,
        )
        for rival in rivals:
            cost, score = rival.fit.cost, rival.trial.estimate.score
            spare_seconds = min(self._get_spare_seconds(cost), self._get_spare_seconds(best.fit.cost))
            if (
                score > best_score
                and cost.estimate_row_seconds(self._adapter.count_device_rows()[0]) <= spare_seconds
            ):
                self._correct_readout(rival)
                if score - rival.score_drop > best_score:
                    best, best_score = rival, score - rival.score_drop
        return best

    def _fine_tune(self, finalist: Finalist) -> None:
        """It leaves the QPU time of the whole test, or else half of what remains."""
        adapter, cost, remaining_seconds = self._adapter, finalist.fit.cost, self._session.remaining_seconds
        test_seconds = min(cost.estimate_row_seconds(len(adapter.holdout.valid)), remaining_seconds / 2)
        seconds = min(remaining_seconds - test_seconds, self._get_spare_seconds(cost))
        if note := fine_tune(adapter, self._session, finalist, self._rows, seconds):
            self._notes.append(note)

    def _test_on_device(self, finalist: Finalist) -> tuple[float | None, TestResult | None]:
        """Return the score of the test rows that the budget covers, and the test of all. A dry run has neither."""
        adapter, session, predictor, cost = (
            self._adapter,
            self._session,
            finalist.fit.predictor,
            finalist.fit.cost,
        )
        calibration, test_rows = finalist.trial.calibration, adapter.holdout.valid
        row_count = max(
            self._min_test_rows, _count_affordable_rows(cost, session.remaining_seconds, len(test_rows))
        )
        is_complete = row_count == len(test_rows)
        rows = test_rows if is_complete else adapter.draw_sample(test_rows, row_count)
        compute_scores = functools.partial(predictor.compute_scores, adapter.values[rows])
        if (
            adapter.dataset.task == "classification"
            and adapter.options.shots is None
            and is_second_round_worthwhile(cost, row_count)
        ):
            scores_probabilities = is_probability_metric(adapter.options.metric)
            scores = measure_class_scores(
                compute_scores, session.measure, cost, calibration, scores_probabilities
            )
        else:
            scores = measure_once(compute_scores, session.measure, finalist.shots)
        if adapter.options.dry_run:
            return None, None
        measured_score = adapter.compute_metric(scores, rows, calibration)
        if not is_complete:
            scores = predictor.compute_scores(adapter.values[test_rows], finalist.create_modelled_device())
            self._notes.append(
                Note(
                    f"The budget covered {row_count:,} of the {len(test_rows):,} test rows, which give "
                    f"measured_score. test_score is that of all, simulated with the errors measured on {self._device}."
                )
            )
        return measured_score, adapter.evaluate_on_test_set(predictor, calibration, scores)

    def _get_final_fit(self, finalist: Finalist) -> ModelFit:
        params = finalist.trial.params
        if not self._adds_test_rows or params.row_count is not None or finalist.is_fitted_on_device:
            return finalist.fit
        try:
            return finalist.refit_with_test_rows(self._adapter.count_final_rows(params.family))
        except Exception as error:  # the tested model is still valid
            self._notes.append(
                Note(f"The model was not refitted with the test rows: {describe_error(error)}.")
            )
            return finalist.fit


def _is_degraded(finalist: Finalist) -> bool:
    estimate = finalist.trial.estimate
    return finalist.score_drop > max(estimate.error, _MAX_RELATIVE_DROP * abs(estimate.score))


def _count_affordable_rows(cost: Cost, seconds: float, max_rows: int) -> int:
    return bisect.bisect_right(range(1, max_rows + 1), seconds, key=cost.estimate_row_seconds)
