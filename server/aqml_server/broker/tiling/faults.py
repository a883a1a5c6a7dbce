"""What follows a failed check: its qubits are excluded, and its rows are measured again."""

from collections.abc import Collection

from aqml.errors import DeviceError

MAX_ATTEMPTS = 3
# A repeat may take at most this multiple of the first attempt's QPU time.
_MAX_RETRY_RATIO = 2


class TileCheckError(DeviceError):
    @classmethod
    def from_count(cls, circuit_count: int, device_name: str) -> TileCheckError:
        return cls(
            f"{circuit_count:,} circuits ran on tiles of {device_name} that failed their check, "
            "so their results were discarded. tiling=False turns tiling off."
        )

    def check_retry_cost(self, retry_seconds: float, first_seconds: float) -> None:
        """Raise if so few tiles remain that a repeat would cost far more than the quote."""
        if retry_seconds > _MAX_RETRY_RATIO * first_seconds:
            raise DeviceError(
                f"{self} Measuring them on the remaining qubits takes {retry_seconds:,.0f} QPU s, against "
                f"{first_seconds:,.0f} s for the first attempt. Repeat the call to spend that."
            )


class FaultyQubits:
    """The qubits of failed tiles, until their device's next calibration.

    They are kept for each user, so that one user's circuits cannot take qubits from another.
    """

    def __init__(self) -> None:
        self._entries: dict[tuple[str, str], tuple[str, frozenset[int]]] = {}

    def get_qubits(self, owner: str, device_name: str, calibration: str) -> frozenset[int]:
        stored_calibration, qubits = self._entries.get((owner, device_name), (None, frozenset()))
        return qubits if stored_calibration == calibration else frozenset()

    def add_qubits(self, owner: str, device_name: str, calibration: str, qubits: Collection[int]) -> None:
        if qubits:
            known_qubits = self.get_qubits(owner, device_name, calibration)
            self._entries[owner, device_name] = calibration, known_qubits.union(qubits)
