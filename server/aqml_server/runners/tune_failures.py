"""Makes Tune retry a trial whose worker was killed by Ray's memory monitor."""

from ray._private import serialization
from ray.exceptions import RayActorError


class _WorkerOutOfMemoryError(RayActorError):
    def __init__(self, message: str) -> None:
        super().__init__(error_msg=message)


def convert_memory_errors() -> None:
    """Make `ray.get` in this process raise a RayActorError in place of OutOfMemoryError.

    Tune recovers only from the former, wherever it calls an actor. The latter would end the experiment.
    """
    serialization.OutOfMemoryError = _WorkerOutOfMemoryError
