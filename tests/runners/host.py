"""Runs tests in a child process that holds a runner, as Ray reads its environment when it is imported."""

import contextlib
import functools
import importlib
import json
import multiprocessing
import os
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor

from aqml_server.processes.launch import build_module_command
from aqml_server.runners.local import LocalRunner
from aqml_server.service.processes.ray_node_process import create_ray_environment
from tests import support

RESULT_TIMEOUT_SECONDS = 90
SEARCH_OPTIONS = {"n_trials": 20, "n_cores": 2, "seed": 3, "cv": 3, "n_seeds": 1}
_runners = []  # the child process's runner


def create_iris_adapter(**options):
    return support.create_adapter(*support.load_iris(), **SEARCH_OPTIONS | options)


def run_in_host(test):
    """Turn `test(runner, tmp_path)` into a test that takes the `host` fixture."""

    @functools.wraps(test, assigned=("__module__", "__name__", "__doc__"))
    def submit_test(host, tmp_path):
        host.submit(_call_test, test.__module__, test.__name__, tmp_path).result()

    del submit_test.__wrapped__  # or pytest would look for a `runner` fixture
    submit_test.test_function = test
    return submit_test


def _call_test(module_name, test_name, tmp_path):
    getattr(importlib.import_module(module_name), test_name).test_function(_runners[0], tmp_path)


def _create_local_runner():
    _runners.append(LocalRunner(create_iris_adapter()))


def _create_tune_runner(environment, address, directory):
    os.environ.update(environment)
    from aqml_server.runners.tune import TuneRunner

    _runners.append(runner := TuneRunner(address))
    runner.start_job(create_iris_adapter(), directory / "results")
    runner.set_lease(2)


@contextlib.contextmanager
def _start_host(initializer, *arguments):
    host = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer, arguments)
    try:
        yield host
    finally:
        host.kill_workers()


def start_local_host():
    return _start_host(_create_local_runner)


@contextlib.contextmanager
def start_tune_host(directory):
    environment = create_ray_environment(directory / "home", None)
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(support.ROOT), os.getenv("PYTHONPATH")]))
    # The node deletes its temporary directory, and exits when its input closes.
    command = build_module_command("aqml_server.service.processes.ray_node", "--own", "2", tempfile.mkdtemp())
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | environment
    ) as node:
        address = json.loads(node.stdout.readline())["address"]
        with _start_host(_create_tune_runner, environment, address, directory) as host:
            yield host
