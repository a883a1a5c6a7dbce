"""PostgreSQL releases the locks of a server whose node failed without closing its connections."""

import contextlib

import pytest

import aqml
from aqml_server.store import server_lock
from tests import support

pytestmark = pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)


def test_an_expired_lock_can_be_acquired_by_another_server(database, tmp_path, monkeypatch):
    (tmp_path / "second").mkdir()
    first, second = (
        server_lock.ServerLock(tmp_path, database),
        server_lock.ServerLock(tmp_path / "second", database),
    )

    def try_renew(lock):
        with contextlib.suppress(aqml.ServerError):
            lock.renew()
            return True
        return False

    with monkeypatch.context() as patch:
        patch.setattr(server_lock, "DEAD_PEER_TIMEOUT_SECONDS", 1)
        first.renew()
    support.wait_until(lambda: try_renew(second))
    with pytest.raises(aqml.ServerUnavailableError):
        first.renew()
    with pytest.raises(aqml.ServerError, match="Another aqml server"):
        first.renew()
    first.release()
    second.release()


def test_postgresql_detects_a_dead_peer_in_30_seconds(database):
    """SHOW reads these values back from the backend's socket."""
    names = "tcp_keepalives_idle", "tcp_keepalives_interval", "tcp_keepalives_count", "tcp_user_timeout"
    for _ in range(2):  # the second time, after the pool's rollback
        with database.connect() as connection:
            idle, interval, count, timeout_ms = (
                int(connection.exec_driver_sql(f"SHOW {name}").scalar()) for name in names
            )
        assert (idle + interval * count, timeout_ms) == (30, 30_000)
