"""Random circuits, and PennyLane and Qiskit Aer as independent sources of their values."""

import numpy as np
import pennylane as qml
import pytest
from hypothesis import strategies as st

from aqml.circuit import GATES, Circuit, Expression, Gate, Term, create_pauli_word

N_INPUTS, N_WEIGHTS = 3, 4
# Independent of the gate table, so that an error in that table fails the tests.
PENNYLANE_GATES = {
    "h": qml.Hadamard,
    "rx": qml.RX,
    "ry": qml.RY,
    "rz": qml.RZ,
    "cx": qml.CNOT,
    "cz": qml.CZ,
    "crx": qml.CRX,
    "cry": qml.CRY,
    "crz": qml.CRZ,
    "rzz": qml.IsingZZ,
}


@st.composite
def generate_cases(draw, max_qubits=5):
    """A circuit, observables, inputs and weights. Hypothesis picks the sizes and a seed fills them."""
    n_qubits = draw(st.integers(1, max_qubits))
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    names = [name for name, gate_type in GATES.items() if gate_type.n_wires <= n_qubits]
    frequent_name = draw(st.sampled_from(names))

    def sample_index(count):
        return int(rng.integers(count)) if rng.random() < 0.6 else None

    def sample_gate(name):
        terms = [
            Term(rng.normal(), sample_index(N_INPUTS), sample_index(N_WEIGHTS))
            for _ in range(rng.integers(1, 4))
        ]
        wires = rng.permutation(n_qubits)[: GATES[name].n_wires].tolist()
        return Gate(name, tuple(wires), tuple(terms) if GATES[name].rotation else ())

    gates = [
        Gate("ry", (qubit,), (Term(1.0, qubit % N_INPUTS, qubit % N_WEIGHTS),)) for qubit in range(n_qubits)
    ]
    gates += [
        sample_gate(str(rng.choice(names + [frequent_name] * 4))) for _ in range(draw(st.integers(0, 30)))
    ]
    expressions = tuple(Expression("product", (feature,)) for feature in range(N_INPUTS))
    circuit = Circuit(n_qubits, tuple(gates), expressions, N_WEIGHTS)
    observables = tuple("".join(rng.choice(list("IXYZ"), n_qubits)) for _ in range(draw(st.integers(1, 5))))
    inputs = rng.normal(size=(draw(st.integers(1, 19)), N_INPUTS))
    return circuit, observables, inputs, rng.normal(size=N_WEIGHTS)


def compute_angle(terms, inputs, weights):
    return sum(
        factor * (1 if source is None else inputs[..., source]) * (1 if weight is None else weights[weight])
        for factor, source, weight in terms
    )


def queue_gates(circuit, inputs, weights):
    for name, wires, terms in circuit.gates:
        PENNYLANE_GATES[name](*([compute_angle(terms, inputs, weights)] if terms else []), wires=wires)


def compute_expectations(circuit, observables, inputs, weights):
    @qml.qnode(qml.device("default.qubit", wires=circuit.n_qubits))
    def run_circuit():
        queue_gates(circuit, inputs, weights)
        return [qml.expval(qml.pauli.string_to_pauli_word(word)) for word in observables]

    return qml.math.stack(run_circuit(), axis=-1)


def compute_states(circuit, inputs, weights):
    @qml.qnode(qml.device("default.qubit", wires=circuit.n_qubits))
    def run_circuit():
        queue_gates(circuit, inputs, weights)
        return qml.state()

    return run_circuit()


def apply_shift_rule(executor, circuit, observables, inputs, weights):
    """Expectations and their Jacobian by the weights, from nothing but runs of shifted circuits."""
    near_coefficient, far_coefficient = (
        (np.sqrt(2) + 1) / (4 * np.sqrt(2)),
        (np.sqrt(2) - 1) / (4 * np.sqrt(2)),
    )
    values = executor.expectations(circuit, observables, inputs, weights)
    jacobian = np.zeros((*values.shape, len(weights)))
    for position, gate in enumerate(circuit.gates):
        trained = [term for term in gate.angle if term.weight is not None]
        if not trained:
            continue
        rule = (
            [(near_coefficient, np.pi / 2), (-far_coefficient, 3 * np.pi / 2)]
            if gate.name.startswith("c")
            else [(0.5, np.pi / 2)]
        )
        derivative = 0
        for scale, shift in rule:
            for sign in (1, -1):
                gates = list(circuit.gates)
                gates[position] = gate._replace(angle=(*gate.angle, Term(sign * shift)))
                shifted = Circuit(circuit.n_qubits, tuple(gates), circuit.inputs, circuit.n_weights)
                derivative = derivative + sign * scale * executor.expectations(
                    shifted, observables, inputs, weights
                )
        for factor, source, weight in trained:
            jacobian[..., weight] += derivative * factor * (1 if source is None else inputs[:, [source]])
    return values, jacobian


def create_local_observables(n_qubits, letters="XYZ"):
    return tuple(create_pauli_word(n_qubits, {q: letter}) for letter in letters for q in range(n_qubits))


def compute_mps_expectations(circuit, observables, inputs, weights):
    qiskit, programs = pytest.importorskip("qiskit"), []
    for row in inputs:
        programs.append(program := qiskit.QuantumCircuit(circuit.n_qubits))
        for name, wires, terms in circuit.gates:
            getattr(program, name)(*([float(compute_angle(terms, row, weights))] if terms else []), *wires)
    return measure_with_mps(programs, observables)


def measure_with_mps(programs, observables):
    """Return the values from Qiskit Aer's matrix-product-state simulator, truncated only at rounding error."""
    qiskit, aer = pytest.importorskip("qiskit"), pytest.importorskip("qiskit_aer")
    programs = [program.decompose(["crx", "cry", "crz"]) for program in programs]
    for program in programs:
        for index, word in enumerate(observables):
            qubits = [qubit for qubit, letter in enumerate(word) if letter != "I"]
            pauli = qiskit.quantum_info.Pauli(word.replace("I", "")[::-1])
            program.save_expectation_value(pauli, qubits, label=str(index))
    simulator = aer.AerSimulator(
        method="matrix_product_state", matrix_product_state_truncation_threshold=1e-24, max_parallel_threads=1
    )
    result = simulator.run(programs, shots=1).result()
    rows = map(result.data, range(len(programs)))
    return np.array([[row[str(index)] for index in range(len(observables))] for row in rows])
