"""The simulators beside their peers: the same circuits, in float64, on one core, with results that must agree."""

import functools
import re
import time
import tracemalloc

import numba
import numpy as np
import pennylane as qml
import torch

from aqml import export
from aqml.circuit import NumpySimulator, create_pauli_word
from aqml.circuit.experiments import Experiment
from aqml.circuit.library.assembly import chain_blocks
from aqml.circuit.library.embeddings import ALL_EMBEDDINGS
from aqml.circuit.library.layers import LAYERS, create_coupling_layer
from aqml.pipeline.readouts import GaussianKernel
from aqml.pipeline.stages import Measurement
from aqml_server.broker.devices.registry import load_free_device
from aqml_server.simulators.metering import MeteredDevice
from aqml_server.simulators.numba import kernels as compiled
from aqml_server.simulators.numba.lanes import WIDTH, load, splat, store
from aqml_server.simulators.numba.program import compile_circuit
from aqml_server.simulators.numba.simulator import NumbaSimulator, compile_kernels
from benchmarks.common import limit_to_one_core, main
from benchmarks.peers import run_peer
from benchmarks.peers.layered import create_layered_qnode
from benchmarks.timing import measure_min_seconds
from tests import reference
from tests.broker.test_wide_devices import sample_values

# Lightning runs row by row, so its time is measured on this many rows and scaled.
_LIGHTNING_ROWS = 32
_MPS_ROWS = 4  # likewise for Aer's matrix-product-state simulator
_COMPILED_PEERS = {"JAX": "jax", "TensorCircuit-NG": "tensorcircuit", "Catalyst": "catalyst"}
# Beyond this, the default contraction order of TensorCircuit-NG is far slower than a state vector, and exhausts memory.
_MAX_CONTRACTED_QUBITS = 8


def build_strong_stage(n_qubits, seed, letters="Z", depth=3, reupload=False):
    embedding = ALL_EMBEDDINGS["rx"].build(n_qubits, n_qubits)
    layers = [[LAYERS["strong"](n_qubits, index), *[embedding] * reupload] for index in range(depth)]
    circuit = chain_blocks(embedding, *(block for layer in layers for block in layer))
    words = tuple(
        create_pauli_word(n_qubits, {qubit: letter}) for letter in letters for qubit in range(n_qubits)
    )
    return Measurement(circuit, np.random.default_rng(seed).normal(size=circuit.n_weights), words)


def generate_rows(n_rows, n_qubits, seed):
    return np.random.default_rng(seed).normal(size=(n_rows, n_qubits))


def _measure_gradient_case(n_qubits, n_rows, seed):
    stage, rows = build_strong_stage(n_qubits, seed), generate_rows(n_rows, n_qubits, seed)
    targets = np.sign(rows[:, 0])
    # aqml orders a layer's weights by gate and then by qubit, and PennyLane the other way round.
    weights = stage.weights.reshape(3, 3, n_qubits).transpose(0, 2, 1).copy()

    def compute_gradient():
        values, pull_back = NumbaSimulator().differentiate(
            stage.circuit, stage.observables[:1], rows, stage.weights
        )
        gradient = pull_back(2 * (values - targets[:, None]) / n_rows).weights
        return gradient.reshape(3, 3, n_qubits).transpose(0, 2, 1)

    def compute_pennylane_gradient(circuit, count):
        tensor = torch.tensor(weights, requires_grad=True)
        (
            circuit(torch.tensor(rows[:count]), tensor) - torch.tensor(targets[:count])
        ).square().mean().backward()
        return tensor.grad.numpy()

    default = functools.partial(
        compute_pennylane_gradient, create_layered_qnode("default.qubit", n_qubits), n_rows
    )
    lightning = functools.partial(
        compute_pennylane_gradient,
        create_layered_qnode("lightning.qubit", n_qubits, diff_method="adjoint"),
        _LIGHTNING_ROWS,
    )
    compiled_peers = {
        label: run_peer(name, rows=rows, targets=targets, weights=weights)
        for label, name in _COMPILED_PEERS.items()
        if name != "tensorcircuit" or n_qubits <= _MAX_CONTRACTED_QUBITS
    }
    compiled_gradients = [gradient for *_, gradient in compiled_peers.values()]
    for gradient in (*compiled_gradients, default(), *([lightning()] if n_rows == _LIGHTNING_ROWS else [])):
        np.testing.assert_allclose(
            compute_gradient(), gradient, atol=1e-7
        )  # torch rounds some gates to float32
    peers = {
        "default.qubit": measure_min_seconds(default),
        "lightning": measure_min_seconds(lightning) * n_rows / _LIGHTNING_ROWS,
        **{label: result[0] for label, result in compiled_peers.items()},
    }
    seconds = measure_min_seconds(compute_gradient)
    return {
        **{"qubits": n_qubits, "rows": n_rows, "aqml ms": 1000 * seconds},
        **{f"× {name}": peer_seconds / seconds for name, peer_seconds in peers.items()},
        **{f"{label} compile s": result[1] for label, result in compiled_peers.items()},
        "GFLOP/s": n_rows * _count_flops(stage.circuit) / seconds / 1e9,
    }


def _count_flops(circuit):
    """For each pair of amplitudes, a fused gate takes 28 going forwards, and 56 + 24 going back."""
    n_gates = len(compile_circuit(circuit).operations) - circuit.n_qubits
    return (108 * n_gates + 24 * circuit.n_qubits) * 2 ** (circuit.n_qubits - 1)


def measure_gradients(arguments):
    with limit_to_one_core():
        for n_qubits, n_rows in [(4, 32), (4, 256), (8, 32), (8, 256), (12, 32), (12, 256), (16, 32)]:
            yield _measure_gradient_case(n_qubits, n_rows, arguments.first_seed)


def _compile_fma_loop(wide):
    """Six or ten independent chains, as a CPU has 16 narrow or 32 wide registers."""

    @numba.njit
    def run_loop(values, count):
        k = splat(0.999)
        a, b, c, d, e = load(values, 0), load(values, 1), load(values, 2), load(values, 3), load(values, 4)
        f, g, h, i, j = load(values, 5), load(values, 6), load(values, 7), load(values, 8), load(values, 9)
        for _ in range(count):
            a, b, c, d, e, f = a * k + k, b * k + k, c * k + k, d * k + k, e * k + k, f * k + k
            if wide:
                g, h, i, j = g * k + k, h * k + k, i * k + k, j * k + k
        store(values, 0, a + b + c + d + e + f + g + h + i + j)

    return run_loop


def measure_peak(_arguments):
    """The core's arithmetic peak: fused multiply-adds, in registers."""
    values, count = np.ones(10 * WIDTH), 10**7
    with limit_to_one_core():
        seconds = [
            measure_min_seconds(functools.partial(_compile_fma_loop(n == 10), values, count)) / n
            for n in (6, 10)
        ]
    yield {"GFLOP/s": 2 * WIDTH * count / min(seconds) / 1e9}


def count_vector_instructions(_arguments):
    """The multiplications in each kernel's machine code, on whole vector registers and on single numbers."""
    compile_kernels()
    for name in ("evolve", "measure", "apply_observables", "run_adjoint_pass"):
        cached = getattr(compiled, name)  # Numba does not show the code of what it loaded from its cache
        [code] = numba.njit(cached.signatures[:1], error_model="numpy")(cached.py_func).inspect_asm().values()
        instructions = re.findall(r"v(?:fn?m(?:add|sub)\d+|mul)([ps])d\s.*%([xyz])mm", code)
        yield {
            "kernel": name,
            "vector": sum(kind == "p" for kind, _ in instructions),
            "scalar": sum(kind == "s" for kind, _ in instructions),
            "widest": max(register for _, register in instructions) + "mm",
        }


def measure_kernels(arguments):
    stage, simulator = (
        build_strong_stage(8, arguments.first_seed, "XYZ", depth=2, reupload=True),
        NumbaSimulator(),
    )
    gates = [
        (
            gate.name,
            gate.wires,
            angle if angle is None else gate.angle[0].input if not gate.trainable else float(angle),
        )
        for gate, angle in stage.circuit.bind(np.zeros(8), stage.weights)
    ]
    kernel_functions = {
        "fidelity": lambda rows: simulator.gram(stage.circuit, rows, stage.weights),
        "projected": lambda rows: GaussianKernel(measured := stage(rows, simulator), 1.0)(measured),
    }
    with limit_to_one_core():
        for kind, n_rows in [(kind, n_rows) for kind in kernel_functions for n_rows in (240, 2000)]:
            rows = generate_rows(n_rows, 8, arguments.first_seed) / 3
            peer_seconds, matrix = run_peer("squlearn", kind=kind, gates=gates, rows=rows)
            np.testing.assert_allclose(kernel_functions[kind](rows), matrix, atol=1e-9)
            seconds = measure_min_seconds(functools.partial(kernel_functions[kind], rows))
            yield {
                "kernel": kind,
                "rows": n_rows,
                "aqml ms": 1000 * seconds,
                "× sQUlearn": peer_seconds / seconds,
            }


def measure_torch_export(arguments):
    def compute_gradient(module, rows):
        module.zero_grad()
        module(rows).square().mean().backward()
        return module.weights.grad.numpy()

    with limit_to_one_core():
        for n_qubits, depth, n_rows in [
            (2, 1, 32),
            (4, 1, 32),
            (4, 3, 32),
            (4, 3, 256),
            (8, 3, 32),
            (8, 3, 256),
        ]:
            stage, rows = (
                build_strong_stage(n_qubits, arguments.first_seed, depth=depth),
                torch.tensor(generate_rows(n_rows, n_qubits, 0)),
            )
            fast, plain = (
                functools.partial(compute_gradient, export.to_torch(stage, simulator), rows)
                for simulator in (NumbaSimulator(), None)
            )
            np.testing.assert_allclose(fast(), plain(), atol=1e-10)
            seconds = measure_min_seconds(fast)
            yield {
                "qubits": n_qubits,
                "layers": depth,
                "rows": n_rows,
                "fast ms": 1000 * seconds,
                "× to_torch()": measure_min_seconds(plain) / seconds,
            }


def measure_base_install(arguments):
    """100,000 rows with NumPy alone."""
    with limit_to_one_core():
        for n_qubits, depth in [(2, 1), (4, 0), (4, 3), (8, 1), (8, 3)]:
            stage, rows = (
                build_strong_stage(n_qubits, arguments.first_seed, depth=depth),
                generate_rows(100_000, n_qubits, 0),
            )
            run_numpy = functools.partial(stage, rows, NumpySimulator())
            run_pennylane = functools.partial(export.to_pennylane(stage, qml.device("default.qubit")), rows)
            np.testing.assert_allclose(run_numpy()[:500], run_pennylane.func(rows[:500]), atol=1e-10)
            tracemalloc.start()
            run_numpy()
            peak_bytes = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            seconds = measure_min_seconds(run_numpy)
            yield {
                "qubits": n_qubits,
                "layers": depth,
                "aqml s": seconds,
                "× default.qubit": measure_min_seconds(run_pennylane) / seconds,
                "extra MB": peak_bytes / 1e6,
            }


def _build_wide_stage(n_qubits, edges, letters, seed):
    circuit = chain_blocks(
        ALL_EMBEDDINGS["angle"].build(n_qubits, n_qubits), create_coupling_layer(n_qubits, edges)
    )
    weights = np.random.default_rng(seed).normal(size=circuit.n_weights)
    return Measurement(circuit, weights, reference.create_local_observables(n_qubits, letters))


def _measure_wide_case(n_qubits, layer, edges, seed):
    stage, rows = _build_wide_stage(n_qubits, edges, "XYZ", seed), generate_rows(2000, n_qubits, seed)
    simulator, device = NumbaSimulator(), MeteredDevice(1024, np.random.default_rng(seed))
    arguments = stage.circuit, stage.observables, rows[:_MPS_ROWS], stage.weights
    run_mps = functools.partial(reference.compute_mps_expectations, *arguments)
    np.testing.assert_allclose(simulator.expectations(*arguments), run_mps(), atol=1e-8)

    def simulate_uncached():  # the caches are keyed by a circuit's identity
        stage.__replace__(circuit=stage.circuit.with_gates())(rows, simulator)

    def compute_gradient():
        values, pull_back = simulator.differentiate(stage.circuit, stage.observables, rows, stage.weights)
        pull_back(values)

    seconds = measure_min_seconds(simulate_uncached)
    return {
        **{"qubits": n_qubits, "layer": layer, "new circuit ms": 1000 * seconds},
        "compiled ms": 1000 * measure_min_seconds(lambda: stage(rows, simulator)),
        "with shots ms": 1000 * measure_min_seconds(lambda: stage(rows, device)),
        "gradient ms": 1000 * measure_min_seconds(compute_gradient),
        "NumPy ms": 1000 * measure_min_seconds(lambda: stage(rows, NumpySimulator())),
        "× Aer MPS": measure_min_seconds(run_mps) * len(rows) / _MPS_ROWS / seconds,
    }


def measure_wide_circuits(arguments):
    """2,000 rows, with X, Y and Z of every qubit. An RZZ layer is on a line or on Kingston's coupling map."""
    kingston_edges = load_free_device("fake:kingston").get_noise_profile().get_coupling_edges(140)
    cases = [(140, "none", []), (35, "line", None), (140, "line", None), (140, "kingston", kingston_edges)]
    with limit_to_one_core():
        for case in cases:
            yield _measure_wide_case(*case, arguments.first_seed)


def measure_wide_fake_device(arguments):
    """140 qubits, 1,000 rows and 1,024 shots in one basis, from transpilation to corrected values."""
    device, rows = load_free_device("fake:kingston"), generate_rows(1000, 140, arguments.first_seed)
    with limit_to_one_core():
        for layer, edges in {
            "none": [],
            "kingston": device.get_noise_profile().get_coupling_edges(140),
        }.items():
            stage, started = _build_wide_stage(140, edges, "X", arguments.first_seed), time.perf_counter()
            experiment = Experiment(stage.circuit, stage.weights, rows, stage.observables)
            values = sample_values(device, experiment, 1024)
            seconds = time.perf_counter() - started
            yield {"layer": layer, "s": seconds, "RMS error": (values - stage(rows, NumbaSimulator())).std()}


PARTS = (
    measure_wide_circuits,
    measure_wide_fake_device,
    measure_gradients,
    measure_peak,
    count_vector_instructions,
    measure_kernels,
    measure_torch_export,
    measure_base_install,
)

if __name__ == "__main__":
    main(__doc__, PARTS)
