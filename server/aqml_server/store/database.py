"""Opens the database, and migrates its schema."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from aqml.errors import OptionError, ServerError, ServerUnavailableError

LATEST_REVISION = "0003"
_SQLITE_PRAGMAS = ("journal_mode = WAL", "foreign_keys = ON", "secure_delete = ON")
# With the kernel's defaults, a connection to a dead peer, and its locks, last for over two hours.
DEAD_PEER_TIMEOUT_SECONDS = 30
_TCP_KEEPALIVE = {"keepalives_idle": 15, "keepalives_interval": 5, "keepalives_count": 3}
_TCP_USER_TIMEOUT = {"tcp_user_timeout": DEAD_PEER_TIMEOUT_SECONDS * 1000}
_IS_WRITE_OPTION = "aqml_writes"


def build_sqlite_url(directory: Path) -> sa.URL:
    return sa.URL.create("sqlite", database=str(directory / "aqml.db"))


def parse_postgresql_url(text: str) -> sa.URL:
    # `text` may contain a password, so no error message includes it.
    url_error = OptionError("The database URL must look like postgresql://USER:PASSWORD@HOST/NAME.")
    try:
        url = sa.make_url(text)
    except sa.exc.ArgumentError, ValueError:
        raise url_error from None
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise url_error
    return url.set(drivername="postgresql+psycopg")


class Database:
    def __init__(self, url: sa.URL) -> None:
        if url.get_backend_name() == "sqlite":
            self.engine = sa.create_engine(url, connect_args={"timeout": 30, "isolation_level": None})
            sa.event.listen(self.engine, "connect", _configure_sqlite)
            sa.event.listen(self.engine, "begin", _begin_sqlite)
        else:
            connect_args = {"connect_timeout": 5} | _TCP_KEEPALIVE | _TCP_USER_TIMEOUT
            self.engine = sa.create_engine(url, pool_pre_ping=True, connect_args=connect_args)
            sa.event.listen(self.engine, "connect", _configure_postgresql)

    @contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        with _translate_errors(), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def begin_transaction(self) -> Iterator[sa.Connection]:
        """Yield a connection in a write transaction, which is committed on exit."""
        with self.connect() as connection, connection.execution_options(**{_IS_WRITE_OPTION: True}).begin():
            yield connection

    def migrate(self) -> None:
        with self.begin_transaction() as connection:
            if _read_revision(connection) == LATEST_REVISION:
                return
            from alembic import command, config, util  # slow to import, and seldom needed

            settings = config.Config(attributes={"connection": connection})
            location = str(Path(__file__).with_name("migrations"))
            settings.set_main_option("script_location", location.replace("%", "%%"))
            try:
                command.upgrade(settings, "head")
            except util.CommandError as error:
                raise ServerError(
                    f"The database was written by a newer aqml. Upgrade aqml. ({error})"
                ) from error

    def close(self) -> None:
        self.engine.dispose()


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (sa.exc.OperationalError, sa.exc.TimeoutError) as error:
        raise build_unavailable_error(error) from error


def build_unavailable_error(error: Exception) -> ServerUnavailableError:
    cause = str(getattr(error, "orig", error)).partition("\n")[0]
    return ServerUnavailableError(f"The server cannot use its database: {cause}")


def _read_revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    return connection.scalar(sa.text("SELECT version_num FROM alembic_version"))


def _configure_postgresql(connection: Any, _record: Any) -> None:
    """Configure PostgreSQL's end of the socket. `connect_args` configures only this end."""
    settings = {f"tcp_{name}": value for name, value in _TCP_KEEPALIVE.items()} | _TCP_USER_TIMEOUT
    connection.execute("; ".join(f"SET {name} = {value}" for name, value in settings.items()))
    connection.commit()


def _configure_sqlite(connection: sqlite3.Connection, _record: Any) -> None:
    for pragma in _SQLITE_PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: sa.Connection) -> None:
    # A deferred transaction that reads and then writes fails immediately if another one wrote in between.
    connection.exec_driver_sql(
        "BEGIN IMMEDIATE" if connection.get_execution_options().get(_IS_WRITE_OPTION) else "BEGIN"
    )
