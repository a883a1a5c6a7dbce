"""Joins blocks into circuits, and makes their inputs trainable."""

from collections.abc import Callable, Iterable, Sequence

from aqml.circuit import GATES, Circuit, Gate, Term
from aqml.circuit.inputs import create_plain_inputs


def _rewrite_terms(circuit: Circuit, rewrite: Callable[[Term], Sequence[Term]]) -> list[Gate]:
    return [
        Gate(name, wires, tuple(new for term in angle for new in rewrite(term)))
        for name, wires, angle in circuit.gates
    ]


def chain_blocks(embedding: Circuit, *blocks: Circuit) -> Circuit:
    """Return the blocks in order, each with weights of its own. All read the embedding's inputs."""
    gates, n_weights = list(embedding.gates), embedding.n_weights

    def renumber_weight(term: Term) -> list[Term]:
        return [term if term.weight is None else Term(term.factor, term.input, term.weight + n_weights)]

    for block in blocks:
        gates += _rewrite_terms(block, renumber_weight)
        n_weights += block.n_weights
    return Circuit(embedding.n_qubits, tuple(gates), embedding.inputs, n_weights)


def add_input_gains(embedding: Circuit) -> Circuit:
    """Scale each input by 1 + a new weight, so that training can weight some features over others."""

    def scale_term(term: Term) -> list[Term]:
        if term.input is None or term.weight is not None:
            return [term]
        return [term, Term(term.factor, term.input, embedding.n_weights + term.input)]

    gates = _rewrite_terms(embedding, scale_term)
    return Circuit(
        embedding.n_qubits, tuple(gates), embedding.inputs, embedding.n_weights + embedding.n_inputs
    )


def add_linear_map(embedding: Circuit, n_features: int) -> Circuit:
    """Add to each plain input a trainable linear combination of all features: the front half of a dressed circuit."""

    def mix_term(term: Term) -> list[Term]:
        if term.input is None:
            return [term]
        first = term.input * n_features
        return [term, *(Term(term.factor, feature, first + feature) for feature in range(n_features))]

    gates = _rewrite_terms(embedding, mix_term)
    return Circuit(
        embedding.n_qubits, tuple(gates), create_plain_inputs(n_features), embedding.n_inputs * n_features
    )


def parametrise_gates(n_qubits: int, gates: Iterable[tuple[str, tuple[int, ...]]]) -> Circuit:
    """Return a circuit of these names and wires, with input i as the angle of its ith rotation."""
    parametrised, n_inputs = [], 0
    for name, wires in gates:
        parametrised.append(Gate(name, wires, (Term(input=n_inputs),) * GATES[name].rotation))
        n_inputs += GATES[name].rotation
    return Circuit(n_qubits, tuple(parametrised), create_plain_inputs(n_inputs))
