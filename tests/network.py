"""A network namespace with a second interface and a default route, which are not connected to any network."""

import functools
import ipaddress
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests import support

HOST = "192.0.2.2"
_SETUP_SCRIPT = f"""
ip link set lo up
ip link add veth0 type veth peer name veth1
ip address add {HOST}/24 dev veth0
ip link set veth0 up
ip link set veth1 up
ip route add default dev veth0
exec "$@"
"""


def _run_in_namespace(*command):
    prefix = [
        "unshare",
        "--net",
        *["--map-root-user"] * (os.geteuid() != 0),
        "sh",
        "-ec",
        _SETUP_SCRIPT,
        "sh",
    ]
    if not all(map(shutil.which, ("unshare", "ip"))) or subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("needs iproute2 and network namespaces")
    environment = os.environ | {"AQML_TEST_NETWORK": "own", "no_proxy": "*", "no_grpc_proxy": HOST}
    process = subprocess.run(
        [*prefix, *command], cwd=support.ROOT, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def run_in_network_namespace(test):
    """Run `test` in a subprocess in the namespace, as Ray nodes cannot join a cluster over loopback."""
    if os.getenv("AQML_TEST_NETWORK"):
        return test

    @functools.wraps(test, assigned=("__name__", "__doc__"))
    def rerun_in_namespace(request):
        if os.geteuid() != 0:
            pytest.skip("needs root")
        if "1 skipped" in (
            output := _run_in_namespace(sys.executable, "-m", "pytest", "-qrs", "-n0", request.node.nodeid)
        ):
            pytest.skip(output)

    del rerun_in_namespace.__wrapped__  # or pytest would set up the test's fixtures here too
    return rerun_in_namespace


def trace_network_calls(directory, *command):
    """Return the command's output, and the (system call, address, port) of each network call of its processes."""
    trace_path, call_filter = directory / "trace", "trace=bind,connect,sendto,sendmmsg"
    output = _run_in_namespace(
        support.find_executable("strace"),
        "-f",
        "--seccomp-bpf",
        "-e",
        call_filter,
        "-s",
        "0",
        "-o",
        trace_path,
        *command,
    )
    pattern = r'(\w+)\(\d+.*?_port=htons\((\d+)\).*?(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"'
    matches = re.findall(pattern, trace_path.read_text())
    return output, [(call, ipaddress.ip_address(host), int(port)) for call, port, host in matches]
