"""Tiles on a chip, checked against their definition."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aqml.circuit import Circuit, Gate
from aqml.circuit.chips import Chip, get_reference_chip
from aqml.circuit.placement import find_footprint, find_sites
from aqml.circuit.tiling import count_copies, count_executed_circuits, place_copies, place_mixed_copies

HERON = get_reference_chip()
FOOTPRINTS = st.integers(2, 7).flatmap(
    lambda size: st.lists(st.sampled_from(list(itertools.permutations(range(size), 2))), max_size=6).map(
        lambda pairs: find_footprint(size, [("cx", pair) for pair in pairs])
    )
)


def create_line(qubit_count, repeat_count=1):
    gates = tuple(Gate("cx", pair) for pair in itertools.pairwise(range(qubit_count)))
    return Circuit(qubit_count, gates * repeat_count)


def create_random_chip(seed):
    rng = np.random.default_rng(seed)
    edge_errors = dict(zip(HERON.edges, rng.lognormal(-5.7, 0.8, len(HERON.edges)), strict=True))
    return Chip.from_calibration("random", rng.lognormal(-4.5, 1, 156), np.full(156, 3e-4), edge_errors)


@settings(max_examples=20)
@given(st.lists(FOOTPRINTS, min_size=1, max_size=3), st.integers(0, 3))
def test_tiles_are_disjoint_usable_and_buffered(footprints, seed):
    chip = create_random_chip(seed)
    edge_errors = dict(zip(chip.edges, chip.edge_errors, strict=True))
    all_tiles = place_mixed_copies(chip, footprints, [1000] * len(footprints), [0.0] * len(footprints))
    assert all(len(tiles) > 1 for tiles in all_tiles)
    groups = []
    for footprint, tiles in zip(footprints, all_tiles, strict=True):
        for remaining_qubits in map(iter, tiles):
            for component in footprint:
                groups.append(group := list(itertools.islice(remaining_qubits, len(component.qubits))))
                for first, second in find_sites(chip, component).edges:
                    assert edge_errors[tuple(sorted((group[first], group[second])))] <= 0.01
    group_by_qubit = {qubit: group for group in groups for qubit in group}
    assert len(group_by_qubit) == sum(map(len, groups))
    assert max(chip.readout_errors[qubit] for qubit in group_by_qubit) <= 0.05
    for first, second in chip.edges:
        if first in group_by_qubit and second in group_by_qubit:
            first_group, second_group = group_by_qubit[first], group_by_qubit[second]
            assert first_group is second_group or len(first_group) == len(second_group) == 1


@pytest.mark.parametrize(("qubit_count", "expected_count"), [(1, 140), (4, 35), (50, 2), (71, 1), (156, 1)])
def test_unentangled_qubits_fill_the_chip(qubit_count, expected_count):
    assert count_copies(HERON, Circuit(qubit_count, ())) == expected_count


def test_a_line_of_qubits_holds_the_optimal_number_of_tiles():
    edges = tuple(itertools.pairwise(range(29)))
    chip = Chip("line", (0.01,) * 29, (1e-4,) * 29, edges, (0.003,) * 28)
    assert [count_copies(chip, create_line(size)) for size in (2, 4, 14, 15)] == [10, 6, 2, 1]


def test_a_deep_circuit_leaves_out_the_tiles_of_higher_gate_error():
    edges = tuple(itertools.pairwise(range(11)))
    chip = Chip("line", (0.01,) * 11, (1e-4,) * 11, edges, (0.002,) * 5 + (0.009,) * 5)
    assert count_copies(chip, create_line(2)) == 4
    deep_footprint = find_footprint(2, [("cx", (0, 1))] * 30)
    assert sorted(map(sorted, place_copies(chip, deep_footprint))) == [[0, 1], [3, 4]]


def test_size_limits_lower_the_copy_count():
    assert count_copies(HERON, create_line(2, 1000)) == 20
    assert count_copies(HERON, create_line(2, 1001), is_overlap=True) == 1
    assert count_copies(HERON, create_line(2), shots=1_000_000) == 1


def test_executed_circuits_include_the_checks_and_never_exceed_the_untiled_count():
    assert count_executed_circuits(10_000, 20, 128) == 500 + 10
    assert count_executed_circuits(100, 20, 32) == 5 + 8
    assert [count_executed_circuits(count, 20, 1024) for count in range(6)] == [0, 1, 2, 3, 3, 3]
    assert count_executed_circuits(100, 1, 1024) == 100
