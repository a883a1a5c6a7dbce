"""A parametrised circuit as a flat list of gates."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import numpy as np

from aqml._utils.arrays import Floats
from aqml.circuit.gates import GATES
from aqml.circuit.inputs import Expression

MAX_QUBITS = 156
# The widest state vector: an observable's light cone, or a factor of an overlap.
MAX_CONE_QUBITS = 16
MAX_GATES = 20_000
MAX_PARAMETERS = 20_000


class Term(NamedTuple):
    """factor × inputs[input] × weights[weight], where an absent index stands for 1."""

    factor: float = 1.0
    input: int | None = None
    weight: int | None = None


class Gate(NamedTuple):
    name: str
    wires: tuple[int, ...]
    angle: tuple[Term, ...] = ()

    @property
    def trainable(self) -> bool:
        return any(term.weight is not None for term in self.angle)


class Circuit(msgspec.Struct, frozen=True, eq=False, dict=True):
    """Gates applied to |0…0⟩. Qubit 0 is the most significant bit, as in PennyLane."""

    n_qubits: int
    gates: tuple[Gate, ...]
    inputs: tuple[Expression, ...] = ()
    n_weights: int = 0

    def __post_init__(self) -> None:
        # The Numba simulator does no bounds checks of its own, and circuits come from files and clients.
        n_inputs = self.n_inputs
        if not 1 <= self.n_qubits <= MAX_QUBITS or len(self.gates) > MAX_GATES:
            raise ValueError(f"a circuit has 1 to {MAX_QUBITS} qubits and at most {MAX_GATES} gates")
        if not 0 <= self.n_weights <= MAX_PARAMETERS or n_inputs > MAX_PARAMETERS:
            raise ValueError(f"a circuit has at most {MAX_PARAMETERS} weights and as many inputs")
        qubits = set(range(self.n_qubits))
        for name, wires, angle in self.gates:
            gate_type = GATES.get(name)
            if gate_type is None or gate_type.rotation != bool(angle):
                raise ValueError(f"{name!r} with {len(angle)} angle terms is not in the gate table")
            if not len(wires) == len(qubits.intersection(wires)) == gate_type.n_wires:
                raise ValueError(f"{name} cannot act on wires {wires}")
            for _, source, weight in angle:
                if not (source is None or 0 <= source < n_inputs):
                    raise ValueError(f"{name} reads input {source} of {n_inputs}")
                if not (weight is None or 0 <= weight < self.n_weights):
                    raise ValueError(f"{name} reads weight {weight} of {self.n_weights}")

    @cached_property
    def n_inputs(self) -> int:
        return sum(expression.width for expression in self.inputs)

    @cached_property
    def n_two_qubit_gates(self) -> int:
        return sum(len(gate.wires) == 2 for gate in self.gates)

    @cached_property
    def gradient_shifts(self) -> int:
        """The number of shifted circuits in one parameter-shift gradient, per row and basis."""
        return sum(GATES[gate.name].shifts for gate in self.gates if gate.trainable)

    @cached_property
    def input_shifts(self) -> int:
        """The number of additional shifted circuits for the gradient with respect to the inputs."""
        fixed = (gate for gate in self.gates if not gate.trainable)
        return sum(
            GATES[name].shifts for name, _, angle in fixed if any(term.input is not None for term in angle)
        )

    @cached_property
    def has_identity_encoding(self) -> bool:
        return all(expression == ("product", (index,)) for index, expression in enumerate(self.inputs))

    def check_arguments(self, inputs: Floats, weights: Floats) -> None:
        if inputs.shape[1:] != (self.n_inputs,) or weights.shape != (self.n_weights,):
            raise ValueError(
                f"the circuit takes rows of {self.n_inputs} inputs, and {self.n_weights} weights, "
                f"but the shapes are {inputs.shape} and {weights.shape}"
            )

    def check_state_width(self) -> None:
        if self.n_qubits > MAX_CONE_QUBITS:
            raise ValueError(
                f"a state vector has at most {MAX_CONE_QUBITS} qubits, but the circuit has {self.n_qubits}"
            )

    def encode(self, features: Any, xp: Any = np) -> Any:
        """Return the circuit's inputs, rows × n_inputs. `xp` is the array library."""
        if self.has_identity_encoding and features.shape[1] == self.n_inputs:
            return features
        return xp.hstack(
            [features[:, :0], *(expression.evaluate(features, xp) for expression in self.inputs)]
        )

    def bind(self, inputs: Any, weights: Any) -> Iterator[tuple[Gate, Any]]:
        """Yield each gate with its angle, or None. Values may be numbers, arrays, tensors or symbols."""
        for gate in self.gates:
            angle = None
            for factor, source, weight in gate.angle:
                value: Any = factor
                if source is not None:
                    value = inputs[source] * value
                if weight is not None:
                    value = weights[weight] * value
                angle = value if angle is None else angle + value
            yield gate, angle

    def compute_angles(self, inputs: Floats, weights: Floats) -> Floats:
        """Return rows × rotations. Each weight is a number, or an array with one value per row."""
        angles = (angle for _, angle in self.bind(inputs.T, weights) if angle is not None)
        columns = [np.broadcast_to(angle, len(inputs)) for angle in angles]
        return np.reshape(columns, (len(columns), len(inputs))).T

    def with_gates(self, *gates: Gate) -> Circuit:
        return Circuit(self.n_qubits, self.gates + gates, self.inputs, self.n_weights)


# A user's embedding or layer, lowered once for each qubit count that it works at.
Templates = dict[str, dict[int, Circuit]]
