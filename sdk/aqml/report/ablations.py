"""Presents a model's ablations as a frame, a dictionary, lines of text and a section of the report."""

import math
from typing import Any

import pandas as pd

from aqml._utils.text import pluralize
from aqml.formats.ablations import (
    ABLATION_NAMES,
    CLASSICAL,
    NO_CIRCUIT,
    NO_ENTANGLEMENT,
    SIGNIFICANCE_LEVEL,
    Ablation,
    AblationName,
    Ablations,
    GeometricDifference,
)
from aqml.formats.model import Record, Summary
from aqml.report.markup import Markup, NumberText, render_html, render_section, render_table

_LABELS = {
    NO_ENTANGLEMENT: "without entanglement",
    NO_CIRCUIT: "without the circuit",
    CLASSICAL: "classical baseline",
}
_MIN_SHOWN_P_VALUE = 0.001
# A classical kernel's error bound is at most this factor above the quantum kernel's.
_MAX_SMALL_GEOMETRIC_DIFFERENCE = 2.0


def get_ablations(record: Record) -> Ablations:
    """Return all three ablations. A file that has none still gives the baseline's score."""
    summary = record.summary
    missing = Ablation("unavailable", reason="the model file predates ablations, so search again")
    defaults = dict.fromkeys(ABLATION_NAMES, missing)
    return defaults | {CLASSICAL: missing.__replace__(score=summary.baseline_score)} | summary.ablations


def build_ablation_dict(record: Record) -> dict[str, dict[str, Any]]:
    return {
        name: {
            "score": ablation.score,
            "difference": _compute_difference(record.summary, ablation),
            "p_value": ablation.p_value,
            "conclusion": ablation.conclusion,
            "explanation": _explain_conclusion(record.summary, ablation),
        }
        for name, ablation in get_ablations(record).items()
    }


def build_ablation_frame(record: Record) -> pd.DataFrame:
    frame = pd.DataFrame.from_dict(build_ablation_dict(record), orient="index")
    return frame[["score", "difference", "p_value"]].astype(float)


def format_ablation_lines(record: Record) -> list[str]:
    summary, ablations = record.summary, get_ablations(record)
    lines = []
    for name in (CLASSICAL, NO_ENTANGLEMENT, NO_CIRCUIT):
        ablation = ablations[name]
        score = "not available" if ablation.score is None else f"{ablation.score:.3f}"
        if name == CLASSICAL and ablation.score is not None:
            score += f" ({summary.baseline_name})"
        lines.append(
            f"{_LABELS[name]}: {score}; {_explain_conclusion(summary, ablation)}{format_p_value(ablation)}"
        )
    if difference := summary.geometric_difference:
        lines.append(f"geometric difference: {_format_geometric_difference(difference)}")
    return lines


def format_p_value(ablation: Ablation) -> str:
    """Return a parenthesis to append to the conclusion. The stored p-value does not test a loss."""
    if ablation.p_value is None or ablation.conclusion in ("equivalent", "loss"):
        return ""
    is_small = ablation.p_value < _MIN_SHOWN_P_VALUE
    return f" (p < {_MIN_SHOWN_P_VALUE})" if is_small else f" (p = {ablation.p_value:.3f})"


def format_gap(summary: Summary, ablation: Ablation) -> str:
    """Return the size of the difference. A significant one is never rounded to 0."""
    gap = abs(_compute_difference(summary, ablation) or 0.0)
    return f"{gap:.3f}" if gap >= 0.001 else "under 0.001"


def render_ablations(record: Record) -> Markup:
    summary, ablations = record.summary, get_ablations(record)
    rows = [["This model", summary.test_score, None, None]]
    rows += [_build_table_row(summary, name, ablation) for name, ablation in ablations.items()]
    explanation = (
        f"The same design without its two-qubit gates, the same kind of readout with no circuit, and the best "
        f"classical model, on the same {pluralize(summary.test_rows, 'test row')}. The difference is this model's "
        f"score minus the other. p is the chance of so large a gain if the two were equally good, and under "
        f"{SIGNIFICANCE_LEVEL} is significant."
    )
    table = render_table(["model", "score", "difference", "p"], rows, 0, is_wrapped=True)
    difference = summary.geometric_difference
    footer = (
        render_html(t"<p class='footnote'>{_explain_geometric_difference(difference)}</p>")
        if difference
        else None
    )
    return render_section("What the circuit adds", explanation, table, footer, wide=True)


def _build_table_row(summary: Summary, name: AblationName, ablation: Ablation) -> list[Any]:
    label = _LABELS[name].capitalize()
    if name == CLASSICAL and ablation.score is not None:
        label += f" ({summary.baseline_name})"
    explanation = format_sentence(_explain_conclusion(summary, ablation))
    is_small = ablation.p_value is not None and ablation.p_value < _MIN_SHOWN_P_VALUE
    return [
        render_html(t"{label}<small>{explanation}</small>"),
        ablation.score,
        _compute_difference(summary, ablation),
        NumberText(f"< {_MIN_SHOWN_P_VALUE}") if is_small else ablation.p_value,
    ]


def format_sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:]}."


def _compute_difference(summary: Summary, ablation: Ablation) -> float | None:
    return None if ablation.score is None else summary.test_score - ablation.score


def _explain_conclusion(summary: Summary, ablation: Ablation) -> str:
    match ablation.conclusion:
        case "gain":
            return f"the model is better by {format_gap(summary, ablation)}"
        case "loss":
            return f"the model is worse by {format_gap(summary, ablation)}"
        case "no_difference":
            return "no significant difference"
        case "too_few_rows":
            return "too few independent test rows to show a gain"
        case "equivalent":
            return f"no gain, as {ablation.reason}"
        case "unavailable":
            return f"not compared: {ablation.reason}"


def _format_geometric_difference(difference: GeometricDifference) -> str:
    limit = math.sqrt(difference.row_count)
    return f"{difference.value:.1f} of a possible {limit:.1f}, on {pluralize(difference.row_count, 'row')}"


def _explain_geometric_difference(difference: GeometricDifference) -> str:
    meaning = (
        "That is small, which suggests that a classical kernel can learn any target about as well."
        if difference.value < _MAX_SMALL_GEOMETRIC_DIFFERENCE
        else "That leaves room for a target that this kernel learns better, but does not show that yours is one."
    )
    return (
        "The geometric difference (Huang et al.) between its kernel and the nearest classical one is "
        f"{_format_geometric_difference(difference)}. {meaning}"
    )
