"""The page that `aqml report` writes."""

import numpy as np
import pandas as pd

from aqml import export
from aqml._utils.text import pluralize
from aqml.formats.model import ModelRecord, Record
from aqml.pipeline.stages import Measurement, Overlap
from aqml.report.ablations import render_ablations
from aqml.report.charts import ACCENT, MAIN, MUTED, Axis, Chart, render_ranked_bars
from aqml.report.curves import render_class_curves, render_loss_history
from aqml.report.events import render_events
from aqml.report.markup import Markup, render_html, render_page, render_section, render_table
from aqml.report.presentation import build_leaderboard
from aqml.report.structure import render_qubit_columns, render_steps
from aqml.report.summary import format_metric_name, render_summary
from aqml.report.task_figures import render_task_figure

_MAX_LEADERBOARD_ROWS, _MAX_IMPORTANCE_BARS, _MAX_CIRCUIT_LINES = 15, 12, 70
_LEADERBOARD_HEADERS = {
    "trial": "trial",
    "family": "family",
    "score": "validation",
    "score_error": "±",
    "finalist_score": "second validation",
    "qpu_seconds": "QPU s",
    "training_circuits": "circuits",
    "n_qubits": "qubits",
    "two_qubit_gates": "two-qubit gates",
    "embedding": "embedding",
}


def render_model_page(record: Record) -> str:
    leaderboard = build_leaderboard(record.summary.candidates)
    complete = leaderboard[leaderboard["state"] == "complete"] if len(leaderboard) else leaderboard
    score_title = (
        f"validation {format_metric_name(record.summary)}"
        if record.task != "anomaly"
        else "validation ROC-AUC"
    )
    notes = [render_html(t"<li>{note.text}</li>") for note in record.summary.notes]
    return render_page(
        _format_title(record),
        render_summary(record),
        render_ablations(record),
        render_task_figure(record),
        render_events(record),
        _render_importances(record),
        *render_class_curves(record),
        render_loss_history(record),
        *(
            [
                _render_pareto_front(complete, score_title),
                _render_progress(complete, score_title, len(leaderboard)),
            ]
            if len(complete)
            else []
        ),
        *([render_steps(record), render_qubit_columns(record)] if isinstance(record, ModelRecord) else []),
        _render_circuit(record),
        _render_leaderboard(record, complete) if len(complete) else None,
        render_section("What was read", "", render_html(t"<ul>{notes}</ul>"), wide=True),
    )


def _format_title(record: Record) -> str:
    target = record.schema.target
    if record.task in ("anomaly", "clustering"):
        return "An anomaly detector" if record.task == "anomaly" else "A clustering model"
    return f"A model that predicts {target}" if target else f"A {record.task} model"


def _create_score_axis(complete: pd.DataFrame, title: str) -> Axis:
    """Low outliers would compress the other scores, so they are clipped to the lower edge."""
    scores = complete["score"]
    return Axis(
        title, scores[(scores >= scores.quantile(0.15)) | complete["on_front"] | complete["selected"]]
    )


def _render_pareto_front(complete: pd.DataFrame, score_title: str) -> Markup:
    points = complete.assign(cost=complete["qpu_seconds"].clip(lower=1)).sort_values(["cost", "score"])
    chart = Chart(
        Axis("QPU seconds to train", points["cost"], log=True), _create_score_axis(complete, score_title)
    )
    front, selected = points[points["on_front"]], points[points["selected"]]
    chart.add_points(points["cost"], points["score"], MUTED, "candidate")
    chart.add_line(np.repeat(front["cost"], 2)[1:], np.repeat(front["score"], 2)[:-1], MAIN)
    chart.add_points(front["cost"], front["score"], MAIN, "on the front", 4, 1)
    chart.add_points(selected["cost"], selected["score"], ACCENT, "this model", 6, 1)
    explanation = (
        "Up is better and left is cheaper. No candidate beats one on the front at both. "
        "The winner is chosen after a second validation of the finalists."
    )
    return render_section("Score and cost", explanation, chart.render())


def _render_progress(complete: pd.DataFrame, score_title: str, n_trials: int) -> Markup:
    points = complete.sort_values("trial")
    chart = Chart(Axis("trial", [0, max(5, n_trials - 1)]), _create_score_axis(complete, score_title))
    chart.add_points(points["trial"], points["score"], MUTED, "candidate")
    chart.add_line(points["trial"], points["score"].cummax(), MAIN, "best so far")
    explanation = (
        f"Of {pluralize(n_trials, 'candidate')}, {len(points):,} were validated in full. "
        "If the line still rises, try more."
    )
    return render_section("Search progress", explanation, chart.render())


def _render_circuit(record: Record) -> Markup | None:
    stage = record.pipeline.stage
    if not isinstance(stage, Measurement | Overlap):
        return None
    lines = export.draw(stage).splitlines()
    if len(lines) > _MAX_CIRCUIT_LINES:
        lines[_MAX_CIRCUIT_LINES:] = ["… model.draw() has the rest."]
    family = str(record.summary.settings["family"]).replace("_", " ")
    explanation = (
        f"A {family} model. Each line is a qubit, read from left to right. RX, RY and "
        "RZ turn it, by a fixed angle or by one of the row's inputs x. A ● makes one qubit steer another."
    )
    return render_section(
        "The circuit", explanation, render_html(t"<pre>{'\n'.join(lines)}</pre>"), wide=True
    )


def _render_importances(record: Record) -> Markup:
    importances, columns = record.summary.evidence.importance, record.schema.columns
    top_indices = [
        index
        for index in np.argsort(-importances, kind="stable")[:_MAX_IMPORTANCE_BARS]
        if importances[index] > 0
    ]
    explanation = (
        "Each column's share in what makes the strangest rows strange."
        if record.task == "anomaly"
        else "Each column's share in how much the answers change when it takes another row's value."
    )
    omitted_text = f" Not shown: {pluralize(len(importances) - len(top_indices), 'column')}." * (
        len(top_indices) < len(importances)
    )
    bars = render_ranked_bars(
        [columns[index].name for index in top_indices], importances[top_indices].tolist()
    )
    return render_section("Feature importances", explanation + omitted_text, bars)


def _render_leaderboard(record: Record, complete: pd.DataFrame) -> Markup:
    top_rows = complete[(np.arange(len(complete)) < _MAX_LEADERBOARD_ROWS) | complete["on_front"]]
    is_stored = top_rows["trial"].isin(record.alternatives).map({True: "yes", False: ""})
    rows = top_rows.reindex(columns=list(_LEADERBOARD_HEADERS)).assign(kept=is_stored)
    rows = rows.astype(dict.fromkeys(("training_circuits", "n_qubits", "two_qubit_gates"), int)).astype(
        object
    )
    explanation = (
        "This model, then the best candidates and the front. The search chose by these scores, so they flatter. "
        "To use one that is kept in this file: aqml front MODEL --trial N -o other.aqml"
    )
    return render_section(
        "Leaderboard",
        explanation,
        render_table([*_LEADERBOARD_HEADERS.values(), "kept"], rows.to_numpy().tolist(), highlighted_row=0),
        wide=True,
    )
