"""Coupling maps: the pairs of qubits on which a two-qubit gate may act, in either direction."""

import functools
import itertools
from typing import Annotated, Literal

from msgspec import Meta

from aqml.circuit.circuit import MAX_QUBITS, Circuit, Gate

type Edges = tuple[tuple[int, int], ...]

CouplingName = Literal["line", "ring", "all"]
_Qubit = Annotated[int, Meta(ge=0, lt=MAX_QUBITS)]
CouplingEdges = Annotated[tuple[tuple[_Qubit, _Qubit], ...], Meta(min_length=1, max_length=MAX_QUBITS**2)]
CouplingMap = CouplingName | CouplingEdges


def list_edges(coupling_map: CouplingMap, qubit_count: int) -> Edges:
    """Return the edges among qubits 0 to `qubit_count` - 1, sorted, each with its lower qubit first."""
    if coupling_map == "all":
        return tuple(itertools.combinations(range(qubit_count), 2))
    if isinstance(coupling_map, str):
        closing_edges = [(0, qubit_count - 1)] * (coupling_map == "ring" and qubit_count > 2)
        return tuple(sorted([*itertools.pairwise(range(qubit_count)), *closing_edges]))
    return tuple(sorted({(min(edge), max(edge)) for edge in coupling_map if max(edge) < qubit_count}))


def count_coupled_qubits(coupling_map: CouplingMap | None) -> int:
    """Return the width of the device that `coupling_map` describes."""
    if coupling_map is None or isinstance(coupling_map, str):
        return MAX_QUBITS
    return 1 + max(map(max, coupling_map))


def drop_uncoupled_gates(circuit: Circuit, edges: Edges) -> Circuit:
    """Return the circuit without the two-qubit gates that are not on `edges`."""
    pairs = set(edges)
    gates = (gate for gate in circuit.gates if len(gate.wires) == 1 or tuple(sorted(gate.wires)) in pairs)
    return circuit.__replace__(gates=tuple(gates))


def route_gates(circuit: Circuit, edges: Edges) -> Circuit:
    """Return the same unitary on `edges`: a gate's first qubit is swapped next to its second, and back.

    A gate between qubits that no path joins is left as it is.
    """
    gates: list[Gate] = []
    for gate in circuit.gates:
        path = _find_shortest_path(edges, *gate.wires) if len(gate.wires) == 2 else gate.wires
        swaps = [
            Gate("cx", wires) for a, b in itertools.pairwise(path[:-1]) for wires in ((a, b), (b, a), (a, b))
        ]
        gates += [*swaps, gate._replace(wires=path[-2:]), *reversed(swaps)]
    return circuit.__replace__(gates=tuple(gates))


@functools.lru_cache(maxsize=1024)
def _find_shortest_path(edges: Edges, source: int, target: int) -> tuple[int, ...]:
    """Return the qubits from `source` to `target`, or only those two if no path joins them."""
    paths: dict[int, tuple[int, ...]] = {source: (source,)}
    directed_edges = [*edges, *((b, a) for a, b in edges)]
    while target not in paths and (
        frontier := {b: (*paths[a], b) for a, b in directed_edges if a in paths and b not in paths}
    ):
        paths |= frontier
    return paths.get(target, (source, target))
