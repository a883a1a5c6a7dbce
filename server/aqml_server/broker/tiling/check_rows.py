"""Synthetic rows of angles with known outcomes, which every tile runs beside its data."""

import functools
from typing import NamedTuple

import numpy as np

from aqml._utils.arrays import Floats
from aqml.circuit import MAX_CONE_QUBITS, NumpySimulator
from aqml.circuit.library.assembly import parametrise_gates
from aqml.circuit.light_cones import trace_dependencies
from aqml.circuit.observables import list_z_words
from aqml_server.broker.templates import Template

CHECK_ROW_COUNT = 4
_GENERATION_SIZE, _MAX_CANDIDATES = 128, 768
# Candidates × gates × amplitudes.
_MAX_WORK = 1 << 23
# Of each further row's sensitivity, for a sign that an earlier row covers.
_REPEAT_WEIGHT = 0.1


class CheckRows(NamedTuple):
    """Any prefix of the rows is the most sensitive set of its size that was found."""

    angles: Floats
    values: Floats  # rows × qubits: the exact ⟨Z⟩, or NaN for a qubit that is not checked


@functools.lru_cache(maxsize=64)
def create_check_rows(template: Template) -> CheckRows:
    """Search for rows that bring each qubit near +1 and near -1, where few shots reveal an error.

    The search is evolutionary, and selects for each connected component alone. Angles are multiples of π/2.
    """
    circuit, words = parametrise_gates(template.n_qubits, template.gates), list_z_words(template.n_qubits)
    widths = np.array([mask.bit_count() for mask in trace_dependencies(circuit, words).qubit_masks])
    # A simulated device need not sample a qubit that no observable reads.
    read_qubits = [qubit for group in template.split_qubits(list(range(len(words)))) for qubit in group]
    checked = [qubit for qubit in read_qubits if widths[qubit] <= MAX_CONE_QUBITS]
    checked_words = tuple(words[qubit] for qubit in checked)
    row_work = len(circuit.gates) << int(widths[checked].max(initial=0))
    candidate_count = max(CHECK_ROW_COUNT, min(_MAX_CANDIDATES, _MAX_WORK // max(1, row_work)))
    rotation_qubits = [gate.wires[0] for gate in circuit.gates if gate.angle]
    components = [(list(c.qubits), np.isin(rotation_qubits, c.qubits)) for c in template.find_footprint()]
    rng = np.random.default_rng(0)
    rows = CheckRows(np.zeros((CHECK_ROW_COUNT, circuit.n_inputs)), np.zeros((CHECK_ROW_COUNT, len(words))))
    for _ in range(max(1, candidate_count // _GENERATION_SIZE)):
        candidates = _mutate_rows(rows.angles, min(candidate_count, _GENERATION_SIZE), rng)
        values = np.full((len(candidates), template.n_qubits), np.nan)
        values[:, checked] = NumpySimulator().expectations(circuit, checked_words, candidates, np.empty(0))
        for qubits, columns in components:
            selected = _select_rows(np.nan_to_num(values[:, qubits]).round(6))
            rows.angles[:, columns] = candidates[selected][:, columns]
            rows.values[:, qubits] = values[selected][:, qubits]
    return rows


def _mutate_rows(parents: Floats, row_count: int, rng: np.random.Generator) -> Floats:
    """The rate of mutation rises from 0, for the first row, to 1."""
    angles = parents[np.arange(row_count) % len(parents)]
    rates = np.linspace(0, 1, row_count)[:, None] ** 2
    steps = rng.choice([np.pi / 2, np.pi], (row_count, 1))
    return angles + (rng.random(angles.shape) < rates) * steps * rng.integers(1, 4, angles.shape)


def _select_rows(values: Floats) -> list[int]:
    sensitivities = np.hstack([values.clip(min=0), values.clip(max=0)]) ** 2
    covered = np.zeros(sensitivities.shape[1])
    selected: list[int] = []
    for _ in range(CHECK_ROW_COUNT):
        gains = (sensitivities - covered).clip(min=0).sum(axis=1) + _REPEAT_WEIGHT * sensitivities.sum(axis=1)
        gains[selected] = -1
        selected.append(int(gains.argmax()))
        covered = np.maximum(covered, sensitivities[selected[-1]])
    return selected
