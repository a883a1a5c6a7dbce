"""Locks a data directory and a database for one server. Two would run each job twice, and overspend."""

from pathlib import Path

import filelock
import sqlalchemy as sa

from aqml.errors import ServerError
from aqml_server.store.database import DEAD_PEER_TIMEOUT_SECONDS, Database, build_unavailable_error

_ADVISORY_KEY = int.from_bytes(b"aqml")


class ServerLock:
    def __init__(self, data_dir: Path, database: Database) -> None:
        self._database = database
        self._session: sa.Connection | None = None
        self._directory_lock = filelock.FileLock(data_dir / "server.lock", thread_local=False)
        try:
            # The timeout lets a server that is shutting down release the lock.
            self._directory_lock.acquire(timeout=2)
        except filelock.Timeout:
            raise ServerError(f"Another aqml server is using {data_dir}.") from None

    def renew(self) -> None:
        """Acquire or renew the advisory lock. It expires DEAD_PEER_TIMEOUT_SECONDS after the last call."""
        if self._database.engine.dialect.name == "postgresql" and not self._try_advisory_lock():
            raise ServerError("Another aqml server is using this database.")

    def _try_advisory_lock(self) -> bool:
        try:
            if self._session is None:
                self._session = self._database.engine.connect().execution_options(
                    isolation_level="AUTOCOMMIT"
                )
                # TCP keepalives do not detect a dead server behind a proxy, which acknowledges them itself.
                self._session.exec_driver_sql(f"SET idle_session_timeout = '{DEAD_PEER_TIMEOUT_SECONDS}s'")
            return bool(self._session.scalar(sa.select(sa.func.pg_try_advisory_lock(_ADVISORY_KEY))))
        except sa.exc.DBAPIError as error:
            self._close_session()
            raise build_unavailable_error(error) from error

    def release(self) -> None:
        self._close_session()
        self._directory_lock.release()

    def _close_session(self) -> None:
        if self._session is not None:
            self._session.invalidate()
            self._session.close()
        self._session = None
