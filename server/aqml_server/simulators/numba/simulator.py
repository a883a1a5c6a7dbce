"""The Numba simulator's interface: it lays out memory and calls the kernels."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from aqml._utils.arrays import Amplitudes, Floats, Integers
from aqml.circuit import Circuit, Gate, Observables, Simulator, Term
from aqml.circuit.light_cones import Subcircuit, find_factors
from aqml_server.simulators.numba import kernels
from aqml_server.simulators.numba.binomial import sample_frequencies
from aqml_server.simulators.numba.lanes import WIDTH
from aqml_server.simulators.numba.program import (
    CompiledCone,
    Program,
    compile_circuit,
    compile_light_cones,
    compile_observables,
    compile_product_circuit,
)
from aqml_server.simulators.numba.radial_kernels import evaluate_compiled_kernel

_CACHE_BYTES = 256 << 10
# Up to this size a forward pass keeps its states for the backward pass, which otherwise recomputes them.
_MAX_KEPT_BYTES = 64 << 20
_MAX_UNSPLIT_GRAM_ROWS = 500
# Up to this width, the calls for each cone of a minibatch take longer than the whole state vector.
_MAX_UNSPLIT_GRADIENT_QUBITS = 10


class Gradients(NamedTuple):
    inputs: Floats
    weights: Floats


type Pullback = Callable[[Floats], Gradients]


class NumbaSimulator(Simulator):
    def states(self, circuit: Circuit, inputs: Floats, weights: Floats) -> Amplitudes:
        circuit.check_arguments(inputs, weights)
        batch = _Batch(compile_circuit(circuit), inputs, weights)
        positions = batch.program.positions
        states = np.empty((batch.n_tiles, WIDTH, len(positions)), dtype=complex)
        for tiles, stored in batch.evolve():
            states[tiles].real, states[tiles].imag = stored[:, positions].transpose(2, 0, 3, 1)
        return states.reshape(-1, len(positions))[: len(inputs)]

    def measure(self, circuit: Circuit, observables: Observables, inputs: Floats, weights: Floats) -> Floats:
        circuit.check_arguments(inputs, weights)
        words = compile_observables(circuit, observables)
        return _Batch(compile_circuit(circuit), inputs, weights).measure(words)

    def expectations(
        self, circuit: Circuit, observables: Observables, inputs: Floats, weights: Floats
    ) -> Floats:
        circuit.check_arguments(inputs, weights)
        if not circuit.n_two_qubit_gates:
            product_program = compile_product_circuit(circuit, observables)
            values = np.zeros((len(inputs), len(observables)))
            arguments = (np.require(array, np.float64, ["C", "W"]) for array in (inputs, weights))
            kernels.measure_product_state(*product_program, *arguments, values)
            return values
        cones = compile_light_cones(circuit, observables)
        if len(cones) == 1 and cones[0].cone.subcircuit.circuit is circuit:
            return _Batch(cones[0].program, inputs, weights).measure(cones[0].words)
        # Transposed, so that each cone writes whole rows.
        values = np.empty((len(observables), len(inputs)))
        for (subcircuit, _, positions), program, words in cones:
            values[positions] = (
                _Batch(program, *subcircuit.select_arguments(inputs, weights)).measure(words).T
            )
        return values.T.copy()

    def gram(self, circuit: Circuit, inputs: Floats, weights: Floats) -> Floats:
        """The rows' overlaps with each other. Of a large matrix, a quarter is mirrored at each halving."""
        if len(inputs) <= _MAX_UNSPLIT_GRAM_ROWS:
            return self.overlaps(circuit, inputs, inputs, weights)
        first, second = np.array_split(inputs, 2)
        off_diagonal = self.overlaps(circuit, first, second, weights)
        return np.block(
            [
                [self.gram(circuit, first, weights), off_diagonal],
                [off_diagonal.T, self.gram(circuit, second, weights)],
            ]
        )

    def differentiate(
        self, circuit: Circuit, observables: Observables, inputs: Floats, weights: Floats
    ) -> tuple[Floats, Pullback]:
        """The expectations, and a function from a loss's gradient by them to its gradient by the arguments."""
        circuit.check_arguments(inputs, weights)
        if circuit.n_qubits > _MAX_UNSPLIT_GRADIENT_QUBITS:
            return _differentiate_cones(compile_light_cones(circuit, observables), inputs, weights)
        words = compile_observables(circuit, observables)
        return _Batch(compile_circuit(circuit), inputs, weights, _MAX_KEPT_BYTES).differentiate(words)

    def differentiate_overlaps(
        self, circuit: Circuit, inputs: Floats, stored: Floats, weights: Floats
    ) -> tuple[Floats, Pullback]:
        """As `differentiate`, for overlaps. The gradient by inputs lists the stored rows last."""
        if circuit.n_qubits <= _MAX_UNSPLIT_GRADIENT_QUBITS:
            return self._differentiate_factor(circuit, inputs, stored, weights)
        circuit.check_arguments(inputs, weights)
        circuit.check_arguments(stored, weights)
        factors = find_factors(circuit)

        def differentiate_factor(factor: Subcircuit) -> tuple[Floats, Pullback]:
            factor_inputs, factor_weights = factor.select_arguments(inputs, weights)
            factor_stored = stored[:, factor.input_indices]
            return self._differentiate_factor(factor.circuit, factor_inputs, factor_stored, factor_weights)

        values, pullbacks = zip(*map(differentiate_factor, factors), strict=True)

        def pull_back(cotangent: Floats) -> Gradients:
            gradients = Gradients(
                np.zeros((len(inputs) + len(stored), circuit.n_inputs)), np.zeros(len(weights))
            )
            # The product rule, without dividing by a factor that may be 0.
            prefixes = list(itertools.accumulate(values[:-1], np.multiply, initial=cotangent))
            suffix = np.ones(())
            for index in reversed(range(len(factors))):
                _add_gradients(gradients, factors[index], pullbacks[index](prefixes[index] * suffix))
                suffix = suffix * values[index]
            return gradients

        return functools.reduce(np.multiply, values), pull_back

    def _differentiate_factor(
        self, circuit: Circuit, inputs: Floats, stored: Floats, weights: Floats
    ) -> tuple[Floats, Pullback]:
        all_inputs = np.vstack([inputs, stored])
        kets, bras = np.split(self.states(circuit, all_inputs, weights), [len(inputs)])
        products = kets @ bras.conj().T
        batch = _Batch(compile_circuit(circuit), all_inputs, weights)

        def pull_back(cotangent: Floats) -> Gradients:
            weighted = cotangent * products
            costates = np.vstack([weighted @ bras, weighted.conj().T @ kets])
            costates = costates[:, np.argsort(batch.program.positions)]
            tiled = _convert_to_tiles(np.ascontiguousarray(costates).view(np.float64))
            return batch.run_adjoint_pass(
                lambda tiles, _, out: np.copyto(out, tiled[tiles].reshape(out.shape))
            )

        return np.square(np.abs(products)), pull_back


def _differentiate_cones(
    cones: list[CompiledCone], inputs: Floats, weights: Floats
) -> tuple[Floats, Pullback]:
    shape = len(inputs), sum(len(cone.words) for cone in cones)
    values, cone_pullbacks = np.empty(shape), []
    for (subcircuit, _, positions), program, words in cones:
        batch = _Batch(program, *subcircuit.select_arguments(inputs, weights), _MAX_KEPT_BYTES // len(cones))
        values[:, positions], cone_pullback = batch.differentiate(words)
        cone_pullbacks.append((subcircuit, positions, cone_pullback))

    def pull_back(cotangent: Floats) -> Gradients:
        gradients = Gradients(np.zeros(inputs.shape), np.zeros(weights.shape))
        for subcircuit, positions, cone_pullback in cone_pullbacks:
            _add_gradients(
                gradients, subcircuit, cone_pullback(np.broadcast_to(cotangent, shape)[:, positions])
            )
        return gradients

    return values, pull_back


def _add_gradients(total: Gradients, subcircuit: Subcircuit, gradients: Gradients) -> None:
    total.inputs[:, subcircuit.input_indices] += gradients.inputs
    total.weights[subcircuit.weight_indices] += gradients.weights


class _Batch:
    """Runs one program on rows, in groups of tiles that fit the CPU cache."""

    def __init__(self, program: Program, inputs: Floats, weights: Floats, max_kept_bytes: int = 0) -> None:
        self.program = program
        # Copies, so that the caller may change its arrays between the two passes.
        self.inputs = np.array(inputs, dtype=np.float64, order="C")
        self.weights = np.array(weights, dtype=np.float64, order="C")
        self.n_tiles, self.n_amplitudes = -(-len(inputs) // WIDTH), 1 << len(program.frame)
        tile_bytes = 16 * WIDTH * self.n_amplitudes
        self.group_size = max(1, min(self.n_tiles, _CACHE_BYTES // tile_bytes))
        self.keeps_states = self.n_tiles * tile_bytes <= max_kept_bytes
        self.kept_states: Floats | None = None

    def evolve(self) -> Iterator[tuple[slice, Floats]]:
        """Yield each group's tile indices and final states."""
        memory = self.kept_states
        if memory is None:
            n_tiles = self.n_tiles if self.keeps_states else self.group_size
            memory = kernels.allocate_tiles(n_tiles, self.n_amplitudes)
        for start in range(0, self.n_tiles, self.group_size):
            tiles = slice(start, min(start + self.group_size, self.n_tiles))
            states = memory[tiles] if self.keeps_states else memory[: tiles.stop - start]
            if self.kept_states is None:
                kernels.evolve(*self.program, self.inputs[_get_row_slice(tiles)], self.weights, states)
            yield tiles, states
        if self.keeps_states:
            self.kept_states = memory

    def differentiate(self, words: Integers) -> tuple[Floats, Pullback]:
        def pull_back(cotangent: Floats) -> Gradients:
            cotangents = np.empty((len(self.inputs), len(words)))
            cotangents[:] = cotangent
            return self.run_adjoint_pass(
                lambda tiles, states, out: kernels.apply_observables(
                    words, states, cotangents[_get_row_slice(tiles)], out
                )
            )

        return self.measure(words), pull_back

    def measure(self, words: Integers) -> Floats:
        values = np.zeros((len(self.inputs), len(words)))
        for tiles, states in self.evolve():
            kernels.measure(words, states, values[_get_row_slice(tiles)])
        return values

    def run_adjoint_pass(self, write_costates: Callable[[slice, Floats, Floats], None]) -> Gradients:
        gradients = Gradients(np.zeros(self.inputs.shape), np.zeros(self.weights.shape))
        costate_buffer = kernels.allocate_tiles(self.group_size, self.n_amplitudes)
        for tiles, states in self.evolve():
            rows, costates = _get_row_slice(tiles), costate_buffer[: len(states)]
            write_costates(tiles, states, costates)
            arguments = self.inputs[rows], self.weights, states, costates
            kernels.run_adjoint_pass(*self.program, *arguments, gradients.inputs[rows], gradients.weights)
        self.kept_states = None  # the adjoint pass has overwritten them
        return gradients


def _get_row_slice(tiles: slice) -> slice:
    return slice(tiles.start * WIDTH, tiles.stop * WIDTH)


def _convert_to_tiles(rows: Floats) -> Floats:
    """Rows × columns as tiles × columns × lanes, padded with zeros."""
    padded = np.zeros((len(rows) + -len(rows) % WIDTH, rows.shape[1]))
    padded[: len(rows)] = rows
    return padded.reshape(-1, WIDTH, rows.shape[1]).transpose(0, 2, 1).copy()


def compile_kernels() -> None:
    """Load the compiled kernels, compiling them if this is their first use on this machine."""
    circuit = Circuit(1, (Gate("rx", (0,), (Term(weight=0),)),), n_weights=1)
    simulator, arguments = NumbaSimulator(), (circuit, ("Z",), np.empty((1, 0)), np.zeros(1))
    values, pull_back = simulator.differentiate(*arguments)
    pull_back(values)
    simulator.expectations(*arguments)
    for probabilities in (values, values[0]):  # expectations, and the pairs of a Gram matrix
        sample_frequencies(probabilities, 1, np.random.default_rng(0))
    evaluate_compiled_kernel("gaussian", np.zeros(1))
