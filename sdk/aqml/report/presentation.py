"""Formats a record as summary text, a dictionary and a leaderboard."""

from collections.abc import Sequence
from typing import Any

import msgspec
import pandas as pd

from aqml._utils.text import pluralize
from aqml.formats.model import Candidate, Record
from aqml.pipeline.stages import CircuitStage
from aqml.report.ablations import build_ablation_dict, format_ablation_lines
from aqml.report.summary import format_priced_device
from aqml.report.thresholds import format_threshold_lines, get_decision_threshold

_PRICES = ("qpu_seconds", "validation_qpu_seconds", "qpu_seconds_per_prediction")
_COST_COLUMNS = ("training_circuits", "circuits_per_prediction", *_PRICES[:2], "tiles", "two_qubit_gates")
# The leaderboard's other columns are settings and descriptors.
RESULT_COLUMNS = (*_COST_COLUMNS, *Candidate.__struct_fields__)


def format_summary(record: Record) -> str:
    summary, stage = record.summary, record.pipeline.stage
    cost = summary.cost
    lines = [
        f"{summary.settings['family']} {record.task} {'detector' if record.task == 'anomaly' else 'model'}"
    ]
    if not isinstance(stage, CircuitStage):
        cost_text = "no circuits" + f", {cost.sampler_calls:,} sampler calls" * bool(cost.sampler_calls)
    else:
        qubits, gates = pluralize(stage.n_qubits, "qubit"), pluralize(cost.two_qubit_gates, "two-qubit gate")
        lines[0] += f" on {qubits}, with {gates}"
        cost_text = (
            f"{cost.training_circuits:,} circuits to train (about {cost.qpu_seconds:,.0f} QPU s) and "
            f"{cost.circuits_per_prediction:,} per prediction, at {cost.shots:,} shots"
        )
        if cost.validation_qpu_seconds is not None:
            cost_text += (
                f"\n  trained on the simulator: {cost.validation_qpu_seconds:,.0f} QPU s to validate and "
                f"{cost.qpu_seconds_per_prediction:.2g} per prediction, on {format_priced_device(cost.device)}"
            )
    comparisons = format_ablation_lines(record)
    lines += [
        f"  test {summary.options.metric}: {summary.test_score:.3f} ± {summary.test_error:.3f} "
        f"on {summary.test_rows:,} unseen rows",
        *(f"  {line}" for line in (*format_threshold_lines(record), *comparisons)),
        f"  hardware cost: {cost_text}",
    ]
    if summary.simulated_score is not None:
        measured = (
            "not measured" if summary.measured_score is None else f"measured {summary.measured_score:.3f}"
        )
        usage = (
            f"would send {summary.device_quote}" if summary.device_quote else f"sent {summary.device_usage}"
        )
        lines.append(
            f"  {summary.options.device}: simulated {summary.simulated_score:.3f}, {measured}; {usage}"
        )
    if summary.met_min_score is not None:
        lines.append(
            f"  min_score {summary.options.min_score:g}: {'met' if summary.met_min_score else 'NOT met'}"
        )
    return "\n".join(lines)


def build_summary_dict(record: Record) -> dict[str, Any]:
    summary = record.summary
    excluded_fields = (
        "options",
        "cost",
        "candidates",
        "evidence",
        "embeddings",
        "layers",
        "loss_history",
        "origin",
    )
    return {
        "task": record.task,
        "family": summary.settings["family"],
        "n_qubits": record.pipeline.stage.n_qubits,
        "metric": summary.options.metric,
        "decision_threshold": get_decision_threshold(record),
        **{
            name: msgspec.to_builtins(getattr(summary, name))
            for name in summary.__struct_fields__
            if name not in excluded_fields
        },
        "ablations": build_ablation_dict(record),
        "notes": tuple(note.text for note in summary.notes),
        "cost": msgspec.structs.asdict(summary.cost)
        | {name: getattr(summary.cost, name) for name in _PRICES},
    }


def build_candidate_row(candidate: Candidate) -> dict[str, Any]:
    fields = msgspec.structs.asdict(candidate)
    settings, cost = fields.pop("settings"), fields.pop("cost")
    fields |= fields.pop("descriptors")
    first_columns = {"trial": candidate.trial, "family": settings["family"], "score": candidate.score}
    return first_columns | {name: getattr(cost, name, None) for name in _COST_COLUMNS} | fields | settings


def build_leaderboard(candidates: Sequence[Candidate]) -> pd.DataFrame:
    frame = pd.DataFrame(map(build_candidate_row, candidates))
    # A pruned candidate's score comes from fewer rows, so it does not rank among the others.
    keys = frame.assign(complete=frame["state"] == "complete")
    order = keys.sort_values(["selected", "complete", "score"], ascending=False, kind="stable").index
    return frame.loc[order].reset_index(drop=True)
