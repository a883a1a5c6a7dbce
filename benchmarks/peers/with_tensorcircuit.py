import tensorcircuit as tc

from benchmarks.peers.jax_gradient import measure_jax_gradient

tc.set_backend("jax")
tc.set_dtype("complex128")


def run_circuit(row, weights):
    """The circuit of layered.py."""
    qubit_count = len(row)
    circuit = tc.Circuit(qubit_count)
    for qubit in range(qubit_count):
        circuit.rx(qubit, theta=row[qubit])
    for layer_index, layer in enumerate(weights):
        for qubit, (first, second, third) in enumerate(layer):
            circuit.rz(qubit, theta=first)
            circuit.ry(qubit, theta=second)
            circuit.rz(qubit, theta=third)
        for qubit in range(qubit_count):
            circuit.cnot(qubit, (qubit + layer_index % (qubit_count - 1) + 1) % qubit_count)
    return tc.backend.real(circuit.expectation_ps(z=[0]))


def run(rows, targets, weights):
    return measure_jax_gradient(run_circuit, rows, targets, weights)
