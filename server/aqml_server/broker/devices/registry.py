"""Finds a device by name, among those that are enabled."""

import fnmatch
import functools
import importlib.util
from collections.abc import Iterable, Sequence
from typing import Protocol

from aqml._utils.text import format_unknown_name
from aqml.errors import MissingDependencyError, OptionError, PermissionDeniedError
from aqml_server.broker.devices import pennylane_device
from aqml_server.broker.devices.base import Device, FreeDevice

LEAST_BUSY = "ibm:least-busy"
FREE_DEVICES = ("pennylane:*", "fake:*")
# Each provider, with the slow imports that a worker process needs for its devices.
PROVIDER_IMPORTS = {
    "pennylane": ("pennylane",),
    "fake": ("aqml_server.broker.devices.fake_device",),
    "ibm": ("aqml_server.broker.devices.qiskit_device",),
}
_DEVICE_NAME_FORMATS = "A device is simulator, pennylane:NAME, fake:NAME, ibm:NAME or ibm:least-busy."


def get_provider(device_name: str) -> str:
    return device_name.partition(":")[0]


def get_snapshot_name(ibm_name: str) -> str:
    return f"fake:{ibm_name.removeprefix('ibm:').removeprefix('ibm_')}"


class DeviceAccount(Protocol):
    """What the registry needs from an IBM account."""

    def list_backend_names(self) -> list[str]: ...

    def get_device(self, name: str, /) -> Device: ...

    def select_least_busy(self, names: list[str], qubit_count: int, /) -> str: ...


class Registry:
    """The methods with `ibm` in their names make blocking HTTP calls. The others do no I/O."""

    def __init__(self, enabled: Sequence[str], ibm: DeviceAccount | None = None) -> None:
        self._enabled, self._ibm = enabled, ibm

    def list_providers(self) -> list[str]:
        """Return the providers that may have an enabled device."""
        is_usable = {"pennylane": _has_pennylane(), "fake": _has_qiskit(), "ibm": self._ibm is not None}
        return [provider for provider in PROVIDER_IMPORTS if self._enabled and is_usable[provider]]

    def filter_enabled(self, names: Iterable[str]) -> list[str]:
        return [
            name for name in names if any(fnmatch.fnmatchcase(name, pattern) for pattern in self._enabled)
        ]

    def has_account_for(self, name: str) -> bool:
        return get_provider(name) == "ibm" and self._ibm is not None

    def check_snapshot_exists(self, name: str, snapshot_names: Sequence[str]) -> None:
        """`name` is an IBM device, and `snapshot_names` are those of the fake provider."""
        if name == LEAST_BUSY:
            raise OptionError(
                f"{name} needs an IBM account. For a quote, name a device, such as ibm:ibm_kingston."
            )
        if get_snapshot_name(name) not in snapshot_names:
            names = [
                f"ibm:ibm_{other.removeprefix('fake:')}" for other in self.filter_enabled(snapshot_names)
            ]
            raise OptionError(
                "Without an IBM account, a quote comes from the device's snapshot. "
                + format_unknown_name("device", name, names)
            )

    def check_enabled(self, name: str) -> None:
        provider = get_provider(name)
        if provider not in PROVIDER_IMPORTS:
            raise OptionError(f"Unknown device {name!r}. {_DEVICE_NAME_FORMATS}")
        if provider == "ibm" and self._ibm is None:
            raise OptionError(
                "IBM devices exist only on an `aqml serve` whose admin has given it credentials, so that "
                "all spending goes through one ledger. A quote or a dry run needs none. "
                "Or try fake:NAME, a snapshot of a device's noise."
            )
        if not (self.filter_enabled([name]) or name == LEAST_BUSY):
            raise PermissionDeniedError(
                f"The admin has not enabled {name!r}. `aqml devices` lists those that are."
            )
        if provider == "fake" and not _has_qiskit():
            raise MissingDependencyError(
                f"{name} needs aqml's ibm extra (in a checkout: pip install '.[local,ibm]')."
            )
        if provider == "pennylane" and not _has_pennylane():
            raise MissingDependencyError(f"{name} needs pennylane. Run: pip install pennylane")

    def check_exists(self, name: str, existing_names: Sequence[str]) -> None:
        if name not in existing_names and name != LEAST_BUSY:
            raise OptionError(format_unknown_name("device", name, self.filter_enabled(existing_names)))

    def list_ibm_names(self) -> list[str]:
        assert self._ibm
        return [f"ibm:{name}" for name in self._ibm.list_backend_names()]

    def get_ibm_device(self, name: str, qubit_count: int) -> Device:
        assert self._ibm
        self.check_enabled(name)
        if name != LEAST_BUSY:
            return self._ibm.get_device(name.removeprefix("ibm:"))
        backend_names = [other.removeprefix("ibm:") for other in self.filter_enabled(self.list_ibm_names())]
        return self._ibm.get_device(self._ibm.select_least_busy(backend_names, qubit_count))


def list_free_names(provider: str) -> list[str]:
    """Runs in a worker process, which keeps Qiskit's simulator out of the server's memory."""
    if provider == "pennylane":
        return [f"pennylane:{name}" for name in pennylane_device.list_installed_plugins()]
    from aqml_server.broker.devices.fake_device import list_snapshots

    return [f"fake:{name}" for name in sorted(list_snapshots())]


@functools.lru_cache(maxsize=4)
def load_free_device(name: str) -> FreeDevice:
    """Runs in a worker process. An IBM device is loaded from its snapshot, for quotes."""
    provider, _, backend_name = name.partition(":")
    if provider == "pennylane":
        return pennylane_device.PennyLaneDevice(backend_name)
    from aqml_server.broker.devices.fake_device import FakeDevice

    if provider == "ibm":
        return FakeDevice(get_snapshot_name(name).removeprefix("fake:"), name)
    return FakeDevice(backend_name)


@functools.cache
def _has_pennylane() -> bool:
    return importlib.util.find_spec("pennylane") is not None


@functools.cache
def _has_qiskit() -> bool:
    return all(map(importlib.util.find_spec, ("qiskit_aer", "qiskit_ibm_runtime")))
