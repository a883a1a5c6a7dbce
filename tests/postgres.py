"""A real PostgreSQL server in a temporary directory. If none is installed, tests fail in CI, or are skipped."""

import contextlib
import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from tests.servers import find_free_port


class Postgres:
    def __init__(self, bin_directory, directory):
        self._bin_directory, self._directory, self._port = bin_directory, directory, find_free_port()
        self._database_counter = itertools.count()

    def run_program(self, program, *arguments):
        # PostgreSQL does not run as root.
        user = "postgres" if os.geteuid() == 0 else None
        subprocess.run(
            [self._bin_directory / program, *arguments],
            user=user,
            cwd="/",
            check=True,
            stdout=subprocess.DEVNULL,
        )

    def run_pg_ctl(self, action):
        options = f"-p {self._port} -k {self._directory} -c listen_addresses=127.0.0.1 -c fsync=off"
        paths = "-D", self._directory / "data", "-l", self._directory / "log"
        self.run_program("pg_ctl", action, *paths, "-m", "immediate", "-o", options)

    def get_url(self, name):
        return f"postgresql://postgres@127.0.0.1:{self._port}/{name}"

    def create_database(self):
        name = f"aqml{next(self._database_counter)}"
        with psycopg.connect(self.get_url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.get_url(name)


@contextlib.contextmanager
def run_postgres():
    pg_ctl_path = [*Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), shutil.which("pg_ctl")][0]
    if not pg_ctl_path:
        (pytest.fail if os.getenv("CI") else pytest.skip)("PostgreSQL is not installed")
    with tempfile.TemporaryDirectory() as directory:
        if os.geteuid() == 0:
            shutil.chown(directory, "postgres")
        postgres = Postgres(Path(pg_ctl_path).resolve().parent, Path(directory))
        postgres.run_program(
            "initdb",
            "-D",
            f"{directory}/data",
            "-U",
            "postgres",
            "--auth=trust",
            "--no-sync",
            "--encoding=UTF8",
        )
        postgres.run_pg_ctl("start")
        try:
            yield postgres
        finally:
            postgres.run_pg_ctl("stop")
