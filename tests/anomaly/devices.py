"""A simulated device in the search's own process, with the broker's one measurement for equal rows."""

import time

import numpy as np

from aqml.api.loading import create_model
from aqml.formats.execution import ExecutionResult, Usage
from aqml.pipeline.cost import SECONDS_PER_JOB, SECONDS_PER_SHOT
from aqml_server.search.search import Search
from aqml_server.simulators.metering import MeteredDevice
from aqml_server.simulators.noise import DeviceNoiseProfile
from aqml_server.tasks.registry import create_task_adapter
from tests import support


class BiasedDevice:
    """Returns `gain` times each value, plus `offset`."""

    def __init__(self, gain=1.0, offset=0.0, seed=0):
        self._gain, self._offset, self._rng = gain, offset, np.random.default_rng(seed)
        self.requests, self.usage = [], Usage()

    def measure(self, experiments, shots):
        results = []
        for experiment in experiments:
            inputs, indices = np.unique(experiment.inputs.round(9), axis=0, return_inverse=True)
            values = MeteredDevice(shots, self._rng).run(experiment.__replace__(inputs=inputs))
            results.append(self._gain * values[indices] + self._offset)
        return tuple(results)

    def send(self, request):
        self.requests.append(request)
        count = sum(experiment.n_circuits for experiment in request.experiments)
        usage = Usage(1, count, SECONDS_PER_JOB + count * request.shots * SECONDS_PER_SHOT)
        if request.dry_run:
            return ExecutionResult((), usage, request.device)
        self.usage += usage
        return ExecutionResult(self.measure(request.experiments, request.shots), self.usage, request.device)


def run_device_search(X, send, labels=None, seconds=5000, **options):
    base = support.create_adapter(X, labels, task="anomaly", device="fake:kingston", **options)
    profile = DeviceNoiseProfile(
        "fake:kingston", 1 - np.eye(20, dtype=int), *np.zeros((3, 20)), seconds=seconds
    )
    adapter = create_task_adapter(base.upload, base.options.__replace__(metric=None), profile)
    return create_model(
        Search(adapter, support.InlineRunner(adapter), time.time(), send_to_device=send).run()
    )
