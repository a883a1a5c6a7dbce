"""The Python packages of deploy/Dockerfile, installed in a virtual environment. No image is built."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from aqml_server.service.processes.ray_node_process import create_ray_environment
from tests import support
from tests.network import trace_network_calls

pytestmark = pytest.mark.packaging
CONSTRAINTS = support.ROOT / "constraints.txt"
# For Ray 2.53 and later, KubeRay's probes send GET /api/healthz to the agent's port, without a token.
PROBE_SCRIPT = """
import contextlib, json, os, subprocess, sys, tempfile, urllib.request
import psutil
from tests import support

def probe_agent():
    assert head.poll() is None
    with contextlib.suppress(OSError), urllib.request.urlopen("http://127.0.0.1:52365/api/healthz") as response:
        return response.read().decode()

with tempfile.TemporaryDirectory(prefix="ray") as temp_directory:
    command = [sys.argv[1], "start", "--head", "--block", "--num-cpus=0", f"--temp-dir={temp_directory}"]
    with subprocess.Popen(command, env=os.environ | json.loads(sys.argv[2]), stdout=sys.stderr) as head:
        try:
            print(support.wait_until(probe_agent))
        finally:
            processes = psutil.Process(head.pid).children(recursive=True)
            head.terminate()
            assert not support.wait_for_exit(processes)
"""


def run_uv(*arguments):
    command = [Path(sys.executable).with_name("uv"), *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.fixture(scope="module")
def image_venv(tmp_path_factory):
    venv = tmp_path_factory.mktemp("image")
    run_uv("venv", "--python", sys.executable, venv)
    requirements = f"{support.ROOT}[server,ibm]", "--group", f"{support.ROOT}/pyproject.toml:image"
    run_uv("pip", "install", "--python", venv, "--constraint", CONSTRAINTS, *requirements)
    return venv


def test_the_image_is_pinned_and_its_agent_answers_kuberays_probe(image_venv, tmp_path):
    installed = set(run_uv("pip", "freeze", "--python", image_venv, "--exclude", "aqml").split())
    assert installed - set(CONSTRAINTS.read_text().split()) == set()

    environment = json.dumps(create_ray_environment(tmp_path / "home", address=None))
    command = sys.executable, "-c", PROBE_SCRIPT, image_venv / "bin" / "ray", environment
    output, calls = trace_network_calls(tmp_path, *command)
    assert output.splitlines() == ["raylet: success", "gcs: success"]
    assert not [call for call in calls if not call[1].is_loopback]
