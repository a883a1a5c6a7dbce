"""The interface through which the broker uses a device."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aqml._utils.arrays import Floats
from aqml.circuit import MAX_QUBITS
from aqml.circuit.chips import Chip
from aqml.circuit.tiling import Tile
from aqml.pipeline.cost import SECONDS_PER_SHOT
from aqml_server.broker.templates import WORD_BITS, Outcomes, Template, count_words
from aqml_server.simulators.noise import DeviceNoiseProfile

type QubitSamples = tuple[slice, int, NDArray[Any]]  # rows, a qubit, and its bits as rows × shots
type TilesByTemplate = tuple[tuple[Template, tuple[Tile, ...]], ...]


@dataclass(frozen=True, eq=False)
class CompiledCircuit:
    template: Template
    native: Any  # the circuit in the device's own format
    readout_error_rates: Floats  # qubits × 2: the probabilities of misreading a 0 and a 1
    seconds_per_shot: float = SECONDS_PER_SHOT


class Device(ABC):
    """The defaults are those of a simulator without noise."""

    name: str
    qubit_count = MAX_QUBITS
    calibration = ""  # changes when earlier measurements stop being valid
    chip: Chip | None = None  # None if the device does not tile

    def get_noise_profile(self) -> DeviceNoiseProfile:
        return DeviceNoiseProfile.create_noiseless(self.name, MAX_QUBITS)

    def compile(self, template: Template) -> CompiledCircuit:
        return CompiledCircuit(template, None, np.zeros((template.n_qubits, 2)))

    def compile_tiles(self, chip: Chip, tiles: TilesByTemplate) -> CompiledCircuit:
        """Return one circuit with the angles and the classical bits of all `tiles`, in their order.

        Only a device with a chip implements this. `chip` is that one, less any excluded qubits.
        """
        raise NotImplementedError


class FreeDevice(Device):
    """A device that is simulated in a worker process, and costs nothing."""

    def sample(
        self, compiled: CompiledCircuit, angles: Floats, shots: int, rng: np.random.Generator
    ) -> Outcomes:
        words = np.zeros((count_words(compiled.template.n_qubits), len(angles), shots), dtype=np.uint16)
        for rows, qubit, bits in self.sample_qubits(compiled, angles, shots, rng):
            words[qubit // WORD_BITS, rows] |= bits.astype(np.uint16) << qubit % WORD_BITS
        return words.transpose(1, 2, 0).reshape(len(angles), -1)

    @abstractmethod
    def sample_qubits(
        self, compiled: CompiledCircuit, angles: Floats, shots: int, rng: np.random.Generator
    ) -> Iterator[QubitSamples]: ...


def pack_bits(bits: Any) -> Outcomes:
    """`bits` is rows × shots × qubits."""
    row_count, shots, qubit_count = np.shape(bits)
    packed = np.zeros((row_count, shots, 2 * count_words(qubit_count)), dtype=np.uint8)
    packed[..., : -(-qubit_count // 8)] = np.packbits(bits, axis=2, bitorder="little")
    return packed.view("<u2").reshape(row_count, -1)
