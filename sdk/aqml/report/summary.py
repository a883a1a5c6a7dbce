"""The summary section of a report: score, baseline comparison, ablations and hardware cost."""

import math

from aqml._utils.text import pluralize
from aqml.formats.ablations import CLASSICAL, NO_CIRCUIT, NO_ENTANGLEMENT, Ablation
from aqml.formats.model import Record, Summary
from aqml.pipeline.stages import CircuitStage
from aqml.report.ablations import format_gap, format_p_value, format_sentence, get_ablations
from aqml.report.markup import Markup, render_html
from aqml.report.thresholds import format_threshold_change

_METRIC_DESCRIPTIONS = {
    "accuracy": "The share of rows that it classed correctly",
    "balanced_accuracy": "The share of each class that it got right, averaged",
    "r2": "The share of the target's variation that it explains, where 1 is perfect",
    "silhouette": "How well the clusters stand apart, from −1 to 1",
    "roc_auc": "How often an anomaly scores above a normal row, where 0.5 is guessing",
}
# For each conclusion of an ablation: a card's headline, and a sentence about the ablated `part`.
_PART_VERDICTS = {
    "gain": ("Helps by {gap}", "{part} helps"),
    "loss": ("Hurts by {gap}", "It does better without {part}"),
    "no_difference": ("No clear gain", "There is no evidence that {part} helps"),
    "too_few_rows": ("Too few rows to tell", "There are too few test rows to show that {part} helps"),
    "equivalent": ("No gain", "{part} does not help"),
    "unavailable": ("Not tested", "Whether {part} helps was not tested"),
}
_BASELINE_VERDICTS = {
    "gain": ("Better by {gap}", "It beats the classical models that were tried."),
    "loss": ("Worse by {gap}", "A classical model does better."),
    "no_difference": ("No clear difference", "It does not clearly beat a classical model, nor lose to one."),
    "too_few_rows": (
        "Too few rows to tell",
        "They show no gain over a classical model, but are too few to rule one out.",
    ),
}
# IBM's Open plan, in each 28 days.
_FREE_PLAN_QPU_SECONDS = 600


def render_summary(record: Record) -> Markup:
    summary = record.summary
    comparison, conclusion, baseline_detail = _compare_with_baseline(summary)
    circuit_card, entanglement = None, _describe_entanglement(record)
    if isinstance(stage := record.pipeline.stage, CircuitStage):
        ablations = get_ablations(record)
        parts = {"the circuit": ablations[NO_CIRCUIT]}
        circuit_card = _render_card(
            "Circuit", *_describe_ablation(summary, ablations[NO_CIRCUIT], "the circuit")
        )
        if stage.two_qubit_gates:
            parts["entanglement"] = ablations[NO_ENTANGLEMENT]
            headline, detail = _describe_ablation(summary, ablations[NO_ENTANGLEMENT], "entanglement")
            entanglement = headline, f"{_describe_gates(stage)} {detail}"
        conclusion += f" {_format_verdict(parts)}"
    lead = (
        f"It scores {summary.test_score:.3f} ± {summary.test_error:.3f} ({format_metric_name(summary)}) on "
        f"{pluralize(summary.test_rows, 'row')} that played no part in the search. {conclusion}"
    )
    metric_description = _METRIC_DESCRIPTIONS.get(str(summary.options.metric), "Higher is better")
    if record.task == "anomaly" and summary.options.metric != "roc_auc":
        metric_description = (
            "How well it tells synthetic anomalies from normal rows, as no real ones were labelled"
        )
    cards = [
        _render_card(
            "Score",
            f"{summary.test_score:.3f} ± {summary.test_error:.3f}",
            f"{metric_description}. ± is one standard error.",
        ),
        _render_card("Against classical", comparison, baseline_detail),
        circuit_card,
        _render_card("Entanglement", *entanglement),
        _render_card("Hardware cost", *_describe_cost(record)),
    ]
    warnings = [render_html(t'<p class="warning">{text}</p>') for text in list_warnings(record)]
    return render_html(
        t'<section class="wide"><p class="lead">{lead}</p>{warnings}<div class="cards">{cards}</div></section>'
    )


def list_warnings(record: Record) -> list[str]:
    summary = record.summary
    is_chance_level = summary.test_score - 2 * summary.test_error <= _compute_chance_score(record)
    return [
        *["On these rows it is not clearly better than guessing."] * is_chance_level,
        *filter(None, [format_threshold_change(record)]),
        *(note.text for note in summary.notes if note.kind == "warning"),
    ]


def format_metric_name(summary: Summary) -> str:
    name = str(summary.options.metric).rpartition(":")[2].replace("<lambda>", "custom metric")
    name = name.rpartition(".")[2]  # of a nested function
    return {"r2": "R²"}.get(name, name.replace("roc_auc", "ROC-AUC").replace("_", " "))


def _compute_chance_score(record: Record) -> float:
    metric, class_sizes = str(record.summary.options.metric), record.summary.evidence.table.sum(axis=1)
    if "roc_auc" in metric:
        return 0.5
    if metric in ("accuracy", "balanced_accuracy") and class_sizes.any():
        return (
            float(class_sizes.max() / class_sizes.sum())
            if metric == "accuracy"
            else 1 / int((class_sizes > 0).sum())
        )
    return 0.0 if metric in ("r2", "silhouette") else -math.inf


def _render_card(title: str, headline: str, explanation: str) -> Markup:
    return render_html(
        t'<div class="card"><h2>{title}</h2><strong>{headline}</strong><p>{explanation}</p></div>'
    )


def _compare_with_baseline(summary: Summary) -> tuple[str, str, str]:
    if summary.baseline_score is None:
        return "Unknown", "It was not compared with a classical model.", "The baseline did not finish."
    ablation = summary.ablations.get(CLASSICAL, Ablation("unavailable", summary.baseline_score))
    conclusion = ablation.conclusion
    if conclusion not in _BASELINE_VERDICTS:  # there is no paired test
        difference = summary.test_score - summary.baseline_score
        is_clear = abs(difference) > 2 * summary.test_error
        conclusion = ("gain" if difference > 0 else "loss") if is_clear else "no_difference"
    headline, sentence = _BASELINE_VERDICTS[conclusion]
    detail = (
        f"The best classical model tried, {summary.baseline_name}, "
        f"scores {ablation.score:.3f} on the same rows{format_p_value(ablation)}."
    )
    return headline.format(gap=format_gap(summary, ablation)), sentence, detail


def _describe_ablation(summary: Summary, ablation: Ablation, part: str) -> tuple[str, str]:
    headline = _PART_VERDICTS[ablation.conclusion][0].format(gap=format_gap(summary, ablation))
    if ablation.reason or ablation.score is None:
        return headline, format_sentence(ablation.reason)
    return headline, f"Retrained without {part}, it scores {ablation.score:.3f}{format_p_value(ablation)}."


def _format_verdict(ablations_by_part: dict[str, Ablation]) -> str:
    """Parts with the same inconclusive result share a sentence."""
    pairs = [(part, ablation.conclusion) for part, ablation in ablations_by_part.items()]
    conclusions = {conclusion for _, conclusion in pairs}
    if len(conclusions) == 1 and conclusions <= {"no_difference", "too_few_rows", "unavailable"}:
        pairs = [(" or ".join(ablations_by_part), pairs[0][1])]
    return " ".join(
        format_sentence(_PART_VERDICTS[conclusion][1].format(part=part)) for part, conclusion in pairs
    )


def _describe_gates(stage: CircuitStage) -> str:
    gate_count = stage.circuit.n_two_qubit_gates
    return f"{pluralize(gate_count, 'gate')} link{'s' * (gate_count == 1)} its {pluralize(stage.n_qubits, 'qubit')}."


def _describe_entanglement(record: Record) -> tuple[str, str]:
    stage = record.pipeline.stage
    if not isinstance(stage, CircuitStage):
        return "No circuit", "This model runs no quantum circuit."
    qubits, gates = pluralize(stage.n_qubits, "qubit"), stage.circuit.n_two_qubit_gates
    if not gates:
        return "None", f"No gate links its {qubits}, so an ordinary computer simulates it easily at any size."
    entanglement = next(
        (c.descriptors.get("entanglement") for c in record.summary.candidates if c.selected), None
    )
    amount = (
        "" if entanglement is None else f" With random weights they reach {entanglement:.2f} of a possible 1."
    )
    return (
        "Yes" if entanglement is None or entanglement > 1e-6 else "None",
        f"{_describe_gates(stage)}{amount}",
    )


def _describe_cost(record: Record) -> tuple[str, str]:
    summary, cost = record.summary, record.summary.cost
    if not cost.circuits_per_prediction:
        return (
            "None",
            f"It needs no gate device. Training made {pluralize(cost.sampler_calls, 'sampler call')}.",
        )
    device = summary.options.device
    if summary.measured_score is None:
        provenance = "This is an estimate: it was only simulated."
    else:
        kind = "" if device.startswith("ibm:") else ", which is a simulator"
        provenance = f"It was tested on {device}{kind}; its simulated score is {summary.simulated_score:.3f}."
    seconds = cost.validation_qpu_seconds
    validation = (
        ""
        if seconds is None
        else f"After training on a simulator, validation takes {_format_duration(seconds)}. "
    )
    return f"{_format_duration(cost.qpu_seconds)} to train", (
        f"{validation}A prediction takes {cost.qpu_seconds_per_prediction:.2g} s, "
        f"on {format_priced_device(cost.device)} at {pluralize(cost.shots, 'shot')}. "
        f"The free plan has {_format_duration(_FREE_PLAN_QPU_SECONDS)} a month. {provenance}"
    )


def format_priced_device(device: str | None) -> str:
    """A device's name has a prefix, such as "fake:", and a reference chip's has none."""
    if device is None:
        return "an IBM quantum processor"
    return device if ":" in device else f"an IBM {device.capitalize()} chip"


def _format_duration(seconds: float) -> str:
    for size, unit in ((86_400, "days"), (3600, "hours"), (60, "minutes")):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.0f} seconds"
