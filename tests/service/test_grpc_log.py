"""No line of gRPC's own log reaches a client's terminal."""

import os
import subprocess
import sys

import pytest

from tests.service.in_process import InProcessService

pytestmark = pytest.mark.slow
SCRIPT = """
import sys, aqml
client = aqml.Client(sys.argv[1], "ada")
print(client.jobs(), flush=True)
input()
try:
    client.ledger()
except aqml.ServerUnavailableError:
    print("stopped")
"""


@pytest.mark.parametrize("verbosity", [None, "INFO"])
def test_grpc_logs_the_connection_to_a_stopping_server_only_on_request(tmp_path, verbosity):
    environment = {name: value for name, value in os.environ.items() if name != "GRPC_VERBOSITY"}
    environment |= {"GRPC_VERBOSITY": verbosity} if verbosity else {}
    environment["GRPC_TRACE"] = "http"  # the GOAWAY line alone depends on a race with the closing socket
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with InProcessService(tmp_path).run() as service:
        command = [sys.executable, "-c", SCRIPT, service.address]
        process = subprocess.Popen(command, env=environment, text=True, **pipes)
        assert process.stdout.readline() == "[]\n"
    stdout, stderr = process.communicate("\n")
    assert stdout == "stopped\n"
    assert bool(stderr) == bool(verbosity), stderr
