"""A device's coupling map and error rates, and the approximate noise model under which trials are scored."""

import functools
import itertools
from dataclasses import dataclass

import numpy as np

from aqml._utils.arrays import Floats, Integers
from aqml.circuit import GATES, Circuit, Observables
from aqml.circuit.chips import Chip
from aqml.circuit.light_cones import trace_dependencies, unpack_masks
from aqml.circuit.observables import encode_letters
from aqml.pipeline.cost import SECONDS_PER_SHOT

_GATES_PER_SWAP = 3


@dataclass(frozen=True, eq=False)
class DeviceNoiseProfile:
    """The device's qubits in the order in which circuits use them: the best connected ones first."""

    device: str
    distances: Integers  # between them, in the coupling map
    one_qubit_errors: Floats
    two_qubit_errors: Floats  # of the edge that joins each qubit to an earlier one
    readout_errors: Floats
    seconds_per_shot: float = SECONDS_PER_SHOT
    seconds: float = 0.0  # the QPU time that the search may plan to use
    available_seconds: float = 0.0  # the least of the budget and the allowances, which `seconds` is part of
    chip: Chip | None = None  # None if the device does not tile

    @classmethod
    def create_noiseless(cls, device: str, n_qubits: int) -> DeviceNoiseProfile:
        return cls(device, np.ones((n_qubits, n_qubits), dtype=np.int64), *np.zeros((3, n_qubits)))

    @property
    def n_qubits(self) -> int:
        return len(self.distances)

    def get_coupling_edges(self, n_qubits: int) -> list[tuple[int, int]]:
        """Return the pairs among logical qubits 0 to `n_qubits` - 1 on which a gate needs no routing.

        On a device that couples every pair, return a line, which keeps light cones small.
        """
        if n_qubits > self.n_qubits:
            raise ValueError(f"n_qubits is {n_qubits}, but {self.device} has {self.n_qubits} usable qubits")
        if self.distances.max() <= 1:
            return list(itertools.pairwise(range(n_qubits)))
        pairs = np.argwhere(np.triu(self.distances[:n_qubits, :n_qubits] == 1, 1))
        return [(first, second) for first, second in pairs.tolist()]

    def compute_gate_errors(self, circuit: Circuit) -> list[float]:
        """Return each gate's error, including routing swaps and both native gates of a two-qubit rotation."""
        mean_edge_error = self.two_qubit_errors[1 : max(2, circuit.n_qubits)].sum() / max(
            1, circuit.n_qubits - 1
        )
        return [
            2 * self.one_qubit_errors[wires[0]] * (name != "rz")
            if len(wires) == 1
            else mean_edge_error * (1 + GATES[name].rotation + _GATES_PER_SWAP * (self.distances[wires] - 1))
            for name, wires, _ in circuit.gates
        ]


@functools.lru_cache(maxsize=32)
def compute_attenuation(
    profile: DeviceNoiseProfile, circuit: Circuit, observables: Observables
) -> tuple[Floats, Floats]:
    """Return, for each observable, the fraction of its value left by gate errors and by readout errors."""
    dependents = unpack_masks(trace_dependencies(circuit, observables).error_dependents, len(observables))
    total_errors = np.einsum("g,go->o", np.array(profile.compute_gate_errors(circuit)), dependents)
    is_measured = encode_letters(observables, circuit.n_qubits) != b"I"
    readout = np.where(is_measured, 1 - 2 * profile.readout_errors[: circuit.n_qubits], 1).prod(axis=1)
    return np.exp(-4 / 3 * total_errors), readout.clip(0.1)
