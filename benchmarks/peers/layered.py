"""The circuit of the gradient benchmark, in PennyLane."""

import pennylane as qml


def create_layered_qnode(device, n_qubits, **qnode_options):
    @qml.qnode(qml.device(device, wires=n_qubits), **qnode_options)
    def run_circuit(row, weights):
        qml.AngleEmbedding(row, range(n_qubits))
        qml.StronglyEntanglingLayers(weights, range(n_qubits))
        return qml.expval(qml.Z(0))

    return run_circuit
