"""What is needed to read a PUB's outcomes. The ledger stores it, so that a job can be read after a restart."""

import msgspec

from aqml_server.broker.templates import count_words


class TileGroupManifest(msgspec.Struct, frozen=True):
    """The tiles of one template. A decay rate is the negative logarithm of an attenuation."""

    row_count: int
    components: list[list[int]]  # the template's qubits that gates connect
    physical_qubits: list[list[int]]  # tiles × qubits
    # Check rows × qubits: the exact ⟨Z⟩, or NaN, which JSON stores as null. In check circuit i, tile t runs
    # row (i + t) modulo their number.
    check_values: list[list[float | None]]
    decay_rates: list[list[float]]  # tiles × qubits, by the calibration
    excess_decay_rates: list[list[float]]  # tiles × qubits: the part to correct, over that of the best tile


class TilingManifest(msgspec.Struct, frozen=True):
    """The check circuits come first. Classical bits are in the order of groups, then tiles, then qubits."""

    data_circuit_count: int
    check_circuit_count: int
    groups: list[TileGroupManifest]


class PubManifest(msgspec.Struct, frozen=True, array_like=True):
    keys: list[str]  # in the order of groups, then rows
    readout_error_rates: list[list[float]]  # classical bits × 2
    tiling: TilingManifest | None = None

    @property
    def circuit_count(self) -> int:
        tiling = self.tiling
        return tiling.data_circuit_count + tiling.check_circuit_count if tiling else len(self.keys)

    def get_outcome_shape(self, shots: int) -> tuple[int, int]:
        return self.circuit_count, shots * count_words(len(self.readout_error_rates))
