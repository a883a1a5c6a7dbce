"""The step of a prediction job whose size the user chooses. It runs in a worker process.

No worker waits for a device. Each step computes the scores from the start with the rounds that are stored,
and stops at the first round that is not. A restarted job therefore continues where it stopped.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from aqml._utils.arrays import Floats
from aqml._utils.files import write_atomically
from aqml.circuit.experiments import Experiment
from aqml.errors import AqmlError, DataError, LimitError
from aqml.formats.execution import EXECUTION_REQUEST_FORMAT, EXECUTION_RESULT_FORMAT, ExecutionRequest, Usage
from aqml_server.store.job_directories import JobDirectory

PREDICTION_IMPORTS = ("aqml.formats.prediction", "aqml.formats.integrity", "aqml.formats.device_scores")


@dataclass(frozen=True)
class PendingRound:
    """A round of measurement whose request has been written to the job's directory."""

    number: int  # from 1
    key: str  # the hash of its request, and the file name of its result
    previous_usage: Usage


class _RoundNotStored(Exception):
    def __init__(self, request_data: bytes, pending_round: PendingRound) -> None:
        self.request_data, self.pending_round = request_data, pending_round


class _StoredRounds:
    def __init__(self, directory: JobDirectory, device: str, seed: int | None, tiling: bool) -> None:
        self._directory, self._device, self._seed, self._tiling = directory, device, seed, tiling
        self._round_count, self.usage = 0, Usage()

    def measure(self, experiments: Sequence[Experiment], shots: int) -> Sequence[Floats]:
        # Each round has its own seed, or a simulated device would repeat the first round's shots.
        seed = None if self._seed is None else (self._seed + self._round_count) % 2**32
        self._round_count += 1
        request = ExecutionRequest(tuple(experiments), self._device, shots, seed=seed, tiling=self._tiling)
        data = EXECUTION_REQUEST_FORMAT.pack(request)
        key = f"{self._round_count}-{hashlib.sha256(data).hexdigest()}"
        if not (path := self._directory.rounds / key).exists():
            raise _RoundNotStored(data, PendingRound(self._round_count, key, self.usage))
        result = EXECUTION_RESULT_FORMAT.unpack(path, "A stored round of measurements")
        self.usage = result.usage
        return result.values


def advance_prediction(directory: JobDirectory, device: str) -> PendingRound | None:
    """Write the request of the next round and return that round, or write the job's result and return None."""
    try:
        try:
            write_atomically(directory.predictions, _compute_result(directory, device))
        except _RoundNotStored as suspension:
            directory.round_request.write_bytes(suspension.request_data)
            return suspension.pending_round
    except AqmlError:
        raise
    except OSError as error:
        raise LimitError(f"The server cannot store the prediction: {error.strerror}.") from error
    except (ValueError, LookupError, TypeError, ArithmeticError) as error:
        raise DataError(f"The upload is damaged: its members are inconsistent ({error}).") from error
    return None


def _compute_result(directory: JobDirectory, device: str) -> bytes:
    # Only worker processes load a model's libraries.
    from aqml.formats.device_scores import compute_device_scores
    from aqml.formats.integrity import validate_record
    from aqml.formats.prediction import PREDICTION_RESULT_FORMAT, PREDICTION_UPLOAD_FORMAT, PredictionResult

    upload = PREDICTION_UPLOAD_FORMAT.unpack(directory.upload, "The upload")
    validate_record(record := upload.model)
    rounds = _StoredRounds(directory, device, upload.seed, upload.tiling)
    scores = compute_device_scores(record, upload.values, rounds.measure, upload.shots)
    return PREDICTION_RESULT_FORMAT.pack(PredictionResult(record, scores, upload.layout, rounds.usage))
