"""Shot noise on an otherwise noiseless device."""

from dataclasses import dataclass

import numpy as np

from aqml._utils.arrays import Floats
from aqml.circuit.circuit import Circuit
from aqml.circuit.executor import Simulator, split_state_rows
from aqml.circuit.light_cones import (
    check_light_cones,
    extract_cone,
    merge_overlapping_masks,
    trace_dependencies,
)
from aqml.circuit.observables import Observables, compute_outcome_signs, create_basis_change, group_by_basis

# Drawing bit strings takes time in proportion to the size of the state vector.
_MAX_JOINT_QUBITS = 10


@dataclass(frozen=True)
class ShotExecutor:
    """An executor that draws `shots` bit strings per circuit.

    Observables of one basis whose light cones overlap are read from the same bit strings, so their joint
    distribution is exact. If such a group spans more than 10 qubits and more than its widest cone, each
    observable is drawn alone: its distribution stays exact, and its correlation with the others is omitted.
    """

    simulator: Simulator
    shots: int
    rng: np.random.Generator

    def expectations(
        self, circuit: Circuit, observables: Observables, inputs: Floats, weights: Floats
    ) -> Floats:
        if circuit.n_qubits <= _MAX_JOINT_QUBITS:
            return self._sample_bit_strings(circuit, observables, inputs, weights)
        check_light_cones(circuit, observables)
        values = np.empty((len(inputs), len(observables)))
        groups = _find_correlated_groups(circuit, observables)
        independent = sorted(set(range(len(observables))).difference(*groups))
        exact = self.simulator.expectations(
            circuit, tuple(observables[p] for p in independent), inputs, weights
        )
        values[:, independent] = 2 * self._sample_frequencies((1 + exact) / 2) - 1
        for positions in groups:
            subcircuit, words, _ = extract_cone(circuit, observables, positions)
            arguments = subcircuit.select_arguments(inputs, weights)
            values[:, positions] = self._sample_bit_strings(subcircuit.circuit, words, *arguments)
        return values

    def overlaps(self, circuit: Circuit, inputs: Floats, stored: Floats, weights: Floats) -> Floats:
        # Hardware runs U(stored)† U(input) and counts the all-zero outcomes.
        return self._sample_frequencies(self.simulator.overlaps(circuit, inputs, stored, weights))

    def _sample_bit_strings(
        self, circuit: Circuit, observables: Observables, inputs: Floats, weights: Floats
    ) -> Floats:
        values = np.empty((len(inputs), len(observables)))
        for basis, positions in group_by_basis(observables).items():
            measured = circuit.with_gates(*create_basis_change(basis))
            signs = compute_outcome_signs(observables, positions)
            for rows in split_state_rows(circuit, len(inputs)):
                probabilities = np.square(np.abs(self.simulator.states(measured, inputs[rows], weights)))
                probabilities /= probabilities.sum(axis=1, keepdims=True)
                values[rows, positions] = self.rng.multinomial(self.shots, probabilities) @ signs / self.shots
        return values

    def _sample_frequencies(self, probabilities: Floats) -> Floats:
        return self.rng.binomial(self.shots, probabilities.clip(0, 1)) / self.shots


def _find_correlated_groups(circuit: Circuit, observables: Observables) -> list[list[int]]:
    """Return the groups of two or more observables that are read from the same bit strings."""
    masks, groups = trace_dependencies(circuit, observables).qubit_masks, []
    for positions in group_by_basis(observables).values():
        for component in merge_overlapping_masks(masks[position] for position in positions):
            group = [position for position in positions if masks[position] & component]
            if len(group) > 1 and (component.bit_count() <= _MAX_JOINT_QUBITS or component in masks):
                groups.append(group)
    return groups
