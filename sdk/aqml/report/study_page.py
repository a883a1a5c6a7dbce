"""The page that `aqml study` writes."""

import numpy as np
import pandas as pd

from aqml.report.charts import PALETTE, Axis, Chart
from aqml.report.markup import Markup, render_html, render_page, render_section, render_table

_METRIC_LABELS = {"precision": "precision", "recall": "recall", "f1": "F1"}


def format_study_summary(results: pd.DataFrame) -> str:
    circuits, controls = results[results["embedding"] != ""], results[results["embedding"] == ""]
    best, best_control_f1 = str(circuits["f1"].idxmax()), controls["f1"].max()
    return (
        f"{(circuits['f1'] > best_control_f1).sum()} of {len(circuits)} circuits have a higher F1 than the better "
        f"control, which has {best_control_f1:.3f}. The circuits average {circuits['f1'].mean():.3f}. "
        f"The best, number {best}, has {circuits['f1'].max():.3f}; "
        "it is picked on the test rows, so that figure flatters it."
    )


def render_study_page(
    title: str, results: pd.DataFrame, correlations: dict[str, pd.DataFrame], method: str
) -> str:
    positions, names = np.arange(len(results)), list(results.index)
    labels = [{"paper_plain": "P", "paper_classical": "C"}.get(name, str(name)) for name in names]
    axis_title = "circuit (P: plain autoencoder; C: 4-16-4 classical layers)"
    axis = Axis(axis_title, [0, len(names) - 1], format_tick=lambda position: labels[round(position)])
    chart = Chart(axis, Axis("mean over seeds", [0, 1]), width=1100)
    for index, (metric, name) in enumerate(_METRIC_LABELS.items()):
        chart.add_bars(positions + (index - 1) / 4, results[metric], PALETTE[index], name, 240 / len(names))
    chart.add_horizontal_line(
        results.loc[results["embedding"] == "", "f1"].max(), "var(--ink)", "F1 of the better control"
    )
    return render_page(
        title,
        render_html(t'<section class="wide"><p class="lead">{format_study_summary(results)}</p></section>'),
        render_section("Precision, recall and F1", method, chart.render(positions.tolist()), wide=True),
        *(
            render_section(
                f"Correlation with the descriptors: {name}",
                "Pearson's r over the circuits.",
                _render_frame(frame),
                wide=True,
            )
            for name, frame in correlations.items()
        ),
        render_section("Every model", "Means over the seeds.", _render_frame(results), wide=True),
    )


def _render_frame(frame: pd.DataFrame) -> Markup:
    rows = ([str(name).replace("_", " "), *row] for name, *row in frame.astype(object).itertuples())
    return render_table(["", *(name.replace("_", " ") for name in frame.columns)], rows)
