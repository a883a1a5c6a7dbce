"""The process that runs the server's Ray node: the head of its own cluster, or a node of an external one.

It prints Ray's address and CPU count as a JSON line whenever they change. It stops Ray's processes when
its standard input closes, which also happens when the server is killed.

Arguments: (--own CPUS | --join ADDRESS) TEMP_DIRECTORY
"""

import json
import os
import select
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import ray
from ray._private.node import Node
from ray._private.parameter import RayParams

from aqml.rpc.addresses import is_loopback, split_address


class _HeadNode(Node):
    def start_api_server(self, **_options: object) -> None:
        """Without a dashboard, that process would only collect usage statistics."""


@contextmanager
def _start_cluster(cpu_count: int, temp_directory: str) -> Iterator[str]:
    """Start a head node as `ray.init` does, and yield its address.

    `ray.init` has no options to omit the autoscaler, the log monitor and the API server. Each is a Python
    process that one node does not need.
    """
    parameters = RayParams(
        num_cpus=cpu_count,
        temp_dir=temp_directory,
        include_dashboard=False,
        include_log_monitor=False,
        no_monitor=True,
        # Only the dashboard and the state API would read these.
        _system_config={"task_events_report_interval_ms": 0, "enable_metrics_collection": False},
    )
    node = _HeadNode(parameters, head=True, shutdown_at_exit=False, ray_init_cluster=True)
    try:
        yield node.gcs_address
    finally:
        node.kill_all_processes(check_alive=False, allow_graceful=True, wait=True)


@contextmanager
def _join_cluster(address: str, temp_directory: str) -> Iterator[subprocess.Popen[bytes]]:
    """Start a node with no CPUs, as a driver needs a Ray node on its own machine."""
    command = [sys.executable, "-Pu", "-m", "ray.scripts.scripts", "start", "--block", "--num-cpus=0"]
    command += [f"--address={address}", f"--temp-dir={temp_directory}", "--disable-usage-stats"]
    command += ["--include-log-monitor=false"]  # no driver subscribes to the logs
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as node:
        try:
            assert node.stdout
            lines = []
            for line in node.stdout:
                lines.append(line.decode(errors="replace").strip())
                if "Ray runtime started" in lines[-1]:
                    break
            else:
                sys.exit(f"Cannot join Ray at {address}: {next(filter(None, reversed(lines)), '')}")
            yield node
        finally:
            node.terminate()


def main(mode: str, argument: str, temp_directory: str) -> None:
    os.nice(5)  # RPC handling has priority over Ray's processes
    state_stream = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    with ExitStack() as stack:
        stack.callback(
            shutil.rmtree, temp_directory, ignore_errors=True
        )  # also runs if the server was killed
        is_remote = mode == "--join" and not is_loopback(split_address(argument)[0])
        node = stack.enter_context(_join_cluster(argument, temp_directory)) if is_remote else None
        address = argument
        if mode == "--own":
            address = stack.enter_context(_start_cluster(int(argument), temp_directory))
        stack.callback(ray.shutdown)
        context = ray.init(address, log_to_driver=False, logging_level="ERROR")
        reported_cpu_count = None
        while node is None or node.poll() is None:
            cpu_count = int(ray.cluster_resources().get("CPU", 0))
            if cpu_count != reported_cpu_count:
                print(
                    json.dumps({"address": context.address_info["gcs_address"], "cpus": cpu_count}),
                    file=state_stream,
                )
            reported_cpu_count = cpu_count
            if select.select([sys.stdin], [], [], 2)[0] or (mode == "--own" and not cpu_count):
                break
