"""The report's sections on a model's steps with their parameter counts, and on the columns that each qubit reads."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from aqml._utils.arrays import Floats
from aqml._utils.text import pluralize
from aqml.circuit import Circuit
from aqml.formats.model import ModelRecord
from aqml.pipeline.predictor import ModelPredictor
from aqml.pipeline.preprocessing import Preprocessor
from aqml.pipeline.stages import CircuitStage, Measurement, Overlap
from aqml.report.markup import Markup, render_html, render_section, render_table

_MAX_NAMED_COLUMNS = 6
_MAX_EXPANDED_ENTRIES = 24


class Step(NamedTuple):
    position: str
    description: str
    parameter_count: int


def list_steps(record: ModelRecord) -> list[Step]:
    """Return the steps of a prediction in order. A parameter is a stored number that was derived from the data."""
    predictor = record.pipeline
    return [
        *(Step("Before", *step) for step in _list_preprocessing_steps(predictor.preprocessor)),
        *_list_stage_steps(predictor),
        *(Step("After", *step) for step in _list_readout_steps(record)),
    ]


def _count_parameters(value: Any) -> int:
    """Count the finite floats in `value`, at any depth. Integers are indices."""
    if isinstance(value, np.ndarray):
        return int(np.isfinite(value).sum()) * (value.dtype.kind == "f")
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.astuple(value)
    return sum(map(_count_parameters, value)) if isinstance(value, tuple) else isinstance(value, float)


def _list_preprocessing_steps(preprocessor: Preprocessor) -> Iterator[tuple[str, int]]:
    expansion, scaling, projection = preprocessor.expansion, preprocessor.scaling, preprocessor.projection
    columns, values = (
        pluralize(len(set(expansion.sources)), "column"),
        pluralize(len(expansion.sources), "number"),
    )
    yield f"Fill missing values, and encode {columns} as {values}", _count_parameters(expansion)
    limits = preprocessor.low, preprocessor.high, preprocessor.ranges
    if scaling.knots is None and not scaling.centre.any() and (scaling.gain == 1).all():
        yield "Leave each number unscaled", _count_parameters(limits)
    else:
        verbs = "Scale and clip" if scaling.knots is None else "Warp, scale and clip"
        yield f"{verbs} each number", _count_parameters((scaling, *limits))
    if projection is not None:
        yield f"Project them linearly to {pluralize(projection.shape[1], 'feature')}", projection.size


def _list_stage_steps(predictor: ModelPredictor) -> Iterator[Step]:
    stage = predictor.stage
    if not isinstance(stage, Measurement | Overlap):
        yield Step(
            "No circuit", "A binary encoder and a restricted Boltzmann machine", _count_parameters(stage)
        )
        return
    circuit = stage.circuit
    # A gate whose angle is a trained sum of several inputs hides a classical linear layer.
    sums = ([term for term in gate.angle if None not in (term.input, term.weight)] for gate in circuit.gates)
    mixing_weights = {
        term.weight for terms in sums if len({term.input for term in terms}) > 1 for term in terms
    }
    if mixing_weights:
        yield Step("Before", "Mix the features into angles by a trained linear map", len(mixing_weights))
    description = (
        f"{pluralize(len(circuit.gates), 'gate')} on {pluralize(circuit.n_qubits, 'qubit')}, "
        f"with {pluralize(circuit.n_two_qubit_gates, 'two-qubit gate')}"
    )
    if isinstance(stage, Measurement):
        description += f"; measure {pluralize(len(stage.observables), 'value')}"
    yield Step("Circuit", description, circuit.n_weights - len(mixing_weights))
    if isinstance(stage, Overlap):
        landmarks = pluralize(len(stage.stored), "landmark")
        yield Step("Circuit", f"Measure the overlap with each of {landmarks}", stage.stored.size)


def _list_readout_steps(record: ModelRecord) -> Iterator[tuple[str, int]]:
    readout, extrapolation = record.pipeline.readout, record.pipeline.extrapolation
    if kernel := readout.kernel:
        yield f"A Gaussian kernel at {pluralize(len(kernel.centres), 'landmark')}", _count_parameters(kernel)
    if ensemble := readout.ensemble:
        kernels, landmarks = (
            pluralize(len(ensemble.kernels), "kernel"),
            pluralize(len(ensemble.landmarks), "landmark"),
        )
        yield f"Decode the features, and evaluate {kernels} at {landmarks}", _count_parameters(ensemble)
    values, scores = pluralize(len(readout.coefficients), "value"), pluralize(len(readout.intercept), "score")
    yield f"A linear map from {values} to {scores}", readout.coefficients.size + readout.intercept.size
    if extrapolation:
        slopes = extrapolation.lower_slopes, extrapolation.upper_slopes
        yield "Continue the trend outside the training range", _count_parameters(slopes)
    if record.task == "classification":
        yield "Calibrate the probabilities", _count_parameters(record.calibration)


def render_steps(record: ModelRecord) -> Markup:
    steps = list_steps(record)
    before, circuit, after = (
        sum(step.parameter_count for step in steps if step.position == position)
        for position in ("Before", "Circuit", "After")
    )
    explanation = (
        f"Classical steps hold {pluralize(before, 'parameter')} before the circuit and {after:,} after it. "
        f"The circuit has {circuit:,}{', its landmarks included' * isinstance(record.pipeline.stage, Overlap)}."
        if isinstance(record.pipeline.stage, CircuitStage)
        else "Every step is classical."
    )
    table = render_table(["position", "step", "parameters"], steps, is_wrapped=True)
    return render_section("From a row to a prediction", explanation, table, wide=True)


def find_qubit_columns(record: ModelRecord) -> list[list[int]]:
    """For each qubit, return the indices of the columns that its gates' angles depend on, the strongest first."""
    stage, preprocessor = record.pipeline.stage, record.pipeline.preprocessor
    assert isinstance(stage, CircuitStage)
    sources, projection = preprocessor.expansion.sources, preprocessor.projection
    feature_count = len(sources) if projection is None else projection.shape[1]
    strengths = _compute_feature_strengths(stage.circuit, stage.weights, feature_count)
    if projection is not None:
        strengths = strengths @ np.abs(projection).T
    strengths *= preprocessor.scaling.gain != 0  # a constant column reaches no qubit
    by_column = np.array([np.bincount(sources, row) for row in strengths])
    return [np.argsort(-row, kind="stable")[: np.count_nonzero(row)].tolist() for row in by_column]


def _compute_feature_strengths(circuit: Circuit, weights: Floats, feature_count: int) -> Floats:
    """Return qubits × features: the summed magnitudes of the factors with which a feature enters a qubit's gates."""
    input_features = [list(item.features) for item in circuit.inputs for _ in range(item.width)]
    strengths = np.zeros((circuit.n_qubits, feature_count))
    for gate in circuit.gates:
        for factor, source, weight in gate.angle:
            if source is not None:
                magnitude = abs(factor * (1.0 if weight is None else weights[weight]))
                strengths[np.ix_(gate.wires, input_features[source])] += magnitude
    return strengths


def render_qubit_columns(record: ModelRecord) -> Markup | None:
    if not isinstance(record.pipeline.stage, CircuitStage):
        return None
    qubits_by_columns: dict[tuple[int, ...], list[int]] = {}
    for qubit, indices in enumerate(find_qubit_columns(record)):
        qubits_by_columns.setdefault(tuple(indices), []).append(qubit)
    entries = [
        render_html(t"<li><b>{_format_qubits(qubits)}</b> {_render_column_names(record, indices)}</li>")
        for indices, qubits in qubits_by_columns.items()
    ]
    shown, collapsed = entries[:_MAX_EXPANDED_ENTRIES], entries[_MAX_EXPANDED_ENTRIES:]
    collapsed_count = sum(map(len, list(qubits_by_columns.values())[_MAX_EXPANDED_ENTRIES:]))
    label = pluralize(collapsed_count, "more qubit")
    details = render_html(t'<details><summary>{label}</summary><ul class="qubits">{collapsed}</ul></details>')
    explanation = "The columns that set the angles of each qubit's gates, the most heavily weighted first."
    names = [column.name for column in record.schema.columns]
    unread_count = len(set(names) - {names[index] for indices in qubits_by_columns for index in indices})
    if unread_count:
        explanation += (
            f" {pluralize(unread_count, 'column')} of the table reach{'es' * (unread_count == 1)} no qubit."
        )
    return render_section(
        "What each qubit reads",
        explanation,
        render_html(t'<ul class="qubits">{shown}</ul>'),
        details if collapsed else None,
        wide=True,
    )


def _render_column_names(record: ModelRecord, indices: Sequence[int]) -> list[Markup]:
    """`bdi` keeps a right-to-left name from reordering its neighbours."""
    # The two parts of a complex column share its name.
    all_names = list(dict.fromkeys(record.schema.columns[index].name for index in indices))
    names = all_names[:_MAX_NAMED_COLUMNS]
    remainder = f"and {len(all_names) - len(names):,} more" if len(all_names) > len(names) else ""
    return [
        *(render_html(t"<bdi>{name}</bdi> ") for name in names),
        Markup(remainder if names else "no column"),
    ]


def _format_qubits(qubits: Sequence[int]) -> str:
    """Write three or more consecutive qubits as a range."""
    parts: list[str] = []
    for _, pairs in itertools.groupby(enumerate(qubits), lambda pair: pair[1] - pair[0]):
        run = [qubit for _, qubit in pairs]
        parts += [f"{run[0]}–{run[-1]}"] if len(run) > 2 else map(str, run)
    return f"Qubit{'s' * (len(qubits) > 1)} {', '.join(parts)}"
