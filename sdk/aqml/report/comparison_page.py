"""The table and the page that compare several models."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from aqml._utils.text import pluralize
from aqml.formats.ablations import NO_CIRCUIT, NO_ENTANGLEMENT
from aqml.formats.model import ModelRecord, Record
from aqml.metrics.registry import is_import_path
from aqml.report.charts import PALETTE, Axis, Chart
from aqml.report.curves import LabelledCurves, get_class_name, render_curve_sections
from aqml.report.frames import build_importance_series
from aqml.report.markup import Markup, NumberText, render_html, render_page, render_section, render_table
from aqml.report.summary import format_metric_name, list_warnings
from aqml.report.thresholds import get_decision_threshold

type NamedRecords = Mapping[str, Record]

MAX_COMPARED_MODELS = len(PALETTE)
_MAX_IMPORTANCE_ROWS = 12
_ROW_LABELS = {
    "family": "family",
    "metric": "metric",
    "test_score": "test score",
    "test_error": "standard error",
    "test_rows": "test rows",
    "validation_score": "validation score",
    "baseline_score": "classical baseline",
    NO_ENTANGLEMENT: "without entanglement",
    NO_CIRCUIT: "without the circuit",
    "decision_threshold": "decision threshold",
    "n_qubits": "qubits",
    "two_qubit_gates": "two-qubit gates",
    "shots": "shots",
    "device": "priced for",
    "qpu_seconds": "QPU s to train",
    "validation_qpu_seconds": "QPU s to validate",
    "qpu_seconds_per_prediction": "QPU s per prediction",
}


def build_comparison_frame(records: NamedRecords) -> pd.DataFrame:
    rows = list(map(_build_row, records.values()))
    return pd.DataFrame(rows, index=pd.Index(list(records), name="model"))


def _build_row(record: Record) -> dict[str, Any]:
    summary, cost = record.summary, record.summary.cost
    is_binary = get_decision_threshold(record) is not None
    ablation_scores = {name: ablation.score for name, ablation in summary.ablations.items()}
    values: dict[str, Any] = {
        NO_ENTANGLEMENT: ablation_scores.get(NO_ENTANGLEMENT),
        NO_CIRCUIT: ablation_scores.get(NO_CIRCUIT),
        "family": summary.settings["family"],
        "metric": summary.options.metric,
        "decision_threshold": summary.evidence.tested_threshold if is_binary else None,
        "n_qubits": record.pipeline.stage.n_qubits,
    }
    return {
        name: values[name] if name in values else getattr(summary if hasattr(summary, name) else cost, name)
        for name in _ROW_LABELS
    }


def find_incomparability(records: NamedRecords) -> str | None:
    """Return why the test scores do not rank the models, or None if they do."""
    if not _has_common_scale(records):
        return "These models differ in task, target or metric, so their scores cannot be compared."
    checksums = {record.summary.evidence.test_checksum for record in records.values()}
    if len(checksums) > 1 or None in checksums:
        verb = "may have been" if None in checksums else "were"
        return f"These models {verb} tested on different rows, so part of any difference is due to the rows."
    if is_import_path(str(next(iter(records.values())).summary.options.metric)):
        return "A model file holds only a custom metric's name, so check that these models used the same one."
    return None


def _has_common_scale(records: NamedRecords) -> bool:
    return len({(_get_problem(record), record.summary.options.metric) for record in records.values()}) == 1


def _get_problem(record: Record) -> tuple[Any, ...]:
    labels = record.labels if isinstance(record, ModelRecord) else None
    return record.task, record.schema.target, *(labels.to_array().tolist() if labels else ())


def render_comparison_page(records: NamedRecords) -> str:
    colours = dict(zip(records, PALETTE, strict=False))
    return render_page(
        f"A comparison of {pluralize(len(records), 'model')}",
        _render_verdict(records),
        _render_overview(records, colours),
        _render_scores(records, colours) if _has_common_scale(records) else None,
        *_render_class_curves(records, colours),
        _render_importances(records, colours),
    )


def _render_verdict(records: NamedRecords) -> Markup:
    texts = [
        *filter(None, [find_incomparability(records)]),
        *(f"{name}: {text}" for name, record in records.items() for text in list_warnings(record)),
    ]
    warnings = [render_html(t'<p class="warning">{text}</p>') for text in texts]
    lead = (
        render_html(t'<p class="lead">{_format_ranking(records)}</p>') if _has_common_scale(records) else None
    )
    return render_html(t'<section class="wide">{lead}{warnings}</section>')


def _format_ranking(records: NamedRecords) -> str:
    summaries = {name: record.summary for name, record in records.items()}
    first, second = sorted(summaries, key=lambda name: -summaries[name].test_score)[:2]
    best, runner_up = summaries[first], summaries[second]
    gap = best.test_score - runner_up.test_score
    if gap == 0:
        return f"{first} and {second} share the highest test score, {best.test_score:.3f} ({format_metric_name(best)})."
    # Unpaired, as a model file holds no row's prediction. On shared rows that is conservative.
    size = "more" if gap > 2 * np.hypot(best.test_error, runner_up.test_error) else "less"
    return (
        f"{first} has the highest test score, {best.test_score:.3f} ± {best.test_error:.3f} "
        f"({format_metric_name(best)}). It leads {second} by {gap:.3f}, which is {size} than two standard errors. "
        "The highest of several test scores is optimistic."
    )


def _render_name(name: str, colour: str | None = None) -> Markup:
    """It may wrap after an underscore, so that several models fit on a phone."""
    marker = render_html(t'<i style="background:{colour}"></i>') if colour else None
    parts = [render_html(t"{part}<wbr>") for part in re.split(r"(?<=_)", name)]
    return render_html(t'<span class="model">{marker}{parts}</span>')


def _render_headers(colours: Mapping[str, str]) -> list[Markup]:
    return [_render_name(name, colour) for name, colour in colours.items()]


def _render_overview(records: NamedRecords, colours: Mapping[str, str]) -> Markup:
    models = [
        _build_row(record) | {"metric": format_metric_name(record.summary)} for record in records.values()
    ]
    values_by_label = {label: [model[name] for model in models] for name, label in _ROW_LABELS.items()}
    rows = [
        [label, *(_render_name(value) if isinstance(value, str) else value for value in values)]
        for label, values in values_by_label.items()
        if any(value is not None for value in values)
    ]
    return render_section(
        "Scores, size and cost",
        "The baseline and the ablations are scored on each model's own test rows.",
        render_table(["", *_render_headers(colours)], rows, highlighted_row=2, is_wrapped=True),
        wide=True,
    )


def _render_scores(records: NamedRecords, colours: Mapping[str, str]) -> Markup:
    summaries = [record.summary for record in records.values()]
    costs = [max(1.0, summary.cost.qpu_seconds) for summary in summaries]
    intervals = [summary.test_score + summary.test_error * np.array([-1, 1]) for summary in summaries]
    chart = Chart(
        Axis("QPU seconds to train", costs, log=True),
        Axis(f"test {format_metric_name(summaries[0])}", intervals),
    )
    for (name, colour), cost, interval in zip(colours.items(), costs, intervals, strict=True):
        chart.add_line([cost, cost], interval, colour)
        chart.add_points([cost], [interval.mean()], colour, name, 5, 1)
    explanation = "Up is better and left is cheaper. Each line spans one standard error on either side."
    return render_section("Score and cost", explanation, chart.render())


def _render_class_curves(records: NamedRecords, colours: Mapping[str, str]) -> list[Markup]:
    """With more than two classes, those of the class with the lowest mean AUC."""
    series_by_class: defaultdict[int, list[LabelledCurves]] = defaultdict(list)
    for name, record in records.items():
        for curves in record.summary.evidence.class_curves:
            series_by_class[curves.class_index].append(LabelledCurves(name, colours[name], curves))
    record = next(iter(records.values()))
    if not series_by_class or len(set(map(_get_problem, records.values()))) > 1:
        return []
    assert isinstance(record, ModelRecord)
    index = min(
        series_by_class, key=lambda key: np.mean([item.curves.roc_auc for item in series_by_class[key]])
    )
    reason = ", which has the lowest AUC" * (len(series_by_class) > 1)
    subject = f"The positive class is {get_class_name(record, index)}{reason}."
    return render_curve_sections(series_by_class[index], subject)


def _render_importances(records: NamedRecords, colours: Mapping[str, str]) -> Markup:
    frame = pd.DataFrame(
        {name: build_importance_series(record).rename(str) for name, record in records.items()}
    )
    frame = frame.loc[frame.fillna(0).mean(axis=1).nlargest(_MAX_IMPORTANCE_ROWS).index]
    rows = (
        [name, *(None if pd.isna(value) else NumberText(f"{value:.0%}") for value in values)]
        for name, *values in frame.itertuples()
    )
    return render_section(
        "Feature importances",
        f"Each model's feature importances, for the {pluralize(len(frame), 'column')} with the highest mean.",
        render_table(["", *_render_headers(colours)], rows, is_wrapped=True),
        wide=True,
    )
