"""Embeddings: the blocks that load a row's features. Where qubits outnumber features, features repeat."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from aqml.circuit import MAX_QUBITS, Circuit, Expression, Gate, Term
from aqml.circuit.coupling import Edges, drop_uncoupled_gates, list_edges, route_gates
from aqml.circuit.inputs import compute_gray_code, count_state_qubits, create_plain_inputs


@dataclass(frozen=True)
class Embedding:
    build: Callable[[int, int], Circuit]  # from the qubit count and the feature count
    capacity: Callable[[int], int] = lambda n_qubits: n_qubits
    bases: str = "ZXY"  # the measurement bases, the most informative first
    linear: bool = False  # whether every input is a plain feature
    useful_qubits: Callable[[int], int] = lambda n_features: MAX_QUBITS
    has_fixed_convention: bool = False  # whether it is made for data in its own units and column order
    fit_to_edges: Callable[[Circuit, Edges], Circuit] = route_gates  # under the user's coupling map


def _build_angle_embedding(n_qubits: int, n_features: int) -> Circuit:
    """RY(π/2 − x) makes ⟨Z⟩ = sin x, which unlike cos x distinguishes x from −x."""
    gates = [Gate("ry", (q,), (Term(math.pi / 2), Term(-1.0, q % n_features))) for q in range(n_qubits)]
    return Circuit(n_qubits, tuple(gates), create_plain_inputs(n_features))


def _build_rx_embedding(n_qubits: int, n_features: int) -> Circuit:
    """PennyLane's AngleEmbedding."""
    gates = [Gate("rx", (q,), (Term(1.0, q % n_features),)) for q in range(n_qubits)]
    return Circuit(n_qubits, tuple(gates), create_plain_inputs(n_features))


def _build_dense_angle_embedding(n_qubits: int, n_features: int) -> Circuit:
    """Two features per qubit: one sets the latitude, the other the longitude."""
    rotations = [Gate("rz", (q,), (Term(1.0, (n_qubits + q) % n_features),)) for q in range(n_qubits)]
    return _build_angle_embedding(n_qubits, n_features).with_gates(*rotations)


def _build_chebyshev_embedding(n_qubits: int, n_features: int) -> Circuit:
    """RY(k · arccos x) makes ⟨Z⟩ the kth Chebyshev polynomial; k rises each time that a feature repeats."""
    gates = [Gate("ry", (q,), (Term(1.0 + q // n_features, q % n_features),)) for q in range(n_qubits)]
    return Circuit(n_qubits, tuple(gates), tuple(Expression("arccos", (f,)) for f in range(n_features)))


def _build_diagonal_embedding(
    n_qubits: int,
    n_features: int,
    pairs: Edges,
    gain: float,
    create_coupling_terms: Callable[[int, int, int], tuple[Term, ...]],
) -> Circuit:
    """H, RZ(gain · x), then RZZ by an angle made from the inputs x, x′ and their product."""
    inputs = list(create_plain_inputs(n_features))
    gates = [Gate("h", (q,)) for q in range(n_qubits)]
    gates += [Gate("rz", (q,), (Term(gain, q % n_features),)) for q in range(n_qubits)]
    for pair in pairs:
        first, second = (q % n_features for q in pair)
        gates.append(Gate("rzz", pair, create_coupling_terms(first, second, len(inputs))))
        inputs.append(Expression("product", (first, second)))
    return Circuit(n_qubits, tuple(gates), tuple(inputs))


def _build_iqp_embedding(n_qubits: int, n_features: int) -> Circuit:
    """PennyLane's IQPEmbedding."""
    pairs = list_edges("all", n_qubits)
    return _build_diagonal_embedding(
        n_qubits, n_features, pairs, 1.0, lambda _a, _b, product: (Term(1.0, product),)
    )


def _create_zz_coupling_terms(first: int, second: int, product: int) -> tuple[Term, ...]:
    """2(π − x)(π − x′)."""
    return Term(2 * math.pi**2), Term(-math.tau, first), Term(-math.tau, second), Term(2.0, product)


def _build_zz_embedding(n_qubits: int, n_features: int) -> Circuit:
    """Qiskit's zz_feature_map with one repetition, on a line of qubits."""
    return _build_diagonal_embedding(
        n_qubits, n_features, list_edges("line", n_qubits), 2.0, _create_zz_coupling_terms
    )


def _build_full_zz_embedding(n_qubits: int, n_features: int) -> Circuit:
    """Qiskit's default zz_feature_map (Havlíček et al. 2019): two repetitions, on all pairs."""
    block = _build_diagonal_embedding(
        n_qubits, n_features, list_edges("all", n_qubits), 2.0, _create_zz_coupling_terms
    )
    return block.with_gates(*block.gates)


def create_covariant_embedding(list_graph_edges: Callable[[int], Edges]) -> Embedding:
    """The map of Glick et al. (2024): a graph state, then RZ(−2 x[2q + 1]) and RX(−2 x[2q]) on each qubit q.

    The graph state's preparation is then undone. That cancels out of an overlap, and it turns the graph's
    stabilisers into one-qubit observables, which rows that differ by a stabiliser share.
    """

    def build_embedding(n_qubits: int, n_features: int) -> Circuit:
        preparation = [Gate("h", (q,)) for q in range(n_qubits)]
        preparation += [Gate("cz", edge) for edge in list_graph_edges(n_qubits)]
        rotations = [
            Gate(name, (q,), (Term(-2.0, (2 * q + offset) % n_features),))
            for q in range(n_qubits)
            for name, offset in (("rz", 1), ("rx", 0))
        ]
        return Circuit(
            n_qubits, (*preparation, *rotations, *preparation[::-1]), create_plain_inputs(n_features)
        )

    return Embedding(
        build_embedding,
        capacity=lambda n_qubits: 2 * n_qubits,
        bases="YZX",
        linear=True,
        has_fixed_convention=True,
    )


def _list_tree_gates(rotation: str, level_count: int, first_input: int = 0) -> list[Gate]:
    """Level q rotates qubit q by an angle that depends on the qubits before it."""
    gates: list[Gate] = []
    for target in range(level_count):
        size = 2**target
        for step in range(size):
            gates.append(Gate(rotation, (target,), (Term(1.0, first_input + size - 1 + step),)))
            if changed_bit := compute_gray_code(step) ^ compute_gray_code((step + 1) % size):
                gates.append(Gate("cx", (target - changed_bit.bit_length(), target)))
    return gates


def _build_amplitude_embedding(n_qubits: int, n_features: int) -> Circuit:
    """A fixed tree of RY and CNOT. Its angles are computed classically, so hardware runs one circuit."""
    gates = _list_tree_gates("ry", n_features.bit_length())
    return Circuit(n_qubits, tuple(gates), (Expression("amplitudes", tuple(range(n_features))),))


def create_state_embedding(is_complex: bool) -> Embedding:
    """Amplitude embedding of the row itself. A complex amplitude is two features, and takes a second tree, of RZ."""
    part_count = 1 + is_complex

    def count_qubits(n_features: int) -> int:
        return count_state_qubits(n_features // part_count)

    def build_embedding(n_qubits: int, n_features: int) -> Circuit:
        level_count = count_qubits(n_features)
        gates = _list_tree_gates("ry", level_count)
        if is_complex:
            gates += _list_tree_gates("rz", level_count, first_input=2**level_count - 1)
        expression = Expression("complex_state" if is_complex else "state", tuple(range(n_features)))
        return Circuit(n_qubits, tuple(gates), (expression,))

    return Embedding(
        build_embedding, capacity=lambda n_qubits: part_count << n_qubits, useful_qubits=count_qubits
    )


def create_custom_embedding(blocks_by_width: Mapping[int, Circuit]) -> Embedding:
    def build_embedding(n_qubits: int, n_features: int) -> Circuit:
        block = blocks_by_width[n_qubits]
        inputs = tuple(
            Expression(kind, tuple(feature % n_features for feature in features))
            for kind, features in block.inputs
        )
        return Circuit(n_qubits, block.gates, inputs, block.n_weights)

    def count_features(n_qubits: int) -> int:
        return 1 + max(
            (max(expression.features) for expression in blocks_by_width[n_qubits].inputs), default=0
        )

    return Embedding(build_embedding, capacity=count_features, bases="ZYX")


EMBEDDINGS = {
    "angle": Embedding(_build_angle_embedding, linear=True),
    "dense_angle": Embedding(
        _build_dense_angle_embedding, capacity=lambda n_qubits: 2 * n_qubits, bases="ZYX", linear=True
    ),
    "amplitude": Embedding(
        _build_amplitude_embedding,
        capacity=lambda n_qubits: 2**n_qubits - 1,
        bases="XZY",
        # The tree doubles with each qubit: at 7 it already has 126 CNOTs.
        useful_qubits=lambda n_features: min(7, n_features.bit_length()),
    ),
    "iqp": Embedding(_build_iqp_embedding, bases="YXZ", fit_to_edges=drop_uncoupled_gates),
    "zz": Embedding(_build_zz_embedding, bases="YXZ", fit_to_edges=drop_uncoupled_gates),
    "chebyshev": Embedding(_build_chebyshev_embedding),
}
# Searched by default only where columns may be used unscaled.
UNSCALED_EMBEDDINGS = {
    "zz_full": Embedding(
        _build_full_zz_embedding, has_fixed_convention=True, fit_to_edges=drop_uncoupled_gates
    ),
    "covariant": create_covariant_embedding(functools.partial(list_edges, "line")),
}
# A search uses the first of these only when it is named: it is `angle` in another basis.
ALL_EMBEDDINGS = (
    {"rx": Embedding(_build_rx_embedding, bases="YZX", linear=True)} | EMBEDDINGS | UNSCALED_EMBEDDINGS
)
