import os

# Set before NumPy is imported: tests run in parallel, and BLAS threads do not speed up small matrices.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import pytest
from hypothesis import HealthCheck, settings

from aqml_server.store.database import Database, build_sqlite_url, parse_postgresql_url
from tests import support
from tests.servers import Server

settings.register_profile(
    "aqml",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("aqml")


_SERVER_GROUP = "server"
# Scheduled first, so that no worker is idle at the end of the run.
_SLOWEST_GROUPS = (
    _SERVER_GROUP,
    "test_systems.py",
    "test_recovery.py",
    "test_runners.py",
    "test_ibm_server.py",
    "test_isolation.py",
)


def _get_group(item):
    return _SERVER_GROUP if "server" in item.fixturenames else item.path.name


def pytest_collection_modifyitems(items):
    """One xdist worker runs all tests of the `server` fixture, so that it starts once. Others are grouped by file."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_get_group(item)))
    ranks = {group: rank for rank, group in enumerate(_SLOWEST_GROUPS)}
    items.sort(key=lambda item: ranks.get(_get_group(item), len(ranks)))


@pytest.fixture(autouse=True)
def _stop_server_after_last_use(request):
    """An idle server takes 5% of a core."""
    server_items = (item for item in reversed(request.session.items) if _get_group(item) == _SERVER_GROUP)
    is_last_use = _get_group(request.node) == _SERVER_GROUP and request.node is next(server_items)
    running_server = request.getfixturevalue("server") if is_last_use else None
    yield
    assert not (running_server and running_server.stop())


@pytest.fixture(scope="session", autouse=True)
def _isolate_environment(tmp_path_factory):
    for name in [
        name for name in os.environ if name.startswith("AQML_") and not name.startswith("AQML_TEST_")
    ]:
        del os.environ[name]
    os.environ["AQML_HOME"] = str(tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as running_server:
        yield running_server


@pytest.fixture(scope="session")
def wine_model():
    return support.run_search(support.WINE, "cultivar", n_trials=6, families="projected_kernel")


@pytest.fixture(scope="session")
def postgres():
    from tests.postgres import run_postgres

    with run_postgres() as postgres_server:
        yield postgres_server


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    """Return the server's database URL setting, which is empty for SQLite."""
    return request.getfixturevalue("postgres").create_database() if request.param == "postgresql" else ""


@pytest.fixture
def database(database_url, tmp_path):
    migrated_database = Database(
        parse_postgresql_url(database_url) if database_url else build_sqlite_url(tmp_path)
    )
    migrated_database.migrate()
    yield migrated_database
    migrated_database.close()
