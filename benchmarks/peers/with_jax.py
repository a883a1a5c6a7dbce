from benchmarks.peers.jax_gradient import measure_jax_gradient
from benchmarks.peers.layered import create_layered_qnode


def run(rows, targets, weights):
    circuit = create_layered_qnode("default.qubit", rows.shape[1], interface="jax")
    return measure_jax_gradient(circuit, rows, targets, weights)
