"""Lowers a user's PennyLane templates and Qiskit circuits to gate lists, so that no code has to be sent.

A template is run on random numbers. Perturbing one input or weight at a time shows what each angle
depends on, and a least-squares fit finds the angle's terms. Further runs check the fit, so a
template that the gate table cannot express is rejected, not approximated.
"""

import contextlib
import functools
import inspect
import itertools
import math
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from aqml._utils.arrays import Floats
from aqml._utils.imports import import_optional
from aqml._utils.text import format_names
from aqml.circuit import GATES, MAX_CONE_QUBITS, Circuit, Expression, Gate, Term
from aqml.circuit.circuit import Templates
from aqml.errors import OptionError

type Role = Literal["embedding", "layer"]
type _Structure = list[tuple[str, tuple[int, ...]]]
type _Operation = tuple[str, tuple[int, ...], float]  # a gate's name, wires and angle
type _Monomial = tuple[Expression | None, int | None]

_GATE_NAMES = {gate_type.pennylane: name for name, gate_type in GATES.items()}
_MAX_VARIABLES_PER_ANGLE = 24
# The first range detects non-linearities, such as clipping, that the second would miss. arccos needs ±1.
_VALUE_LIMITS = (5.0, 1.0)


class _NotLowerableError(Exception):
    pass


def lower_templates(blocks: Sequence[Any], role: Role, max_qubits: int) -> tuple[list[str], Templates]:
    """Return the names to search, and the gate list at each width for those that are not built in."""
    names: list[str] = []
    templates: Templates = {}
    for template in blocks:
        if not (callable(template) or _is_qiskit_circuit(template)):
            names.append(template)
        elif (name := _get_template_name(template)) == "AmplitudeEmbedding" and role == "embedding":
            names.append("amplitude")  # PennyLane's decomposition differs by row; this tree does not
        else:
            names.append(f"custom:{name}" + f"#{len(names) + 1}" * (f"custom:{name}" in templates))
            templates[names[-1]] = (
                _lower_at_every_width(template, role, max_qubits)
                if callable(template)
                else {template.num_qubits: _lower_qiskit_circuit(template, role)}
            )
    return names, templates


def _is_qiskit_circuit(template: Any) -> bool:
    qiskit = sys.modules.get("qiskit")  # it is slow to import, and whoever has a circuit has imported it
    return qiskit is not None and isinstance(template, qiskit.QuantumCircuit)


def _lower_qiskit_circuit(circuit: Any, role: Role) -> Circuit:
    """The circuit's parameters, in their order, are the features of an embedding or the weights of a layer."""
    qiskit = sys.modules["qiskit"]
    try:
        if not 1 <= circuit.num_qubits <= MAX_CONE_QUBITS:
            raise _NotLowerableError(f"it has {circuit.num_qubits} qubits, not 1 to {MAX_CONE_QUBITS}")
        if role == "embedding" and not circuit.num_parameters:
            raise _NotLowerableError("it has no parameters to take the features")
        decomposed = qiskit.transpile(circuit, basis_gates=list(GATES), optimization_level=0)
        if other_names := decomposed.count_ops().keys() - {*GATES, "barrier"}:
            raise _NotLowerableError(f"it has {format_names(sorted(other_names))}, but may only apply gates")

        def list_operations(values: Floats) -> list[_Operation]:
            bound = decomposed.assign_parameters(
                dict(zip(circuit.parameters, values, strict=True)), strict=False
            )
            return [
                (
                    item.name,
                    tuple(bound.find_bit(qubit).index for qubit in item.qubits),
                    float(sum(item.params)),
                )
                for item in bound.data
                if item.name in GATES
            ]

        feature_count = circuit.num_parameters * (role == "embedding")
        tracer = functools.partial(
            _TemplateTracer, list_operations, circuit.num_qubits, feature_count, circuit.num_parameters
        )
        with contextlib.suppress(_NotLowerableError, TypeError):  # the arccos of a large value is complex
            return tracer(_VALUE_LIMITS[0]).lower_template(keeps_weight_order=True)
        return tracer(_VALUE_LIMITS[1]).lower_template(keeps_weight_order=True)
    except (_NotLowerableError, qiskit.QiskitError, TypeError, ValueError) as error:
        raise OptionError(
            f"The {role} {_get_template_name(circuit)} cannot be lowered to a gate list: {error}."
        ) from error


def _get_template_name(template: Any) -> str:
    if _is_qiskit_circuit(template):
        return re.sub(r"-\d+$", "", template.name)  # an unnamed circuit's number differs between runs
    return getattr(getattr(template, "func", template), "__name__", type(template).__name__)


def _lower_at_every_width(template: Any, role: Role, max_qubits: int) -> dict[int, Circuit]:
    qml = import_optional("pennylane", f"A custom {role}", "pennylane")
    blocks, all_errors = {}, []
    for n_qubits in range(1, min(max_qubits, MAX_CONE_QUBITS) + 1):
        errors = []
        for shape, limit in itertools.product(_list_weight_shapes(template, role, n_qubits), _VALUE_LIMITS):
            try:
                with np.errstate(all="ignore"):
                    blocks[n_qubits] = _lower_pennylane_template(qml, template, role, n_qubits, shape, limit)
                break
            except Exception as error:  # the user's code can raise anything at a width that it does not take
                errors.append(error)
        all_errors += errors
    if not blocks:
        cause = next((error for error in all_errors if isinstance(error, _NotLowerableError)), all_errors[-1])
        signature = "f(features, wires)" if role == "embedding" else "f(weights, wires)"
        raise OptionError(
            f"The {role} {_get_template_name(template)} cannot be lowered to a gate list: {cause}. It must be a "
            f"PennyLane template or a function {signature} that applies the same gates for all values."
        )
    return blocks


def _list_weight_shapes(template: Any, role: Role, n: int) -> list[tuple[int, ...] | None]:
    """Return the weight shapes to try: a template's own `shape`, or common shapes for a function."""
    parameters = inspect.signature(template).parameters
    if "weights" not in parameters and (role == "embedding" or list(parameters)[:1] == ["wires"]):
        return [None]
    shape = getattr(getattr(template, "func", template), "shape", None)
    if callable(shape):
        try:
            shape_arguments = {"n_layers": 1, "n_wires": n, "n_rotations": n}
            weight_shape = shape(
                **{name: shape_arguments[name] for name in inspect.signature(shape).parameters}
            )
            return [tuple(weight_shape)]
        except KeyError, ValueError:
            pass
    # Unused weights are dropped, so a shape that is too large works, unless the function loops over all of them.
    return [(n,), (n, 3), (n, 2), (1, n), (1, n, 3), (2 * n,), (3 * n,), (4 * n + 12,), (4, n + 4), (4, n, 3)]


def _lower_pennylane_template(
    qml: Any, template: Any, role: Role, n_qubits: int, shape: tuple[int, ...] | None, limit: float
) -> Circuit:
    feature_count = n_qubits if role == "embedding" else 0

    def list_operations(variables: Floats) -> list[_Operation]:
        features, weights = np.split(variables, [feature_count])
        arguments = [features] * bool(feature_count) + ([] if shape is None else [weights.reshape(shape)])
        with qml.queuing.AnnotatedQueue() as queue:
            template(*arguments, wires=list(range(n_qubits)))
        tape = qml.tape.QuantumScript.from_queue(queue)
        if tape.measurements:
            raise _NotLowerableError("it measures, but may only apply gates")
        with qml.QueuingManager.stop_recording():
            parts = [part for operation in tape.operations for part in _decompose_operation(operation)]
        return [
            (_GATE_NAMES[part.name], tuple(map(int, part.wires)), float(part.data[0]) if part.data else 0.0)
            for part in parts
        ]

    variable_count = feature_count + (0 if shape is None else math.prod(shape))
    return _TemplateTracer(list_operations, n_qubits, feature_count, variable_count, limit).lower_template()


def _decompose_operation(operation: Any) -> list[Any]:
    if operation.name in _GATE_NAMES:
        return [operation]
    if operation.name in ("GlobalPhase", "Identity", "Barrier"):
        return []
    if not operation.has_decomposition:
        raise _NotLowerableError(f"{operation.name} is not made of gates")
    return [part for child in operation.decomposition() for part in _decompose_operation(child)]


class _TemplateTracer:
    """`list_operations` runs the template on its variables: the features, and then the weights."""

    def __init__(
        self,
        list_operations: Callable[[Floats], list[_Operation]],
        n_qubits: int,
        n_features: int,
        n_variables: int,
        limit: float,
    ) -> None:
        self.list_operations, self.n_qubits, self.limit = list_operations, n_qubits, limit
        self.n_features, self.n_variables = n_features, n_variables
        self.rng = np.random.default_rng(0)
        self.structure: _Structure | None = None

    def lower_template(self, keeps_weight_order: bool = False) -> Circuit:
        """By default, weights are numbered in the order of their gates, and unused ones are dropped."""
        base, other = self.rng.uniform(-self.limit, self.limit, (2, self.n_variables))
        base_angles = self.evaluate_angles(base)
        is_changed = [
            self.evaluate_angles(np.where(np.arange(len(base)) == v, other, base)) != base_angles
            for v in range(len(base))
        ]
        candidates = [
            self.list_monomials(np.flatnonzero(column))
            for column in np.reshape(is_changed, (-1, len(base_angles))).T
        ]
        points = self.rng.uniform(-self.limit, self.limit, (max(map(len, candidates)) + 12, self.n_variables))
        observed = np.array([self.evaluate_angles(point) for point in points])
        inputs: dict[Expression, int] = {}
        weights = dict(
            zip(range(self.n_features, self.n_variables) if keeps_weight_order else (), itertools.count())
        )
        gates = []
        for (name, wires), monomials, angles in zip(
            self.structure or (), candidates, observed.T, strict=True
        ):
            terms = [
                Term(
                    factor,
                    None if expression is None else inputs.setdefault(expression, len(inputs)),
                    None if weight is None else weights.setdefault(weight, len(weights)),
                )
                for factor, (expression, weight) in self.fit_terms(name, monomials, points, angles)
            ]
            gates.append(Gate(name, wires, tuple(terms or [Term(0.0)]) if GATES[name].rotation else ()))
        if self.n_features and not inputs:
            raise _NotLowerableError("no gate depends on the features")
        return Circuit(self.n_qubits, tuple(gates), tuple(inputs), len(weights))

    def evaluate_angles(self, variables: Floats) -> Floats:
        """Run the template once, and return each gate's angle."""
        operations = self.list_operations(variables)
        structure = [(name, wires) for name, wires, _ in operations]
        if not structure:
            raise ValueError("it applies no gate")
        if self.structure not in (None, structure):
            raise _NotLowerableError("its gates change with the values")
        self.structure = structure
        return np.array([angle for _, _, angle in operations])

    def list_monomials(self, variables: Any) -> list[_Monomial]:
        if len(variables) > _MAX_VARIABLES_PER_ANGLE:
            raise _NotLowerableError(f"an angle depends on more than {_MAX_VARIABLES_PER_ANGLE} values")
        features = [int(v) for v in variables if v < self.n_features]
        factors = [*((f,) for f in features), *itertools.combinations_with_replacement(features, 2)]
        expressions = [Expression("product", factor) for factor in factors]
        expressions += [Expression("arccos", (f,)) for f in features if self.limit <= 1]
        weights = [int(v) for v in variables if v >= self.n_features]
        return list(itertools.product([None, *expressions], [None, *weights]))

    def fit_terms(
        self, name: str, monomials: list[_Monomial], points: Floats, angles: Floats
    ) -> list[tuple[float, _Monomial]]:
        design_matrix = np.ones((len(points), len(monomials)))
        for column, (expression, weight) in zip(design_matrix.T, monomials, strict=True):
            column *= 1 if expression is None else expression.evaluate(points)[:, 0]
            column *= 1 if weight is None else points[:, weight]
        factors = np.linalg.lstsq(design_matrix, np.nan_to_num(angles))[0]
        factors[np.abs(factors) < 1e-9] = 0
        if not np.abs(design_matrix @ factors - angles).max() < 1e-8:
            raise _NotLowerableError(
                f"the angle of {GATES[name].pennylane} is not a sum of constants, weights, features, products of "
                "two features and arccos of a feature, each times at most one weight"
            )
        return [
            (factor, monomial)
            for factor, monomial in zip(factors.round(12).tolist(), monomials, strict=True)
            if factor
        ]
