"""A Ray cluster of several nodes, as an admin would start it. For tests that run in a network namespace."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from aqml_server.service.processes.ray_node_process import create_ray_environment
from tests import support
from tests.network import HOST
from tests.servers import build_plugin_environment

# In a mount namespace of its own, a node cannot see or write the server's data directory.
_MOUNT_SCRIPT = 'mount -t tmpfs -o ro none "$1" && shift && exec "$@"'
_UNSHARE_COMMAND = ["unshare", "--mount", "sh", "-c", _MOUNT_SCRIPT, "sh"]
_HEAD_PORT = 6379  # below the ephemeral range, so no other socket in the namespace can take it


class RayCluster:
    def __init__(self, hidden_directory, token="a-token-for-this-cluster"):
        assert os.getenv("AQML_TEST_NETWORK")
        self.address, self.nodes, self._directories = f"{HOST}:{_HEAD_PORT}", [], []
        self.environment = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}
        hidden_directory.mkdir(exist_ok=True)
        self._command_prefix = [*_UNSHARE_COMMAND, hidden_directory]

    def add_node(self, cpu_count):
        self._directories.append(tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True))
        directory = Path(self._directories[-1].name)
        head_flags = "--head", f"--port={_HEAD_PORT}", "--include-dashboard=false"
        role_flags = [f"--address={self.address}"] if self.nodes else head_flags
        command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", *role_flags]
        command += [
            f"--num-cpus={cpu_count}",
            f"--temp-dir={directory}",
            "--include-log-monitor=false",
            "--min-worker-port=0",
            "--max-worker-port=0",
        ]
        environment = os.environ | create_ray_environment(directory / "home", self.address) | self.environment
        with (directory / "log").open("wb") as log:
            node = subprocess.Popen(
                [*self._command_prefix, *command],
                env=environment | build_plugin_environment() | {"PYTHONUNBUFFERED": "1"},
                stdout=log,
                stderr=log,
            )
        self.nodes.append(node)
        support.wait_until(
            lambda: node.poll() is not None or "runtime started" in (directory / "log").read_text()
        )
        assert node.poll() is None, (directory / "log").read_text()
        return node

    def kill_node(self, node):
        """Suspend the node's processes before killing them, so that none starts another or exits cleanly."""
        root, processes = psutil.Process(node.pid), set()
        while new_processes := {root, *root.children(recursive=True)} - processes:
            for process in new_processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.suspend()
            processes |= new_processes
        for process in processes:
            support.kill_process(process)
        node.wait()
        assert not support.wait_for_exit(processes)

    def __enter__(self):
        return self

    def __exit__(self, *_error):
        for node in reversed(self.nodes):
            if node.poll() is None:
                self.kill_node(node)
        for directory in self._directories:
            directory.cleanup()
