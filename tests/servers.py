"""A real `aqml serve` in a subprocess."""

import json
import os
import socket
import subprocess

import psutil

import aqml
from tests import support

PLUGIN_DIRECTORY = support.ROOT / "tests" / "plugins"
# For a job whose model does not matter.
QUICK_OPTIONS = {"families": "reservoir", "cv": 2, "n_seeds": 1}
# For a job that must keep running. Each trial sleeps for 0.25 to 0.5 s.
SLEEPING_OPTIONS = QUICK_OPTIONS | {"families": "sleeping"}


def build_plugin_environment():
    """Return the variables that install the families in PLUGIN_DIRECTORY."""
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(PLUGIN_DIRECTORY), os.getenv("PYTHONPATH")]))}


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    def __init__(self, directory, *flags, environment=None):
        self.data_dir, self.log_path = directory / "data", directory / "server.log"
        self.address = f"127.0.0.1:{find_free_port()}"
        self.environment = environment or {}
        self.command = [*support.AQML, "serve", "--listen", self.address, "--data-dir", self.data_dir, *flags]
        if "--ray-address" not in flags and "--workers" not in flags:
            self.command += ["--workers", "2"]

    def start(self):
        start_count = len(self.read_log_events("listening")) if self.log_path.exists() else 0
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(self.command, stderr=log, env=self.process_environment)
        support.wait_until(
            lambda: len(self.read_log_events("listening")) > start_count or self.process.poll() is not None
        )
        assert self.process.poll() is None, self.log_path.read_text()
        return self

    def read_log_events(self, name):
        lines = self.log_path.read_text().splitlines(keepends=True)
        entries = (json.loads(line) for line in lines if line.startswith('{"time"') and line.endswith("\n"))
        return [entry for entry in entries if entry["event"] == name]

    @property
    def process_environment(self):
        return os.environ | build_plugin_environment() | self.environment

    @property
    def token(self):
        return (self.data_dir / "admin.token").read_text().strip()

    @property
    def flags(self):
        return "--server", self.address, "--token", self.token

    def create_client(self, token=None):
        return aqml.Client(self.address, token or self.token)

    def add_user(self, name, *quotas):
        return support.run_cli("admin", "add-user", name, *quotas, *self.flags, check=True).stdout.strip()

    def list_descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def stop(self, kill=False):
        """Stop the server, and return its descendant processes that did not exit."""
        if self.process.poll() is not None:
            return []
        processes = self.list_descendants()
        (self.process.kill if kill else self.process.terminate)()
        self.process.wait(60)
        return support.wait_for_exit(processes)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_error):
        assert not self.stop()
