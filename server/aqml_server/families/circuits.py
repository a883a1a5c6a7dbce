"""The circuit parameters that families share, and the circuit that they describe."""

import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from aqml._utils.arrays import Floats
from aqml.circuit import Circuit, Observables, create_pauli_word
from aqml.circuit.library.assembly import chain_blocks
from aqml.circuit.library.embeddings import Embedding
from aqml.circuit.library.layers import Layer
from aqml.circuit.light_cones import trace_dependencies
from aqml.options import Settings
from aqml.pipeline.stages import Measurement, Overlap
from aqml_server.families.base import Family, InitialParams, SearchContext, Space

_MAX_DEPTH = 3


@dataclass(frozen=True)
class CircuitParams:
    embedding: Embedding
    max_qubits: int
    scale: float
    layers: tuple[Layer, ...]
    weight_std: float
    reuploads: bool

    def get_qubit_count(self, context: SearchContext, minimum: int = 1) -> int:
        requested = max(minimum, min(self.max_qubits, self.embedding.useful_qubits(context.n_features)))
        widths = context.widths if self.max_qubits <= context.widths[-1] else context.shallow_widths
        return min(widths, key=lambda width: (width < minimum, abs(width - requested)))

    def get_capacity(self, context: SearchContext) -> int:
        return self.embedding.capacity(self.get_qubit_count(context))

    def build_embedding(self, context: SearchContext, feature_count: int, min_qubits: int = 1) -> Circuit:
        return self.embedding.build(self.get_qubit_count(context, min_qubits), feature_count)

    def build_circuit(
        self,
        embedding: Circuit,
        rng: np.random.Generator,
        add_weights: Callable[[Circuit], Circuit] | None = None,
        ends_with_embedding: bool = False,
    ) -> tuple[Circuit, Floats]:
        """Return the circuit and its initial weights.

        `add_weights` makes the embedding trainable, with weights that start at 0. With `ends_with_embedding` the
        embedding follows every layer, as a last layer would cancel out of an overlap.
        """
        trainable = add_weights(embedding) if add_weights else embedding
        blocks = [trainable]
        for layer_index, build_layer in enumerate(self.layers):
            if layer_index and self.reuploads:
                blocks.append(trainable)
            blocks.append(build_layer(embedding.n_qubits, layer_index))
            if ends_with_embedding:
                blocks.append(trainable)
        weights = []
        for block in blocks:
            random_count = embedding.n_weights if block is trainable else block.n_weights
            weights += [
                rng.normal(0, self.weight_std, random_count),
                np.zeros(block.n_weights - random_count),
            ]
        return chain_blocks(*blocks), np.concatenate(weights)

    def list_observables(self, qubit_count: int, basis_count: int, with_pairs: bool = False) -> Observables:
        """Each qubit in each basis and, `with_pairs`, every two of them, which costs no further circuits."""
        sites = [(a, b) for a in range(qubit_count) for b in (range(a, qubit_count) if with_pairs else [a])]
        letters = self.embedding.bases[:basis_count]
        return tuple(
            create_pauli_word(qubit_count, {a: letter, b: letter}) for letter in letters for a, b in sites
        )


class HasCircuit(Protocol):
    @property
    def circuit(self) -> CircuitParams: ...


class CircuitFamily[Params: HasCircuit](Family[Params]):
    def feature_count(self, params: Params, context: SearchContext) -> int:
        return params.circuit.get_capacity(context)

    def get_feature_scale(self, params: Params) -> float:
        return params.circuit.scale

    def preserves_structure(self, params: Params) -> bool:
        return params.circuit.embedding.has_fixed_convention and not params.circuit.layers

    @abstractmethod
    def build_stage(
        self, params: Params, context: SearchContext, feature_count: int, rng: np.random.Generator
    ) -> Measurement | Overlap:
        """Return the untrained stage, without its inert gates."""

    def find_violation(self, params: Params, context: SearchContext) -> str | None:
        feature_count = min(context.n_features, self.feature_count(params, context))
        return find_stage_violation(
            lambda: self.build_stage(params, context, feature_count, np.random.default_rng(0)), context
        )

    def list_fallback_params(self, settings: Settings, context: SearchContext) -> Iterator[InitialParams]:
        return list_fallback_circuits(settings, context)


def find_stage_violation(
    build_stage: Callable[[], Measurement | Overlap], context: SearchContext
) -> str | None:
    try:
        stage = build_stage()
    except ValueError as error:  # a limit on gates or light cones
        return f"is too large: {error}"
    if isinstance(stage, Measurement) and stage.n_qubits > (max_width := context.widths[-1]):
        masks = trace_dependencies(stage.circuit, stage.observables).qubit_masks
        if max(map(int.bit_count, masks)) > max_width:
            return f"has a light cone of more than {max_width} qubits"
    used_count, constraints = (
        len({wire for gate in stage.circuit.gates for wire in gate.wires}),
        context.constraints,
    )
    if used_count < constraints.min_qubits:
        return f"has gates on {used_count} qubits, but min_qubits={constraints.min_qubits}"
    return constraints.find_violation(stage)


def list_fallback_circuits(settings: Settings, context: SearchContext) -> Iterator[InitialParams]:
    """Yield ever smaller circuits of the same blocks, and then circuits of other blocks with one layer at most."""
    qubit_count, depth = int(settings["qubits"]), int(settings["depth"])
    without_extra_weights: Settings = {"trained": False, "dressed": False}
    sizes = itertools.product(range(depth + 1), range(1, qubit_count + 1))
    for smaller_depth, width in sorted(sizes, key=lambda size: -(size[0] + 1) * size[1]):
        yield {"depth": smaller_depth, "qubits": width}
        yield {"depth": smaller_depth, "qubits": width, **without_extra_weights}
    layers: list[Settings] = [{"depth": 0}]
    layers += [{"depth": 1, "layer_1": name} for name in context.layers]
    for basis_count, embedding, width, layer in itertools.product(
        (settings.get("bases", 1), 3),  # a gate that commutes with one basis has an effect in another
        dict.fromkeys([settings["embedding"], *context.embeddings]),
        (qubit_count, qubit_count // 2, 1),
        layers,
    ):
        yield (
            {"embedding": embedding, "qubits": width, "bases": basis_count, "head": "linear"}
            | layer
            | without_extra_weights
        )


def suggest_circuit(
    space: Space,
    context: SearchContext,
    min_depth: int = 0,
    max_qubits: int | None = None,
    searches_reupload: bool = True,
    default_scale: float = 0.5,
    allows_wide: bool = False,
) -> CircuitParams:
    """With `allows_wide`, unscaled columns may take more qubits than a fully entangled circuit has."""
    embedding = context.embeddings[space.suggest_categorical("embedding", list(context.embeddings))]
    # Repeating a feature on spare qubits averages out shot noise, with diminishing returns.
    max_qubits = min(context.widths[-1], max_qubits or context.widths[-1], max(4, 3 * context.n_features))
    min_qubits, default_qubits = context.widths[0], context.n_features
    if context.is_unscaled:
        widths = context.shallow_widths if allows_wide else context.widths
        sufficient_widths = (width for width in widths if embedding.capacity(width) >= context.n_features)
        min_qubits = default_qubits = next(sufficient_widths, context.widths[-1])
    qubit_count = space.suggest_int("qubits", min_qubits, max(min_qubits, max_qubits), default=default_qubits)
    scale = (
        1.0
        if context.is_unscaled
        else space.suggest_float("scale", 0.05, 3.0, default=default_scale, log=True)
    )
    # Layers that the user asked for are always used.
    min_depth = max(min_depth, bool(context.options.layers))
    depth = space.suggest_int("depth", min_depth, _MAX_DEPTH, default=min_depth)
    layers = tuple(
        context.layers[space.suggest_categorical(f"layer_{index + 1}", list(context.layers))]
        for index in range(depth)
    )
    weight_std = space.suggest_float("weight_spread", 0.03, 3.0, default=0.3, log=True) if depth else 1.0
    reuploads = depth > 1 and searches_reupload and space.suggest_categorical("reupload", [False, True])
    return CircuitParams(embedding, qubit_count, scale, layers, weight_std, reuploads)


def suggest_basis_count(space: Space) -> int:
    return space.suggest_int("bases", 1, 3, default=1)
