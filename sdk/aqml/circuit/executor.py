"""The interface through which a model runs its circuit."""

from abc import ABC, abstractmethod
from typing import Any, Protocol

import numpy as np

from aqml._utils.arrays import Amplitudes, Floats, split_rows
from aqml.circuit.circuit import Circuit
from aqml.circuit.light_cones import Subcircuit, find_factors, find_light_cones
from aqml.circuit.observables import Observables

_MAX_STATE_BYTES = 32 << 20
_MAX_PRODUCT_BYTES = 4 << 20


class Executor(Protocol):
    def expectations(
        self, circuit: Circuit, observables: Observables, inputs: Floats, weights: Floats
    ) -> Floats:
        """⟨P⟩, rows × observables."""

    def overlaps(self, circuit: Circuit, inputs: Floats, stored: Floats, weights: Floats) -> Floats:
        """|⟨ψ(stored)|ψ(input)⟩|², rows × stored rows."""


class Simulator(Executor, ABC):
    """An exact executor, which also returns state vectors."""

    @abstractmethod
    def states(self, circuit: Circuit, inputs: Floats, weights: Floats) -> Amplitudes:
        """Rows × amplitudes, up to a global phase."""

    @abstractmethod
    def measure(self, circuit: Circuit, observables: Observables, inputs: Floats, weights: Floats) -> Floats:
        """As `expectations`, from the state of all qubits."""

    def expectations(
        self, circuit: Circuit, observables: Observables, inputs: Floats, weights: Floats
    ) -> Floats:
        circuit.check_arguments(inputs, weights)
        cones = find_light_cones(circuit, observables)
        values = np.empty((len(inputs), len(observables)))
        for subcircuit, words, positions in cones:
            arguments = subcircuit.select_arguments(inputs, weights)
            values[:, positions] = self.measure(subcircuit.circuit, words, *arguments)
        return values

    def overlaps(self, circuit: Circuit, inputs: Floats, stored: Floats, weights: Floats) -> Floats:
        circuit.check_arguments(inputs, weights)
        circuit.check_arguments(stored, weights)
        factors = find_factors(circuit)
        result = np.ones((len(inputs), len(stored)))
        for factor in factors:
            for columns in split_state_rows(factor.circuit, len(stored)):
                bras = self._compute_factor_states(factor, stored[columns], weights).conj().T
                row_bytes = 16 * max(bras.shape)
                for rows in split_rows(len(inputs), row_bytes, _MAX_PRODUCT_BYTES):
                    kets = self._compute_factor_states(factor, inputs[rows], weights)
                    result[rows, columns] *= _compute_squared_modulus(kets @ bras)
        return result

    def _compute_factor_states(self, factor: Subcircuit, inputs: Floats, weights: Floats) -> Any:
        """Circuits of RY and CNOT have real states, whose products take a quarter of the time."""
        states = self.states(factor.circuit, *factor.select_arguments(inputs, weights))
        return states if states.imag.any() else states.real.copy()


def _compute_squared_modulus(products: Any) -> Floats:
    parts = np.square(view := products.view(np.float64), out=view)
    return parts[:, 0::2] + parts[:, 1::2] if np.iscomplexobj(products) else parts


def split_state_rows(circuit: Circuit, n_rows: int, max_bytes: int = _MAX_STATE_BYTES) -> list[slice]:
    return split_rows(n_rows, 16 << circuit.n_qubits, max_bytes)
