"""Computes the descriptors of a catalogue circuit, a model's circuit, or an embedding with layers."""

import math
from typing import Annotated, Any

from msgspec import Meta

from aqml._utils.text import format_unknown_name
from aqml.api.base import BaseModel
from aqml.circuit import MAX_CONE_QUBITS, Circuit, NumpySimulator
from aqml.circuit.library.assembly import chain_blocks
from aqml.circuit.library.catalogue import N_QUBITS, get_catalogue_entry
from aqml.circuit.library.descriptors import DescriptorSampling, compute_descriptors
from aqml.circuit.library.embeddings import ALL_EMBEDDINGS
from aqml.circuit.library.layers import ALL_LAYERS
from aqml.circuit.library.lowering import Role, lower_templates
from aqml.errors import OptionError
from aqml.options import check_option

_SAMPLING_OPTION_TYPES = {
    "samples": Annotated[int, Meta(ge=2, le=1_000_000)],
    "bins": Annotated[int, Meta(ge=2, le=100_000)],
    "angles": tuple[Annotated[float, Meta(ge=-8 * math.pi)], Annotated[float, Meta(le=8 * math.pi)]],
    "seed": Annotated[int, Meta(ge=0)],
}


def circuit_descriptors(
    circuit: Any = None,
    *,
    embedding: Any = None,
    layers: Any = None,
    n_qubits: int | None = None,
    **sampling: Any,
) -> dict[str, float]:
    """Return expressibility, entanglement, sizes and Fourier descriptors. It works with the base install.

    circuit: a catalogue number, a model or a detector. Or, instead:
    embedding, layers, n_qubits: names or PennyLane templates. With no embedding, only the layers are used.
    samples, bins, angles, seed: how states are sampled. By default 1,000 pairs, 100 bins, and (−π, π).

    A model of more than 16 qubits has no "expressibility".
    """
    for name in sampling.keys() - _SAMPLING_OPTION_TYPES.keys():
        raise OptionError(
            format_unknown_name("option", name, [*_SAMPLING_OPTION_TYPES, "embedding", "layers", "n_qubits"])
        )
    if (circuit is None) == (embedding is None and layers is None) or (circuit is not None and n_qubits):
        raise OptionError("Give a catalogue number or a model, or else an embedding and layers.")
    if isinstance(circuit, BaseModel):
        resolved_circuit = circuit.circuit
    elif circuit is not None:
        resolved_circuit = get_catalogue_entry(check_option("circuit", circuit, int)).build()
    else:
        width = check_option("n_qubits", n_qubits or N_QUBITS, Annotated[int, Meta(ge=1, le=MAX_CONE_QUBITS)])
        layers = list(layers) if isinstance(layers, list | tuple) else [layers] * (layers is not None)
        embedding_block = (
            Circuit(width, ()) if embedding is None else _build_block(embedding, "embedding", width, 0)
        )
        resolved_circuit = chain_blocks(
            embedding_block,
            *(_build_block(layer, "layer", width, layer_index) for layer_index, layer in enumerate(layers)),
        )
    sampling_options = {
        name: check_option(name, value, _SAMPLING_OPTION_TYPES[name])
        for name, value in sampling.items()
        if value is not None
    }
    return compute_descriptors(resolved_circuit, NumpySimulator(), DescriptorSampling(**sampling_options))


def _build_block(template: Any, role: Role, n_qubits: int, layer_index: int) -> Circuit:
    [name], templates = lower_templates([template], role, n_qubits)
    if name in templates:
        if n_qubits not in templates[name]:
            raise OptionError(f"The {role} {name} does not work on {n_qubits} qubits.")
        return templates[name][n_qubits]
    available = ALL_LAYERS if role == "layer" else ALL_EMBEDDINGS
    if name not in available:
        raise OptionError(format_unknown_name(role, name, available))
    if role == "layer":
        return ALL_LAYERS[name](n_qubits, layer_index)
    return ALL_EMBEDDINGS[name].build(n_qubits, min(127, ALL_EMBEDDINGS[name].capacity(n_qubits)))
