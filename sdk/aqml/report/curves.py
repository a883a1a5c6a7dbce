"""ROC, precision-recall, calibration and training curves."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from aqml.formats.curves import ClassCurves
from aqml.formats.model import ModelRecord, Record
from aqml.report.charts import ACCENT, MUTED, PALETTE, Axis, Chart
from aqml.report.markup import Markup, render_section

_MAX_CLASSES_DRAWN = 6
_SMOOTHING_WINDOW = 9
_LOG_AXIS_RATIO = 30


class LabelledCurves(NamedTuple):
    label: str
    colour: str
    curves: ClassCurves


def get_class_name(record: ModelRecord, class_index: int) -> str:
    assert record.labels
    return str(record.labels.to_array()[class_index])


def render_class_curves(record: Record) -> list[Markup]:
    class_curves = record.summary.evidence.class_curves
    if not (isinstance(record, ModelRecord) and class_curves):
        return []
    drawn = sorted(class_curves, key=lambda curves: curves.roc_auc)[:_MAX_CLASSES_DRAWN]
    series = [
        LabelledCurves(get_class_name(record, curves.class_index), colour, curves)
        for curves, colour in zip(sorted(drawn, key=lambda curves: curves.class_index), PALETTE, strict=False)
    ]
    if len(class_curves) == 1:
        subject = f"The positive class is {series[0].label}."
    elif len(drawn) < len(class_curves):
        subject = f"The {len(drawn)} classes with the lowest AUC, each against the others."
    else:
        subject = "Each class against the others."
    return render_curve_sections(series, subject)


def render_curve_sections(series: Sequence[LabelledCurves], subject: str) -> list[Markup]:
    """`subject` says which class is positive."""
    point_text = " The dot marks the decision threshold that was tested." * bool(
        series[0].curves.operating_point
    )
    return [
        render_section(
            "ROC curve",
            f"Test rows, at every threshold. {subject} The dashed line is guessing.{point_text}",
            _render_roc(series),
        ),
        render_section(
            "Precision and recall",
            "The fraction of positive predictions that are right, by the fraction of positive rows that are found. "
            f"AP is the average precision.{point_text}",
            _render_precision_recall(series),
        ),
        render_section(
            "Calibration",
            "Each dot is a group of test rows with similar probabilities. "
            "On the dashed line, a probability of 0.3 comes true in 30% of the rows.",
            _render_calibration(series),
        ),
    ]


def _render_roc(series: Sequence[LabelledCurves]) -> Markup:
    chart = Chart(Axis("false positive rate", [0, 1]), Axis("true positive rate", [0, 1]))
    chart.add_line([0, 1], [0, 1], MUTED, dashed=True)
    for label, colour, curves in series:
        counts = np.array([(0, *curves.false_positives), (0, *curves.true_positives)])
        rates = counts / counts[:, -1:]
        chart.add_line(rates[0], rates[1], colour, f"{label}: AUC {curves.roc_auc:.3f}")
        if point := curves.operating_point:
            xs, ys = np.array(point)[:, None] / counts[:, -1:]
            chart.add_points(xs, ys, colour if len(series) > 1 else ACCENT, radius=5, opacity=1)
    return chart.render()


def _render_precision_recall(series: Sequence[LabelledCurves]) -> Markup:
    chart = Chart(Axis("recall", [0, 1]), Axis("precision", [0, 1]))
    for label, colour, curves in series:
        true_positives = np.array(curves.true_positives)
        recalls = np.append(0, true_positives / true_positives[-1])
        precisions = true_positives / (true_positives + curves.false_positives)
        # Steps, as linear interpolation overstates precision.
        name = f"{label}: AP {curves.average_precision:.3f}"
        chart.add_line(np.repeat(recalls, 2)[1:-1], np.repeat(precisions, 2), colour, name)
        if (point := curves.operating_point) and sum(point):
            xs, ys = [point[1] / true_positives[-1]], [point[1] / sum(point)]
            chart.add_points(xs, ys, colour if len(series) > 1 else ACCENT, radius=5, opacity=1)
    return chart.render()


def _render_calibration(series: Sequence[LabelledCurves]) -> Markup:
    # A rare class has only small probabilities.
    values = [
        value for item in series for value in (*item.curves.mean_probabilities, *item.curves.frequencies)
    ]
    limits = [0, min(1.0, 1.1 * max([0.01, *values]))]
    chart = Chart(Axis("mean predicted probability", limits), Axis("observed frequency", limits))
    chart.add_line(limits, limits, MUTED, dashed=True)
    for label, colour, curves in series:
        chart.add_line(curves.mean_probabilities, curves.frequencies, colour)
        chart.add_points(curves.mean_probabilities, curves.frequencies, colour, label, opacity=1)
    return chart.render()


def render_loss_history(record: Record) -> Markup | None:
    if not (history := record.summary.loss_history):
        return None
    losses = [loss for curve in history for loss in curve.losses]
    last_step = max(curve.steps[-1] for curve in history)
    chart = Chart(
        Axis("step", [0, max(5, last_step)]),
        Axis("training loss", losses, log=0 < _LOG_AXIS_RATIO * min(losses) < max(losses)),
    )
    for index, curve in enumerate(history):
        colour = PALETTE[index % len(PALETTE)]
        chart.add_points(curve.steps, curve.losses, colour, radius=2, opacity=0.35)
        chart.add_line(curve.steps, _smooth_losses(curve.losses), colour, curve.phase * (len(history) > 1))
    explanation = (
        "The loss that the final fit minimised. Each dot is a step on a batch of training rows, and the line is "
        "their trend. It shows convergence, and not the error on new rows."
    )
    return render_section("Training loss", explanation, chart.render())


def _smooth_losses(losses: Sequence[float]) -> Sequence[float]:
    """Return a moving average. Losses that only fall are from all rows, and have no batch noise."""
    series = pd.Series(losses)
    if series.is_monotonic_decreasing:
        return losses
    return series.rolling(_SMOOTHING_WINDOW, min_periods=1, center=True).mean().tolist()
