"""The figure that shows each task's results."""

import numpy as np
import pandas as pd

from aqml.formats.model import DetectorRecord, ModelRecord, Record
from aqml.report.charts import ACCENT, MAIN, MUTED, PALETTE, Axis, Chart
from aqml.report.markup import Markup, render_html, render_section, render_table

_MAX_CLASSES_DRAWN = 20


def render_task_figure(record: Record) -> Markup | None:
    if not len(record.summary.evidence.table):  # too few test rows to form a group
        return None
    if isinstance(record, DetectorRecord):
        return _render_timeline(record)
    return (
        _render_confusion_matrix(record)
        if record.labels
        else _render_residuals(record)
        if record.task == "regression"
        else _render_clusters(record)
    )


def _render_confusion_matrix(record: ModelRecord) -> Markup:
    assert record.labels
    counts, names = record.summary.evidence.table, list(map(str, record.labels.to_array()))
    error_counts = counts.sum(axis=1) + counts.sum(axis=0) - 2 * counts.diagonal()
    class_indices = np.sort(np.argsort(-error_counts, kind="stable")[:_MAX_CLASSES_DRAWN]).tolist()

    def render_cell(true_index: int, predicted_index: int) -> Markup:
        value, hue = counts[true_index, predicted_index], MAIN if true_index == predicted_index else ACCENT
        intensity = (10 + 35 * value / counts[true_index].sum()) if value > 0 else 0
        return render_html(
            t'<span class="heat" style="background:color-mix(in srgb,{hue} {intensity:.0f}%,#fff)">{value:,.0f}</span>'
        )

    rows = (
        [names[true_index], *(render_cell(true_index, predicted_index) for predicted_index in class_indices)]
        for true_index in class_indices
    )
    truncation_text = f" These are the {len(class_indices)} classes with the most mistakes." * (
        len(class_indices) < len(names)
    )
    threshold = record.summary.evidence.tested_threshold
    threshold_text = f" It answered {names[-1]} above a probability of {threshold:.3g}." * (len(names) == 2)
    return render_section(
        "Confusion matrix",
        "Test rows, by their true class (down) and the model's answer (across). "
        f"Orange cells are mistakes.{threshold_text}{truncation_text}",
        render_table(["", *(names[index] for index in class_indices)], rows),
        wide=len(class_indices) > 6,
    )


def _render_residuals(record: ModelRecord) -> Markup:
    y_true, y_pred, *grouped_errors = record.summary.evidence.table.T
    mean_errors = y_true - y_pred
    rms_errors = grouped_errors[0] if grouped_errors else np.abs(mean_errors)
    chart = Chart(Axis("prediction", y_pred), Axis("target − prediction", [*rms_errors, *-rms_errors]))
    chart.add_horizontal_line(0, MUTED)
    if grouped_errors:
        chart.add_line(y_pred, rms_errors, ACCENT, "± root-mean-square error")
        chart.add_line(y_pred, -rms_errors, ACCENT)
    chart.add_points(y_pred, mean_errors, MAIN, "mean error" * bool(grouped_errors))
    return render_section(
        "Errors",
        f"Each dot is {'a group of test rows with similar predictions' if grouped_errors else 'a test row'}. "
        f"The root-mean-square error is {np.sqrt(np.mean(np.square(rms_errors))):.3g}. "
        "A good model leaves an even band around zero.",
        chart.render(),
    )


def _render_clusters(record: ModelRecord) -> Markup:
    xs, ys, clusters = record.summary.evidence.table.T
    chart = Chart(Axis("first principal axis", xs), Axis("second principal axis", ys))
    for index, cluster in enumerate(np.unique(clusters)):
        members = clusters == cluster
        chart.add_points(xs[members], ys[members], PALETTE[index % len(PALETTE)], f"cluster {cluster:.0f}", 4)
    return render_section(
        "Clusters",
        "Groups of similar test rows, in the two directions in which they differ most.",
        chart.render(),
    )


def _render_timeline(record: DetectorRecord) -> Markup:
    positions, scores, labels = record.summary.evidence.table.T
    threshold, time_column = (
        record.thresholds.compute_threshold(record.contamination),
        record.schema.columns[-1],
    )
    x_axis = Axis(time_column.name if record.pipeline.baselines else "row", positions)
    if record.pipeline.baselines and time_column.kind == "date":
        date_format = (
            "%Y-%m-%d"
            if np.ptp(positions) > 8
            else "%d %b %H:%M"
            if np.ptp(positions) > 0.005
            else "%H:%M:%S"
        )
        x_axis.n_ticks = 3
        x_axis.format_tick = lambda days: pd.Timestamp(days, unit="D").strftime(date_format)
    chart = Chart(x_axis, Axis("score", [*scores, threshold], log=scores.max() > 8 * threshold))
    alarms = scores > threshold
    chart.add_points(positions[labels > 0], scores[labels > 0], "#ffd43b", "labelled as an anomaly", 6, 0.6)
    chart.add_points(positions[~alarms], scores[~alarms], MAIN, "normal", 2)
    chart.add_points(positions[alarms], scores[alarms], ACCENT, "alarm", 2.5, 1)
    chart.add_horizontal_line(threshold, "var(--ink)", "threshold")
    explanation = "The highest score in each run of consecutive training rows. Higher is stranger."
    return render_section("Scores and alarms", explanation, chart.render())
