"""Builds the record of a fitted and tested trial."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from aqml.formats.ablations import CLASSICAL, Ablation, Ablations
from aqml.formats.model import Candidate, Record, ReportData, Summary
from aqml.tables.notes import Note
from aqml_server.search.futures import describe_error
from aqml_server.search.history import CompletedTrial, TrialHistory
from aqml_server.search.selection import compute_pareto_front
from aqml_server.search.state import SearchState
from aqml_server.tasks.base import TaskAdapter
from aqml_server.tasks.registry import create_ablator
from aqml_server.tasks.results import BaselineResult, FitResult, TestResult
from aqml_server.tasks.subsample import get_subsample

type Descriptors = dict[int, dict[str, float]]


def add_notes[R: Record](record: R, *notes: Note) -> R:
    return replace(record, summary=replace(record.summary, notes=(*record.summary.notes, *notes)))


@dataclass(frozen=True)
class TestedModel:
    trial: CompletedTrial
    fit: FitResult
    test: TestResult
    subsample_rows: int | None = None
    notes: Sequence[Note] = ()
    summary_changes: Mapping[str, Any] = field(default_factory=dict)  # what later phases add
    max_rows: int | None = None  # of the fit that `test` scored

    def build_record(self, state: SearchState, baseline: BaselineResult, descriptors: Descriptors) -> Record:
        build_summary = functools.partial(self._build_summary, state, baseline, descriptors)
        return state.adapter.build_record(self.fit, self.test, self.trial.calibration, build_summary)

    def _build_summary(
        self, state: SearchState, baseline: BaselineResult, descriptors: Descriptors, report_data: ReportData
    ) -> Summary:
        adapter, trial, test = state.adapter, self.trial, self.test.estimate
        min_score, names = adapter.options.min_score, trial.settings.values()
        met_min_score = None if min_score is None else trial.meets(min_score) and test.score >= min_score
        summary = Summary(
            adapter.options,
            trial.settings,
            trial.estimate.score,
            test.score,
            test.error,
            len(get_subsample(adapter, self.subsample_rows).holdout.valid),
            baseline.score,
            baseline.name,
            met_min_score,
            self.fit.row_count,
            self.fit.cost,
            self._list_candidates(state.history, descriptors),
            (
                *adapter.dataset.notes,
                *adapter.notes,
                *self._generate_notes(state, met_min_score),
                *self.notes,
            ),
            report_data,
            {name: blocks for name, blocks in adapter.upload.embeddings.items() if name in names},
            {name: blocks for name, blocks in adapter.upload.layers.items() if name in names},
            ablations=self._collect_ablations(adapter, baseline),
            loss_history=self.fit.loss_history,
        )
        return replace(summary, **self.summary_changes)

    def _collect_ablations(self, adapter: TaskAdapter, baseline: BaselineResult) -> Ablations:
        return self.test.ablations | {CLASSICAL: self._compare_with_baseline(adapter, baseline)}

    def _compare_with_baseline(self, adapter: TaskAdapter, baseline: BaselineResult) -> Ablation:
        if baseline.score is None:
            return Ablation("unavailable", reason="the baseline did not finish")
        try:
            return create_ablator(adapter).compare_with_baseline(self.test, baseline, self.subsample_rows)
        except Exception as error:  # a metric can raise anything, and the model is still valid
            return Ablation("unavailable", baseline.score, reason=describe_error(error))

    def _list_candidates(self, history: TrialHistory, descriptors: Descriptors) -> tuple[Candidate, ...]:
        front_numbers = {
            trial.number for trial in compute_pareto_front(history.list_completed() or [self.trial])
        }
        candidates = {
            candidate.trial: replace(
                candidate,
                finalist_score=history.finalist_scores.get(candidate.trial),
                on_front=candidate.trial in front_numbers,
                descriptors=descriptors.get(candidate.trial, {}),
            )
            for candidate in history.list_candidates()
        }
        selected = candidates[self.trial.number]
        score = self.trial.estimate.score if selected.score is None else selected.score
        candidates[selected.trial] = replace(
            selected,
            settings=self.trial.settings,
            state="complete",
            score=score,
            selected=True,
            cost=self.fit.cost,
        )
        return tuple(candidates[number] for number in sorted(candidates))

    def _generate_notes(self, state: SearchState, met_min_score: bool | None) -> Iterator[Note]:
        trial, row_count = self.trial, state.adapter.trainable_row_count
        if trial.subsample_rows:
            yield Note(
                f"time_limit was too short for this model's full validation, so validation_score is from "
                f"one fold of {trial.subsample_rows:,} rows.",
                "warning",
            )
        if state.budget.is_stopped:
            trial_count = len(state.history.finished)
            yield Note(
                f"The search was cancelled after {trial_count:,} trials; this model led them.", "warning"
            )
        if met_min_score is False:
            yield Note(
                f"min_score {state.adapter.options.min_score:g} was not met: this model validated at "
                f"{trial.estimate.score:.3f} (lower bound {trial.estimate.lower_bound:.3f}) and tested at "
                f"{self.test.estimate.score:.3f}.",
                "warning",
            )
        if trial.params.row_count is None and self.fit.row_count < row_count:
            yield Note(
                f"The model is trained on a sample of {self.fit.row_count:,} of the {row_count:,} rows."
            )
