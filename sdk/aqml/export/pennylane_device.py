"""A PennyLane device object as the `device` option. The object never leaves this process."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from aqml._utils.arrays import Floats, split_rows
from aqml._utils.text import format_names
from aqml.circuit import MAX_CONE_QUBITS, MAX_QUBITS, Circuit
from aqml.circuit.observables import Observables
from aqml.errors import DeviceError, OptionError
from aqml.export.pennylane_node import to_pennylane
from aqml.options import Shots, check_option
from aqml.pipeline.stages import Measurement, Overlap

# An allowlist, as other plugins can reach a paid service, whose cost no budget or ledger would limit.
_SIMULATOR_NAMES = (
    "default.qubit",
    "default.mixed",
    "default.tensor",
    "reference.qubit",
    "lightning.qubit",
    "lightning.kokkos",
    "lightning.gpu",
    "lightning.tensor",
    "qiskit.aer",
    "qiskit.basicsim",
)
_MAX_BATCH_BYTES = 32 << 20


def is_device_object(device: object) -> bool:
    pennylane = sys.modules.get("pennylane")  # a caller that has such an object has imported it
    return pennylane is not None and isinstance(device, pennylane.devices.Device)


def convert_search_device(keywords: dict[str, Any]) -> dict[str, Any]:
    """Replace a device object in a search's `keywords` by its name, width and shots, which are data."""
    if not is_device_object(device := keywords.get("device")):
        return keywords
    assert device is not None
    name = _get_simulator_name(device)
    if customization := _find_customization(device):
        raise OptionError(
            f"A search runs in other processes, which create their own {name}, so they would not have this "
            f"object's {customization}. Search with device='pennylane:{name}', and pass the object to "
            "`predict` or `score`, which run on it."
        )
    converted = {"device": f"pennylane:{name}", "shots": keywords.get("shots") or device.shots.total_shots}
    if device.wires is not None:
        max_qubits = check_option("max_qubits", keywords.get("max_qubits"), int | None)
        converted["max_qubits"] = min(len(device.wires), MAX_QUBITS if max_qubits is None else max_qubits)
    return keywords | converted


def _get_simulator_name(device: Any) -> str:
    name: str = getattr(device, "short_name", device.name)  # the `name` of a legacy device is a title
    if name not in _SIMULATOR_NAMES:
        raise OptionError(
            f"device is a PennyLane {name!r}, but a device object must be one of the local simulators "
            f"{format_names(_SIMULATOR_NAMES)}. For hardware, give device='ibm:NAME' and a `budget`."
        )
    return name


def _find_customization(device: Any) -> str | None:
    """Return what `device` has that would change results, and that a new device of its name lacks."""
    if hasattr(device, "original_device"):
        return "transform or noise model"
    if not type(device).__module__.startswith("pennylane"):
        return f"class {type(device).__name__}"
    if getattr(device, "readout_err", None):
        return "readout_prob"
    if getattr(getattr(getattr(device, "backend", None), "options", None), "noise_model", None):
        return "noise_model"
    return None


@dataclass(frozen=True)
class PennyLaneExecutor:
    """Runs circuits on a device object, with its noise and its random seed. Qubit i is its i-th wire."""

    device: Any
    shots: int | None  # None for exact values

    @classmethod
    def from_options(cls, execution_options: dict[str, Any]) -> PennyLaneExecutor:
        device, shots = execution_options["device"], execution_options.get("shots")
        _get_simulator_name(device)
        for name, value in execution_options.items():
            if name not in ("device", "shots") and value is not None:
                raise OptionError(
                    f"A device object runs in this process, so it takes `shots` but not `{name}`. "
                    "Give a seed to qml.device, or name the device as 'pennylane:NAME'."
                )
        shots = (
            None
            if shots == "exact"
            else check_option("shots", shots, Shots | None) or device.shots.total_shots
        )
        return cls(device, shots)

    def expectations(
        self, circuit: Circuit, observables: Observables, inputs: Floats, weights: Floats
    ) -> Floats:
        return self._run_stage(Measurement(circuit, weights, observables), inputs, len(observables))

    def overlaps(self, circuit: Circuit, inputs: Floats, stored: Floats, weights: Floats) -> Floats:
        return self._run_stage(Overlap(circuit, weights, stored), inputs, len(stored))

    def _run_stage(self, stage: Measurement | Overlap, inputs: Floats, column_count: int) -> Floats:
        import pennylane as qml

        wires, name = self.device.wires, _get_simulator_name(self.device)
        if wires is not None and len(wires) < stage.n_qubits <= MAX_CONE_QUBITS:
            raise OptionError(
                f"The circuit has {stage.n_qubits} qubits, but `device` has {len(wires)} wires."
            )
        node = qml.set_shots(to_pennylane(stage, self.device), shots=self.shots)
        if wires is not None:
            node = qml.map_wires(node, dict(enumerate(wires)))
        # A device with wires simulates all of them, and a density matrix has the square of a state's size.
        qubit_count = min(stage.n_qubits, MAX_CONE_QUBITS) if wires is None else len(wires)
        state_bytes = 16 << qubit_count * (2 if name == "default.mixed" else 1)
        row_bytes = max(state_bytes, 8 * qubit_count * (self.shots or 0))
        values = np.empty((len(inputs), column_count))
        try:
            for rows in split_rows(len(inputs), row_bytes, _MAX_BATCH_BYTES):
                batch = inputs[rows]
                values[rows] = node(batch if len(batch) > 1 else batch[0]) if len(batch) else 0
        except Exception as error:  # each plugin raises its own types
            raise DeviceError(f"{name} failed with {type(error).__name__}: {error}") from error
        return values
