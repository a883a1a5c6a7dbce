"""Four-qubit circuits for the hybrid autoencoder. The numbering is ours, as the paper's list is not available."""

from collections.abc import Mapping
from typing import NamedTuple

from aqml.circuit import Circuit
from aqml.circuit.library.assembly import chain_blocks
from aqml.circuit.library.embeddings import ALL_EMBEDDINGS, Embedding
from aqml.circuit.library.layers import ALL_LAYERS, Layer
from aqml.errors import OptionError

N_QUBITS = 4


class CatalogueEntry(NamedTuple):
    embedding: str
    layer: str
    repeats: int = 1  # of the embedding and the layer together

    def build(
        self, embeddings: Mapping[str, Embedding] = ALL_EMBEDDINGS, layers: Mapping[str, Layer] = ALL_LAYERS
    ) -> Circuit:
        embedding = embeddings[self.embedding].build(N_QUBITS, N_QUBITS)
        return chain_blocks(*[embedding, layers[self.layer](N_QUBITS, 0)] * self.repeats)


_BLOCK_EMBEDDINGS = ("rx", "angle", "iqp", "chebyshev", "amplitude")
CATALOGUE = dict(
    enumerate(
        [
            *(CatalogueEntry("rx", f"sim{number}") for number in range(1, 20)),
            *(
                CatalogueEntry(embedding, "ry_rx_ring", repeats)
                for embedding in _BLOCK_EMBEDDINGS
                for repeats in (1, 2, 3)
            ),
        ],
        start=1,
    )
)
# The paper's best: its block RX(x), RY, RX, CNOT ring, twice.
PAPER_CIRCUIT = 21
ANGLE_EMBEDDINGS = ("rx", "angle")


def get_catalogue_entry(number: int) -> CatalogueEntry:
    if number not in CATALOGUE:
        raise OptionError(
            f"The catalogue has circuits 1 to {len(CATALOGUE)}, not {number}. See `aqml circuits`."
        )
    return CATALOGUE[number]
