"""Times the gradient of the mean squared error, for the peers that are built on JAX."""

import time

import jax
import numpy as np

from benchmarks.timing import measure_min_seconds

jax.config.update("jax_enable_x64", True)


def measure_compiled_gradient(compute_gradient, rows, weights):
    """Return the seconds of a warm call, those of the first call, and the gradient."""
    arguments, started = jax.device_put((weights, rows)), time.perf_counter()
    gradient = np.asarray(compute_gradient(*arguments))
    compile_seconds = time.perf_counter() - started
    seconds = measure_min_seconds(lambda: jax.block_until_ready(compute_gradient(*arguments)))
    return seconds, compile_seconds, gradient


def measure_jax_gradient(run_circuit, rows, targets, weights):
    """`run_circuit` takes one row and the weights."""
    run_batch = jax.vmap(run_circuit, in_axes=(0, None))
    compute_gradient = jax.grad(lambda weights, rows: ((run_batch(rows, weights) - targets) ** 2).mean())
    return measure_compiled_gradient(jax.jit(compute_gradient), rows, weights)
