"""A trial that exceeds the device budget reaches Optuna as a complete trial with a violated constraint."""

import time

import numpy as np
from optuna.trial import TrialState

import aqml
from aqml_server.search import trials
from aqml_server.search.proposers.tpe import TpeProposer
from aqml_server.search.search import Search
from aqml_server.simulators.noise import DeviceNoiseProfile
from aqml_server.tasks.registry import create_task_adapter
from tests import support


def test_infeasible_trial_is_complete_with_a_positive_constraint(monkeypatch):
    options = {"families": ["projected_kernel", "fidelity_kernel"], "n_trials": 18, "n_seeds": 1}
    base_adapter = support.create_adapter(*support.load_iris(), device="fake:manila", **options)
    distances = np.abs(np.subtract.outer(range(5), range(5)))
    profile = DeviceNoiseProfile("fake:manila", distances, *np.zeros((3, 5)), seconds=300)
    adapter = create_task_adapter(base_adapter.upload, base_adapter.options, profile)
    proposer = TpeProposer(adapter, seed=0)
    monkeypatch.setattr(trials, "TpeProposer", lambda *_: proposer)

    def reject_request(request):
        raise aqml.DeviceError("The device is offline.")

    Search(adapter, support.InlineRunner(adapter), time.time(), send_to_device=reject_request).run()

    feasible, infeasible = (proposer.studies[family].trials[0] for family in options["families"])
    assert feasible.state == infeasible.state == TrialState.COMPLETE
    assert feasible.constraints["device_budget"] <= 0 < infeasible.constraints["device_budget"]
    assert infeasible.value > 0.5
