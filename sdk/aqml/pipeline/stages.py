"""Stages, which map a row's features to the inputs of a model's readout."""

from typing import ClassVar, Self

import msgspec
import numpy as np

from aqml._utils.arrays import Floats
from aqml.circuit import Circuit, Executor, group_by_basis
from aqml.circuit.light_cones import check_light_cones, find_factors
from aqml.circuit.observables import Observables, check_observables
from aqml.circuit.pruning import prune_circuit


class CircuitStage(msgspec.Struct, frozen=True, eq=False):
    circuit: Circuit
    weights: Floats

    def __post_init__(self) -> None:
        if self.weights.shape != (self.circuit.n_weights,):
            raise ValueError(
                f"weights of shape {self.weights.shape} do not match the circuit's {self.circuit.n_weights}"
            )

    @property
    def n_qubits(self) -> int:
        return self.circuit.n_qubits

    @property
    def n_weights(self) -> int:
        return self.circuit.n_weights

    def remove_inert_gates(self) -> Self:
        """Return a stage with the same values, without the gates and weights that cannot change any."""
        circuit, weight_indices = prune_circuit(self.circuit, self._get_observables())
        if circuit is self.circuit:
            return self
        return msgspec.structs.replace(self, circuit=circuit, weights=self.weights[weight_indices])

    def _get_observables(self) -> Observables | None:
        return None


class Measurement(CircuitStage, frozen=True, eq=False, tag="measurement"):
    """Expectations of Pauli words."""

    observables: tuple[str, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        check_observables(self.observables, self.circuit.n_qubits)
        check_light_cones(self.circuit, self.observables)

    @property
    def circuits_per_row(self) -> int:
        return len(group_by_basis(self.observables))

    @property
    def two_qubit_gates(self) -> int:
        return self.circuit.n_two_qubit_gates

    def _get_observables(self) -> Observables:
        return self.observables

    def __call__(self, features: Floats, executor: Executor) -> Floats:
        return executor.expectations(
            self.circuit, self.observables, self.circuit.encode(features), self.weights
        )


class Overlap(CircuitStage, frozen=True, eq=False, tag="overlap"):
    """Fidelities with the states of stored rows."""

    stored: Floats  # those rows' circuit inputs

    def __post_init__(self) -> None:
        super().__post_init__()
        find_factors(self.circuit)

    @property
    def circuits_per_row(self) -> int:
        return len(self.stored)

    @property
    def two_qubit_gates(self) -> int:
        return 2 * self.circuit.n_two_qubit_gates  # the circuit, then its inverse

    def __call__(self, features: Floats, executor: Executor) -> Floats:
        return executor.overlaps(self.circuit, self.circuit.encode(features), self.stored, self.weights)


class Dense(msgspec.Struct, frozen=True, eq=False):
    weights: Floats
    bias: Floats

    def __call__(self, rows: Floats) -> Floats:
        return rows @ self.weights + self.bias


class Boltzmann(msgspec.Struct, frozen=True, eq=False, tag="boltzmann"):
    """Which hidden units of a restricted Boltzmann machine are active for a row's binary code."""

    encoder: tuple[Dense, ...]  # tanh between layers; the last one's signs are the code
    visible_bias: Floats
    hidden: Dense
    threshold: float

    n_qubits: ClassVar[int] = 0
    n_weights: ClassVar[int] = 0
    circuits_per_row: ClassVar[int] = 0
    two_qubit_gates: ClassVar[int] = 0

    def compute_code(self, features: Floats) -> Floats:
        for layer in self.encoder:
            features = np.tanh(layer(features))
        return (features > 0).astype(float)

    def __call__(self, features: Floats, executor: Executor) -> Floats:
        probabilities = (1 + np.tanh(self.hidden(self.compute_code(features)) / 2)) / 2
        return (probabilities > self.threshold).astype(float)


class Bypass(msgspec.Struct, frozen=True, tag="bypass"):
    """No circuit, for the classical controls that a hybrid model is compared with."""

    n_qubits: ClassVar[int] = 0
    n_weights: ClassVar[int] = 0
    circuits_per_row: ClassVar[int] = 0
    two_qubit_gates: ClassVar[int] = 0

    def __call__(self, features: Floats, executor: Executor) -> Floats:
        return features


Stage = Measurement | Overlap | Boltzmann
