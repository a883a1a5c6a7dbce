"""Layers: the blocks with weights. Each is a specification of gates and wire patterns that fits any width."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import count, pairwise

from aqml.circuit import GATES, Circuit, Gate, Term

type Layer = Callable[[int, int], Circuit]  # from the qubit count and the layer's index in the circuit
type _Wires = list[tuple[int, ...]]


def _list_ring_wires(n: int, controls: Iterable[int], offset: int) -> _Wires:
    return [(q, (q + offset) % n) for q in controls if n > 1]


def _list_pair_wires(n: int, first: int) -> _Wires:
    return [(q + 1, q) for q in range(first, n - 1, 2)]


def _list_single_wires(pairs: _Wires) -> _Wires:
    return [(q,) for pair in pairs for q in sorted(pair)]


# Two-qubit patterns list (control, target). Sim et al. draw four qubits; these agree with them there.
_PATTERNS: dict[str, Callable[[int, int], _Wires]] = {
    "": lambda n, _: [(q,) for q in range(n)],
    "chain": lambda n, _: [(q + 1, q) for q in reversed(range(n - 1))],
    "ends": lambda n, _: [(n - 1, 0)] if n > 2 else [],
    "pairs": lambda n, _: _list_pair_wires(n, 0),
    "middle": lambda n, _: _list_pair_wires(n, 1),
    "in_pairs": lambda n, _: _list_single_wires(_list_pair_wires(n, 0)),
    "in_middle": lambda n, _: _list_single_wires(_list_pair_wires(n, 1)),
    "ring_a": lambda n, _: _list_ring_wires(n, reversed(range(n)), 1),
    "ring_b": lambda n, _: _list_ring_wires(n, [n - 1, *range(n - 1)], -1),
    "all": lambda n, _: [(a, b) for a in reversed(range(n)) for b in reversed(range(n)) if a != b],
    "ring": lambda n, _: _list_ring_wires(n, range(n if n > 2 else 1), 1),
    "widening_ring": lambda n, layer_index: _list_ring_wires(n, range(n), layer_index % max(1, n - 1) + 1),
}

_LAYER_SPECIFICATIONS = {
    # PennyLane's BasicEntanglerLayers, StronglyEntanglingLayers and SimplifiedTwoDesign.
    "basic": "rx cx:ring",
    "strong": "rz ry rz cx:widening_ring",
    "two_design": "ry cz:pairs ry:in_pairs cz:middle ry:in_middle",
    # Sim, Johnson and Aspuru-Guzik (2019), arXiv:1905.10876.
    "sim1": "rx rz",
    "sim2": "rx rz cx:chain",
    "sim3": "rx rz crz:chain",
    "sim4": "rx rz crx:chain",
    "sim5": "rx rz crz:all rx rz",
    "sim6": "rx rz crx:all rx rz",
    "sim7": "rx rz crz:pairs rx rz crz:middle",
    "sim8": "rx rz crx:pairs rx rz crx:middle",
    "sim9": "h cz:chain rx",
    "sim10": "ry cz:chain cz:ends ry",
    "sim11": "ry rz cx:pairs ry:in_middle rz:in_middle cx:middle",
    "sim12": "ry rz cz:pairs ry:in_middle rz:in_middle cz:middle",
    "sim13": "ry crz:ring_a ry crz:ring_b",
    "sim14": "ry crx:ring_a ry crx:ring_b",
    "sim15": "ry cx:ring_a ry cx:ring_b",
    "sim16": "rx rz crz:pairs crz:middle",
    "sim17": "rx rz crx:pairs crx:middle",
    "sim18": "rx rz crz:ring_a",
    "sim19": "rx rz crx:ring_a",
}


def _create_block(n_qubits: int, operations: Iterable[tuple[str, tuple[int, ...]]]) -> Circuit:
    """Give every rotation a weight of its own."""
    gates, n_weights = [], 0
    for name, wires in operations:
        gates.append(Gate(name, wires, (Term(weight=n_weights),) * GATES[name].rotation))
        n_weights += GATES[name].rotation
    return Circuit(n_qubits, tuple(gates), n_weights=n_weights)


def _parse_layer(specification: str) -> Layer:
    columns = [column.partition(":") for column in specification.split()]
    return lambda n_qubits, layer_index: _create_block(
        n_qubits,
        (
            (name, wires)
            for name, _, pattern in columns
            for wires in _PATTERNS[pattern](n_qubits, layer_index)
        ),
    )


def _build_qcnn_layer(n_qubits: int, _layer_index: int) -> Circuit:
    """Convolve neighbours, pool every second qubit into the one before, and repeat until qubit 0 is left."""
    operations: list[tuple[str, tuple[int, ...]]] = []
    active = list(range(n_qubits))
    while len(active) > 1:
        operations += [("ry", (q,)) for q in active]
        operations += [
            ("cz", (active[a], active[b]))
            for first in (0, 1)
            for a, b in _list_pair_wires(len(active), first)
        ]
        for control, target in zip(active[1::2], active[::2], strict=False):
            operations += [("crz", (control, target)), ("crx", (control, target))]
        active = active[::2]
    return _create_block(n_qubits, [*operations, ("ry", (0,))])


def create_coupling_layer(
    n_qubits: int, edges: Iterable[tuple[int, int]] | None = None, gate: str = "rzz"
) -> Circuit:
    """Return one two-qubit rotation `gate` per edge, by default along a line. Weight i is the angle of edge i.

    The gates are ordered by a greedy edge colouring, which keeps the depth near the graph's degree. With a
    diagonal `gate` (rzz, crz), the light cone of a one-qubit observable is its qubit and that qubit's
    neighbours. With crx or cry it can double with each colour, and has at most 4 qubits on a line.
    """
    used_colours: defaultdict[int, set[int]] = defaultdict(set)
    coloured_gates = []
    for index, (first, second) in enumerate(pairwise(range(n_qubits)) if edges is None else edges):
        colour = next(c for c in count() if c not in used_colours[first] and c not in used_colours[second])
        used_colours[first].add(colour)
        used_colours[second].add(colour)
        coloured_gates.append((colour, Gate(gate, (int(first), int(second)), (Term(weight=index),))))
    gates = tuple(gate for _, gate in sorted(coloured_gates))
    return Circuit(n_qubits, gates, n_weights=len(gates))


def create_custom_layer(blocks_by_width: Mapping[int, Circuit]) -> Layer:
    return lambda n_qubits, _layer_index: blocks_by_width[n_qubits]


LAYERS: dict[str, Layer] = {
    name: _parse_layer(specification) for name, specification in _LAYER_SPECIFICATIONS.items()
} | {"qcnn": _build_qcnn_layer}
# With the block of Sakhnenko et al., which a search uses only when it is named.
ALL_LAYERS = LAYERS | {"ry_rx_ring": _parse_layer("ry rx cx:ring")}
