"""Plugin families that take wall time but little CPU time. With this directory on PYTHONPATH they are installed."""

import time

from aqml_server.families.supervised.reservoir import Reservoir
from aqml_server.tasks import time_prediction, work


class SlowReservoir(Reservoir):
    """A fit on at least `min_rows` rows first sleeps for `sleep_seconds`."""

    def __init__(self, name, sleep_seconds, min_rows=0):
        self._name, self._sleep_seconds, self._min_rows = name, sleep_seconds, min_rows

    def find_conflict(self, options):
        if self._name not in (options.families or ()):
            return "runs only if `families` names it"
        return super().find_conflict(options)

    def fit(self, params, context, training):
        if len(training.features) >= self._min_rows:
            time.sleep(self._sleep_seconds)
        return super().fit(params, context, training)


def underpredict_stalling_seconds(adapter, run_probe, budget_seconds):
    """On a busy machine, the probes alone could reject a stalling trial before it stalls."""
    seconds = time_prediction.predict_validation_seconds(adapter, run_probe, budget_seconds)
    return 1e-3 if "stalling" in adapter.options.families else seconds


work.predict_validation_seconds = underpredict_stalling_seconds

SLEEPING = SlowReservoir("sleeping", 0.25)
# Its probes are quick, so only killing the worker ends a larger fit.
STALLING = SlowReservoir("stalling", 3600, min_rows=61)
