"""The embeddings, layers and widths of a search, from its options and the user's templates."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence

from aqml._utils.text import format_unknown_name
from aqml.circuit import Circuit
from aqml.circuit.coupling import CouplingMap, Edges, drop_uncoupled_gates, list_edges, route_gates
from aqml.circuit.library.embeddings import (
    ALL_EMBEDDINGS,
    EMBEDDINGS,
    UNSCALED_EMBEDDINGS,
    create_covariant_embedding,
    create_custom_embedding,
    create_state_embedding,
)
from aqml.circuit.library.layers import ALL_LAYERS, LAYERS, create_custom_layer
from aqml.errors import OptionError
from aqml.formats.upload import Upload
from aqml.options import Options
from aqml_server.training.data import SearchContext


def select_named[T](kind: str, available: Mapping[str, T], names: Sequence[str]) -> dict[str, T]:
    """Return the items in `names`, or all if it is empty."""
    for name in names:
        if name not in available:
            raise OptionError(format_unknown_name(kind, name[:100], available))
    return {name: available[name] for name in names or available}


def list_widths(upload: Upload, options: Options, max_qubits: int) -> list[int]:
    """Return the qubit counts up to `max_qubits` that the constraints and every template allow."""
    min_qubits = options.min_qubits or 1
    if options.require_entanglement:
        edges = list_edges(options.coupling_map or "line", max_qubits)
        if not edges:
            raise OptionError(
                f"require_entanglement needs a coupling edge within the first {max_qubits} qubits."
            )
        min_qubits = max(min_qubits, 1 + min(map(max, edges)))
    if min_qubits > max_qubits:
        raise OptionError(
            f"min_qubits={min_qubits} exceeds the {max_qubits} usable qubits of {options.device}."
        )
    templates = [*upload.embeddings.values(), *upload.layers.values()]
    widths = [
        width for width in range(min_qubits, max_qubits + 1) if all(width in blocks for blocks in templates)
    ]
    if templates and not (widths and widths[0] <= options.max_entangled_qubits):
        raise OptionError(
            f"The given embeddings and layers share no qubit count from {min_qubits} (min_qubits) up to "
            f"{min(max_qubits, options.max_entangled_qubits)} (max_qubits)."
        )
    return widths


def add_blocks(context: SearchContext, upload: Upload, has_unscaled_candidates: bool) -> SearchContext:
    """Return `context` with the embeddings and layers to search, whose gates are on the user's coupling map."""
    options = context.options
    embeddings = ALL_EMBEDDINGS | {
        name: create_custom_embedding(blocks) for name, blocks in upload.embeddings.items()
    }
    embeddings["covariant"] = create_covariant_embedding(
        functools.partial(context.list_edges, default="line")
    )
    if options.preprocessing == "none":
        embeddings["amplitude"] = create_state_embedding(
            any(column.part for column in upload.dataset.schema.columns)
        )
    layers = ALL_LAYERS | {name: create_custom_layer(blocks) for name, blocks in upload.layers.items()}
    if (coupling_map := context.constraints.coupling_map) != "all":
        embeddings = {
            name: copy.replace(
                embedding, build=_fit_to_map(embedding.build, embedding.fit_to_edges, coupling_map)
            )
            for name, embedding in embeddings.items()
        }
        layers = {
            name: _fit_to_map(
                layer, route_gates if name in upload.layers else drop_uncoupled_gates, coupling_map
            )
            for name, layer in layers.items()
        }
    # A candidate that is trained again may have blocks that a search uses only if they are named.
    defaults = {*EMBEDDINGS, *LAYERS, *(upload.design or {}).values()}
    defaults.update(UNSCALED_EMBEDDINGS if has_unscaled_candidates else ())
    return copy.replace(
        context,
        embeddings=select_named(
            "embedding", embeddings, options.embeddings or [name for name in embeddings if name in defaults]
        ),
        layers=select_named("layer", layers, options.layers or [name for name in layers if name in defaults]),
    )


def _fit_to_map(
    build: Callable[[int, int], Circuit],
    fit_to_edges: Callable[[Circuit, Edges], Circuit],
    coupling_map: CouplingMap,
) -> Callable[[int, int], Circuit]:
    return lambda qubit_count, argument: fit_to_edges(
        build(qubit_count, argument), list_edges(coupling_map, qubit_count)
    )
