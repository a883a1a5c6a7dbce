"""Sends a search's experiments to its device, and accounts for the QPU time."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from aqml._utils.arrays import Floats
from aqml.circuit.experiments import Experiment
from aqml.formats.execution import ExecutionRequest, ExecutionResult, Usage
from aqml_server.families.shots import ROUNDING_SECONDS
from aqml_server.tasks.base import TaskAdapter

type DeviceClient = Callable[[ExecutionRequest], ExecutionResult]


class DeviceSession:
    def __init__(self, adapter: TaskAdapter, send: DeviceClient) -> None:
        assert adapter.profile
        self._adapter, self._send, self.profile = adapter, send, adapter.profile
        self._rng = adapter.create_rng()
        self.usage = Usage()

    @property
    def remaining_seconds(self) -> float:
        """The estimated QPU seconds that further jobs may take."""
        return self.profile.seconds - ROUNDING_SECONDS - self.usage.qpu_seconds

    def measure(
        self, experiments: Sequence[Experiment], shots: int, round_count: int = 1
    ) -> Sequence[Floats]:
        """Send one request, and return the measured values. A dry run returns simulated ones."""
        if not experiments:
            return ()
        options = self._adapter.options
        request = ExecutionRequest(
            tuple(experiments),
            self.profile.device,
            shots,
            options.budget,
            options.seed,
            options.dry_run,
            round_count,
            tiling=options.tiling,
        )
        result = self._send(request)
        if not options.dry_run:
            self.usage = result.usage
            return result.values
        self.usage += result.usage
        return list(map(self._adapter.create_device(self._rng, shots=shots).run, experiments))

    def get_summary_changes(self, simulated_score: float, measured_score: float | None) -> dict[str, Any]:
        options = self._adapter.options
        return {
            "options": replace(options, device=self.profile.device),
            "simulated_score": simulated_score,
            "measured_score": measured_score,
            "device_quote" if options.dry_run else "device_usage": self.usage,
        }
