"""The compiled simulator, on which every search runs, and the metering and noise model around it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from aqml_server.simulators.numba.simulator import NumbaSimulator


def create_simulator() -> NumbaSimulator:
    """Import Numba at the first call: the server process reads noise profiles, but simulates nothing."""
    from aqml_server.simulators.numba.simulator import NumbaSimulator

    return NumbaSimulator()
