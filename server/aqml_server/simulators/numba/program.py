"""Compiles a gate list into the tables that the kernels interpret.

- A run of one-qubit gates on a wire becomes one operation, made of steps: rotations about X, Y or Z.
- Each wire's first run acts on a product state, which is built directly.
- A CNOT moves no data. It only changes which stored amplitudes remaining_gates gates pair up (see `_Frame`).
- A run of CZ gates becomes one pass over a table of signs.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from aqml._utils.arrays import Floats, Integers
from aqml.circuit import GATES, Circuit, Gate, Observables, Term
from aqml.circuit.light_cones import Cone, check_light_cones, find_light_cones
from aqml.circuit.observables import encode_letters

ROTATE, SIGNS = 0, 1
_AXES = {"X": 0, "Y": 1, "Z": 2}
_HADAMARD: list[_Step] = [(_AXES["Z"], (Term(math.pi),)), (_AXES["Y"], (Term(math.pi / 2),))]

type _Step = tuple[int, tuple[Term, ...]]


class Program(NamedTuple):
    operations: Integers  # kind, first step (or sign row), end step, flip, select, control
    steps: Integers  # axis, first term, end term, whether the angle differs by row
    terms: Integers  # input, weight; -1 where absent
    factors: Floats
    signs: Floats
    frame: Integers  # each qubit's final flip and select masks

    @property
    def positions(self) -> Integers:
        """Where each amplitude of the final state is stored."""
        positions = np.zeros(1, dtype=np.int64)
        for flip in self.frame[::-1, 0]:
            positions = np.concatenate([positions, positions ^ flip])
        return positions


class ProductProgram(NamedTuple):
    """A circuit without two-qubit gates, and its observables."""

    step_offsets: Integers  # qubit q has the steps from step_offsets[q] to step_offsets[q + 1]
    steps: Integers
    terms: Integers
    factors: Floats
    letter_offsets: Integers  # likewise, each observable's range in `components`
    components: Integers  # 3 × qubit + axis, for each letter other than I


class _StepTables:
    def __init__(self) -> None:
        self.steps: list[tuple[int, ...]] = []
        self.terms: list[Term] = []

    def add_steps(self, steps: list[_Step]) -> tuple[int, int]:
        """Return the index of the first added step, and the end index."""
        for axis, angle in steps:
            reads_inputs = any(term.input is not None for term in angle)
            self.steps.append((axis, len(self.terms), len(self.terms) + len(angle), reads_inputs))
            self.terms += angle
        return len(self.steps) - len(steps), len(self.steps)

    def to_arrays(self) -> tuple[Integers, Integers, Floats]:
        """Return `steps`, `terms` and `factors`."""
        indices = [[-1 if index is None else index for index in term[1:]] for term in self.terms]
        return (
            np.array(self.steps, dtype=np.int64).reshape(-1, 4),
            np.array(indices, dtype=np.int64).reshape(-1, 2),
            np.array([term.factor for term in self.terms], dtype=np.float64),
        )


def _decompose_gate(gate: Gate) -> list[_Step]:
    operator = GATES[gate.name].operator
    return _HADAMARD if operator == "H" else [(_AXES[operator[0]], gate.angle)]


class _Frame:
    """Qubit q of the amplitude stored at i is parity(i & select[q]); flipping it leads to i ^ flip[q]."""

    def __init__(self, n_qubits: int) -> None:
        self.flip = [1 << (n_qubits - 1 - qubit) for qubit in range(n_qubits)]
        self.select = self.flip.copy()

    def apply_cnot(self, control: int, target: int) -> None:
        self.flip[control] ^= self.flip[target]
        self.select[target] ^= self.select[control]


class _Compiler:
    def __init__(self, n_qubits: int) -> None:
        self.frame = _Frame(n_qubits)
        self.indices = np.arange(2**n_qubits)
        self.runs: list[list[_Step]] = [[] for _ in range(n_qubits)]
        self.operations: list[tuple[int, ...]] = []
        self.tables = _StepTables()
        self.signs: list[Floats] = []
        self.pending_cz_gates: list[tuple[int, ...]] = []

    def compile_gates(self, gates: tuple[Gate, ...]) -> Program:
        entangled_qubits: set[int] = set()
        remaining_gates = []
        for gate in gates:
            if len(gate.wires) == 1 and gate.wires[0] not in entangled_qubits:
                self.add_gate(gate)
            else:
                entangled_qubits.update(gate.wires)
                remaining_gates.append(gate)
        qubits = range(len(self.runs))
        for qubit in qubits:
            self.add_rotation(qubit, self.runs[qubit])
            self.runs[qubit] = []
        for gate in remaining_gates:
            self.add_gate(gate)
        self.flush_runs(*qubits)
        self.flush_cz_gates()
        return Program(
            np.array(self.operations, dtype=np.int64),
            *self.tables.to_arrays(),
            np.array(self.signs).reshape(-1, len(self.indices)),
            np.column_stack([self.frame.flip, self.frame.select]),
        )

    def add_gate(self, gate: Gate) -> None:
        steps = _decompose_gate(gate)
        if len(gate.wires) == 1:
            self.runs[gate.wires[0]] += steps
            return
        control, target = gate.wires
        self.flush_runs(control, target)
        if gate.name == "cz":
            self.pending_cz_gates.append(gate.wires)
            return
        self.flush_cz_gates()
        if gate.name == "cx":
            self.frame.apply_cnot(control, target)
        elif gate.name == "rzz":
            self.frame.apply_cnot(control, target)
            self.add_rotation(target, steps)
            self.frame.apply_cnot(control, target)
        else:
            self.add_rotation(target, steps, self.frame.select[control])

    def flush_runs(self, *qubits: int) -> None:
        for qubit in qubits:
            if self.runs[qubit]:
                if any(qubit in wires for wires in self.pending_cz_gates):
                    self.flush_cz_gates()
                self.add_rotation(qubit, self.runs[qubit])
                self.runs[qubit] = []

    def flush_cz_gates(self) -> None:
        if self.pending_cz_gates:
            bits = (
                np.bitwise_count(self.indices & np.array(self.frame.select)[self.pending_cz_gates, None]) % 2
            )
            self.operations.append((SIGNS, len(self.signs), 0, 0, 0, 0))
            self.signs.append(1.0 - 2 * (bits.min(axis=1).sum(axis=0) % 2))
            self.pending_cz_gates = []

    def add_rotation(self, qubit: int, steps: list[_Step], control: int = 0) -> None:
        masks = self.frame.flip[qubit], self.frame.select[qubit], control
        self.operations.append((ROTATE, *self.tables.add_steps(steps), *masks))


@functools.lru_cache(maxsize=16)
def compile_circuit(circuit: Circuit) -> Program:
    circuit.check_state_width()
    return _Compiler(circuit.n_qubits).compile_gates(circuit.gates)


@functools.lru_cache(maxsize=16)
def compile_observables(circuit: Circuit, observables: Observables) -> Integers:
    """Return each word as i^k · X(flip) · Z(select) on stored amplitudes: flip, select, k."""
    frame = compile_circuit(circuit).frame.tolist()
    words = []
    for word in observables:
        flips = selects = 0
        for letter, (flip, select) in zip(word, frame, strict=True):
            flips ^= flip * (letter in "XY")
            selects ^= select * (letter in "YZ")
        words.append((flips, selects, word.count("Y") % 4))
    return np.array(words, dtype=np.int64).reshape(-1, 3)


class CompiledCone(NamedTuple):
    cone: Cone
    program: Program
    words: Integers


@functools.lru_cache(maxsize=16)
def compile_light_cones(circuit: Circuit, observables: Observables) -> list[CompiledCone]:
    """Cached as a whole, because a wide circuit has more cones than the cache of `compile_circuit` holds."""
    return [
        CompiledCone(
            cone,
            compile_circuit(cone.subcircuit.circuit),
            compile_observables(cone.subcircuit.circuit, cone.observables),
        )
        for cone in find_light_cones(circuit, observables)
    ]


@functools.lru_cache(maxsize=16)
def compile_product_circuit(circuit: Circuit, observables: Observables) -> ProductProgram:
    check_light_cones(circuit, observables)
    runs: list[list[_Step]] = [[] for _ in range(circuit.n_qubits)]
    for gate in circuit.gates:
        runs[gate.wires[0]] += _decompose_gate(gate)
    tables = _StepTables()
    step_offsets = np.array([0, *(tables.add_steps(run)[1] for run in runs)])
    letters = encode_letters(observables, circuit.n_qubits)
    positions, qubits = np.nonzero(letters != b"I")
    axes = letters[positions, qubits].view(np.uint8) - ord("X")
    letter_offsets = np.searchsorted(positions, np.arange(len(observables) + 1))
    return ProductProgram(step_offsets, *tables.to_arrays(), letter_offsets, 3 * qubits + axes)
