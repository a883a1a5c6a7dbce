import catalyst
import jax.numpy as jnp

from benchmarks.peers.jax_gradient import measure_compiled_gradient
from benchmarks.peers.layered import create_layered_qnode


def run(rows, targets, weights):
    circuit = create_layered_qnode("lightning.qubit", rows.shape[1], diff_method="adjoint")

    # Catalyst 0.15 fails to compile the gradient of a `vmap`, so the chain rule is applied outside.
    def compute_gradient(weights, rows):
        values, gradients = (
            catalyst.vmap(function, in_axes=(0, None))(rows, weights)
            for function in (circuit, lambda row, weights: catalyst.grad(circuit, argnums=1)(row, weights))
        )
        return jnp.tensordot(2 * (values - targets) / len(targets), gradients, 1)

    return measure_compiled_gradient(catalyst.qjit(compute_gradient), rows, weights)
