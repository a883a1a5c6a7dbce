"""The measurement cache. It also keeps paid results for a job that resumes after a restart."""

import itertools
import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from aqml._utils.arrays import Floats
from aqml_server.store.database import Database
from aqml_server.store.ledger import Account
from aqml_server.store.tables import jobs, measurements

_RETENTION_SECONDS = 7 * 86_400
_KEYS_PER_QUERY = 500


class ShotResult(NamedTuple):
    outcomes: NDArray[np.uint16]  # ceil(qubits / 16) words per shot; qubit q is bit q % 16 of word q // 16
    flips: Floats  # qubits × 2: the readout error probabilities of the states 0 and 1


class MeasurementStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, keys: Iterable[str], account: Account, calibration: str) -> dict[str, ShotResult]:
        """Return the cached results of `keys` from `calibration`, or from any calibration for the same job."""
        is_valid = (measurements.c.calibration == calibration) | (measurements.c.job == account.job)
        results = {}
        with self._database.connect() as connection:
            for batch in itertools.batched(keys, _KEYS_PER_QUERY, strict=False):
                for row in connection.execute(
                    measurements.select().where(measurements.c.key.in_(batch), is_valid)
                ):
                    flips = np.frombuffer(row.flips, "<f8").reshape(-1, 2)
                    results[row.key] = ShotResult(np.frombuffer(row.outcomes, "<u2"), flips)
        return results

    def put(self, results: Mapping[str, ShotResult], job: str, calibration: str) -> None:
        common_values = {"job": job, "calibration": calibration, "created": time.time()}
        for batch in itertools.batched(results.items(), _KEYS_PER_QUERY, strict=False):
            rows = [
                {
                    "key": key,
                    "outcomes": outcomes.astype("<u2").tobytes(),
                    "flips": flips.astype("<f8").tobytes(),
                    **common_values,
                }
                for key, (outcomes, flips) in batch
            ]
            with self._database.begin_transaction() as connection:
                connection.execute(
                    measurements.delete().where(measurements.c.key.in_([key for key, _ in batch]))
                )
                connection.execute(measurements.insert(), rows)

    def remove_expired(self) -> None:
        unfinished_job_ids = sa.select(jobs.c.id).where(jobs.c.ended.is_(None))
        is_expired = measurements.c.created < time.time() - _RETENTION_SECONDS
        with self._database.begin_transaction() as connection:
            connection.execute(
                measurements.delete().where(is_expired, measurements.c.job.not_in(unfinished_job_ids))
            )
