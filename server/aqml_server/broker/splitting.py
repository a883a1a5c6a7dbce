"""Runs an experiment that is wider than its device as several narrower ones."""

from typing import NamedTuple

from aqml.circuit.experiments import Experiment
from aqml.circuit.light_cones import extract_cone, trace_dependencies


class ExperimentPart(NamedTuple):
    experiment: Experiment
    columns: list[int] | slice  # of the whole experiment's values


def split_experiment(experiment: Experiment, max_qubits: int) -> list[ExperimentPart]:
    """Group the observables so that the light cones of each group have at most `max_qubits` qubits in all.

    An overlap is not split, and a light cone that is too wide stays so. The device then rejects them.
    """
    circuit, observables = experiment.circuit, experiment.observables
    if circuit.n_qubits <= max_qubits or experiment.stored is not None:
        return [ExperimentPart(experiment, slice(None))]
    groups: list[tuple[int, list[int]]] = []
    for position, mask in enumerate(trace_dependencies(circuit, observables).qubit_masks):
        for index, (group_mask, positions) in enumerate(groups):
            if (group_mask | mask).bit_count() <= max_qubits:
                groups[index] = group_mask | mask, [*positions, position]
                break
        else:
            groups.append((mask, [position]))
    parts = []
    for _, positions in groups:
        subcircuit, words, _ = extract_cone(circuit, observables, positions)
        inputs, weights = subcircuit.select_arguments(experiment.inputs, experiment.weights)
        parts.append(ExperimentPart(Experiment(subcircuit.circuit, weights, inputs, words), positions))
    return parts
