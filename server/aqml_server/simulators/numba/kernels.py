"""The compiled kernels. They interpret any `Program`, so a new circuit compiles nothing.

Rows are vector lanes. A tile is eight rows' states: for each amplitude, a vector of real parts and
then one of imaginary parts. A one-qubit gate is the unit quaternion (w, x, y, z), which stands for
w − i(xX + yY + zZ).
"""

import numpy as np
from numba import njit

from aqml._utils.arrays import Floats, Integers
from aqml_server.simulators.numba.lanes import (
    WIDTH,
    Lanes,
    gather,
    helper,
    load,
    parity,
    scatter_add,
    splat,
    store,
)
from aqml_server.simulators.numba.program import SIGNS
from aqml_server.simulators.numba.trigonometry import fill_cos_sin

type Pair = tuple[Lanes, Lanes, Lanes, Lanes]  # real and imaginary parts at |0⟩, then at |1⟩
type Quaternion = tuple[Lanes, Lanes, Lanes, Lanes]

kernel = njit(cache=True, nogil=True, error_model="numpy")


@helper
def _load_pair(state: Floats, zero: int, one: int) -> Pair:
    return load(state, 2 * zero), load(state, 2 * zero + 1), load(state, 2 * one), load(state, 2 * one + 1)


@helper
def _store_pair(state: Floats, zero: int, one: int, pair: Pair) -> None:
    store(state, 2 * zero, pair[0])
    store(state, 2 * zero + 1, pair[1])
    store(state, 2 * one, pair[2])
    store(state, 2 * one + 1, pair[3])


@helper
def _compute_pair_indices(pair_index: int, flip: int, select: int) -> tuple[int, int]:
    """Return the storage indices of a pair's |0⟩ and |1⟩ amplitudes."""
    index = pair_index + (pair_index & -(flip & -flip))
    zero = index ^ (flip & -parity(index & select))
    return zero, zero ^ flip


@helper
def _rotate_pair(gate: Quaternion, pair: Pair) -> Pair:
    w, x, y, z = gate
    a, b, c, d = pair
    return (
        w * a + z * b - y * c + x * d,
        w * b - z * a - y * d - x * c,
        w * c - z * d + y * a + x * b,
        w * d + z * c + y * b - x * a,
    )


@helper
def _fuse_steps(steps: Integers, cos_sin: Floats, first: int, end: int) -> Quaternion:
    w, x, y, z = splat(1.0), splat(0.0), splat(0.0), splat(0.0)
    for step in range(first, end):
        c, s = load(cos_sin, 2 * step), load(cos_sin, 2 * step + 1)
        if steps[step, 0] == 0:
            w, x, y, z = c * w - s * x, c * x + s * w, c * y - s * z, c * z + s * y
        elif steps[step, 0] == 1:
            w, x, y, z = c * w - s * y, c * x + s * z, c * y + s * w, c * z - s * x
        else:
            w, x, y, z = c * w - s * z, c * x - s * y, c * y + s * x, c * z + s * w
    return w, x, y, z


@helper
def _flip_signs(state: Floats, signs: Floats, row: int) -> None:
    for index in range(2 * len(state)):
        store(state, index, load(state, index) * splat(signs[row, index >> 1]))


@kernel
def evolve(
    operations: Integers,
    steps: Integers,
    terms: Integers,
    factors: Floats,
    signs: Floats,
    frame: Integers,
    inputs: Floats,
    weights: Floats,
    states: Floats,
) -> None:
    """Write each tile's final state."""
    cos_sin = np.empty((len(steps), 2, WIDTH))
    n_qubits = len(frame)
    for tile in range(len(states)):
        state = states[tile]
        fill_cos_sin(steps, terms, factors, inputs, weights, tile, cos_sin)
        store(state, 0, splat(1.0))
        store(state, 1, splat(0.0))
        for qubit in range(n_qubits - 1, -1, -1):
            w, x, y, z = _fuse_steps(steps, cos_sin, operations[qubit, 1], operations[qubit, 2])
            n_filled = operations[qubit, 3]
            for index in range(n_filled):
                a, b = load(state, 2 * index), load(state, 2 * index + 1)
                _store_pair(
                    state,
                    index,
                    index + n_filled,
                    (w * a + z * b, w * b - z * a, y * a + x * b, y * b - x * a),
                )
        for operation in range(n_qubits, len(operations)):
            if operations[operation, 0] == SIGNS:
                _flip_signs(state, signs, operations[operation, 1])
                continue
            gate = _fuse_steps(steps, cos_sin, operations[operation, 1], operations[operation, 2])
            flip, select, control = (
                operations[operation, 3],
                operations[operation, 4],
                operations[operation, 5],
            )
            for pair in range(len(state) // 2):
                zero, one = _compute_pair_indices(pair, flip, select)
                if control == 0 or parity(zero & control):
                    _store_pair(state, zero, one, _rotate_pair(gate, _load_pair(state, zero, one)))


@kernel
def measure(words: Integers, states: Floats, values: Floats) -> None:
    """Add ⟨ψ|P|ψ⟩ for each row and word."""
    for tile in range(len(states)):
        state = states[tile]
        for word in range(len(words)):
            flip, select, power = words[word, 0], words[word, 1], words[word, 2]
            total = splat(0.0)
            for index in range(len(state)):
                a, b, c, d = _load_pair(state, index, index ^ flip)
                product = d * a - c * b if power & 1 else c * a + d * b
                total = total + product * splat(1.0 - 2.0 * (parity(index & select) ^ (power >> 1)))
            scatter_add(values, tile, word, total)


@kernel
def measure_product_state(
    step_offsets: Integers,
    steps: Integers,
    terms: Integers,
    factors: Floats,
    letter_offsets: Integers,
    components: Integers,
    inputs: Floats,
    weights: Floats,
    values: Floats,
) -> None:
    """Add ⟨P⟩ for each row and word of a `ProductProgram`, from the Bloch vector of each qubit."""
    cos_sin = np.empty((len(steps), 2, WIDTH))
    bloch_vectors = np.empty((len(step_offsets) - 1, 3, WIDTH))
    for tile in range(-(-len(inputs) // WIDTH)):
        fill_cos_sin(steps, terms, factors, inputs, weights, tile, cos_sin)
        for qubit in range(len(bloch_vectors)):
            w, x, y, z = _fuse_steps(steps, cos_sin, step_offsets[qubit], step_offsets[qubit + 1])
            store(bloch_vectors, 3 * qubit, splat(2.0) * (x * z + w * y))
            store(bloch_vectors, 3 * qubit + 1, splat(2.0) * (y * z - w * x))
            store(bloch_vectors, 3 * qubit + 2, w * w + z * z - x * x - y * y)
        for word in range(len(letter_offsets) - 1):
            product = splat(1.0)
            for letter in range(letter_offsets[word], letter_offsets[word + 1]):
                product = product * load(bloch_vectors, components[letter])
            scatter_add(values, tile, word, product)


@kernel
def apply_observables(words: Integers, states: Floats, cotangent: Floats, costates: Floats) -> None:
    """Write Σ cotangent[word] · P|ψ⟩, the costate from which `run_adjoint_pass` starts."""
    scales = np.empty((len(words), WIDTH))
    for tile in range(len(states)):
        state, costate = states[tile], costates[tile]
        for word in range(len(words)):
            store(scales, word, gather(cotangent, tile, word))
        for index in range(len(state)):
            real = imaginary = splat(0.0)
            for word in range(len(words)):
                source, power = index ^ words[word, 0], words[word, 2]
                sign = splat(1.0 - 2.0 * (parity(source & words[word, 1]) ^ (power >> 1)))
                scale = load(scales, word) * sign
                a, b = load(state, 2 * source), load(state, 2 * source + 1)
                if power & 1:
                    real, imaginary = real - scale * b, imaginary + scale * a
                else:
                    real, imaginary = real + scale * a, imaginary + scale * b
            store(costate, 2 * index, real)
            store(costate, 2 * index + 1, imaginary)


@kernel
def run_adjoint_pass(
    operations: Integers,
    steps: Integers,
    terms: Integers,
    factors: Floats,
    signs: Floats,
    frame: Integers,
    inputs: Floats,
    weights: Floats,
    states: Floats,
    costates: Floats,
    input_gradients: Floats,
    weight_gradients: Floats,
) -> None:
    """Add the gradient of 2 Re⟨costate|ψ⟩ by the adjoint method, overwriting `states` and `costates`.

    One pass per operation finds Im⟨costate|P|ψ⟩ for P = X, Y, Z. That vector's component along a
    step's axis is the step's derivative, and rotating it backwards gives the vector for the step before.
    """
    cos_sin = np.empty((len(steps), 2, WIDTH))
    step_gradients, term_gradients = np.empty((len(steps), WIDTH)), np.zeros((len(terms), WIDTH))
    for tile in range(len(states)):
        state, costate = states[tile], costates[tile]
        fill_cos_sin(steps, terms, factors, inputs, weights, tile, cos_sin)
        for operation in range(len(operations) - 1, -1, -1):
            first, end = operations[operation, 1], operations[operation, 2]
            if operations[operation, 0] == SIGNS:
                _flip_signs(state, signs, first)
                _flip_signs(costate, signs, first)
                continue
            flip, select, control = (
                operations[operation, 3],
                operations[operation, 4],
                operations[operation, 5],
            )
            w, x, y, z = _fuse_steps(steps, cos_sin, first, end)
            inverse = (w, splat(0.0) - x, splat(0.0) - y, splat(0.0) - z)
            # The first `len(frame)` operations commute, so none of them has to be undone for the next.
            undo = operation >= len(frame)
            x_gradient = y_gradient = z_gradient = splat(0.0)
            for pair in range(len(state) // 2):
                zero, one = _compute_pair_indices(pair, flip, select)
                if control == 0 or parity(zero & control):
                    a, b, c, d = ket = _load_pair(state, zero, one)
                    e, f, g, h = bra = _load_pair(costate, zero, one)
                    x_gradient = x_gradient + (e * d - f * c + g * b - h * a)
                    y_gradient = y_gradient + (g * a + h * b - e * c - f * d)
                    z_gradient = z_gradient + (e * b - f * a - g * d + h * c)
                    if undo:
                        _store_pair(state, zero, one, _rotate_pair(inverse, ket))
                        _store_pair(costate, zero, one, _rotate_pair(inverse, bra))
            for step in range(end - 1, first - 1, -1):
                c, s = load(cos_sin, 2 * step), load(cos_sin, 2 * step + 1)
                c, s = c * c - s * s, splat(2.0) * s * c
                if steps[step, 0] == 0:
                    store(step_gradients, step, x_gradient)
                    y_gradient, z_gradient = c * y_gradient + s * z_gradient, c * z_gradient - s * y_gradient
                elif steps[step, 0] == 1:
                    store(step_gradients, step, y_gradient)
                    z_gradient, x_gradient = c * z_gradient + s * x_gradient, c * x_gradient - s * z_gradient
                else:
                    store(step_gradients, step, z_gradient)
                    x_gradient, y_gradient = c * x_gradient + s * y_gradient, c * y_gradient - s * x_gradient
        for step in range(len(steps)):
            for term in range(steps[step, 1], steps[step, 2]):
                source, weight = terms[term, 0], terms[term, 1]
                gradient = load(step_gradients, step) * splat(factors[term])
                if source >= 0:
                    scatter_add(
                        input_gradients,
                        tile,
                        source,
                        gradient * splat(weights[weight] if weight >= 0 else 1.0),
                    )
                    gradient = gradient * gather(inputs, tile, source)
                store(term_gradients, term, load(term_gradients, term) + gradient)
    for term in range(len(terms)):
        if terms[term, 1] >= 0:
            for lane in range(WIDTH):
                weight_gradients[terms[term, 1]] += term_gradients[term, lane]


@kernel
def allocate_tiles(n_tiles: int, n_amplitudes: int) -> Floats:
    """Return uninitialised tiles, aligned so that no vector crosses a cache line."""
    size = n_tiles * n_amplitudes * 2 * WIDTH
    raw = np.empty(size + WIDTH)
    start = -np.int64(raw.ctypes.data) // 8 % WIDTH
    return raw[start : start + size].reshape((n_tiles, n_amplitudes, 2, WIDTH))
