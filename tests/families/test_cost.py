"""The cost model against an executor that counts each bound circuit."""

import numpy as np
import pytest

from aqml.circuit import NumpySimulator, group_by_basis
from aqml_server.simulators.metering import MeteredDevice
from aqml_server.simulators.numba.simulator import Gradients
from aqml_server.tasks import base
from tests import reference, support


class CountingExecutor:
    circuit_count = 0

    def expectations(self, circuit, observables, inputs, weights):
        values = np.empty((len(inputs), len(observables)))
        for indices in group_by_basis(observables).values():
            basis_observables = tuple(observables[index] for index in indices)
            values[:, indices] = NumpySimulator().expectations(circuit, basis_observables, inputs, weights)
            self.circuit_count += len(inputs)
        return values

    def overlaps(self, circuit, inputs, landmarks, weights):
        self.circuit_count += len(inputs) * len(landmarks)
        return NumpySimulator().overlaps(circuit, inputs, landmarks, weights)


class CountingDevice(MeteredDevice):
    """Meters like `MeteredDevice`, but returns the values that `executor` computes."""

    executor: CountingExecutor

    def expectations(self, *arguments):
        super().expectations(*arguments)
        return self.executor.expectations(*arguments)

    def overlaps(self, *arguments):
        super().overlaps(*arguments)
        return self.executor.overlaps(*arguments)

    def gram(self, circuit, inputs, weights):
        super().gram(circuit, inputs, weights)
        gram = np.eye(len(inputs))
        for row in range(1, len(inputs)):
            gram[row, :row] = gram[:row, row] = self.executor.overlaps(
                circuit, inputs[[row]], inputs[:row], weights
            )[0]
        return gram

    def differentiate(self, circuit, observables, inputs, weights):
        _, adjoint = super().differentiate(circuit, observables, inputs, weights)
        values, jacobian = reference.apply_shift_rule(self.executor, circuit, observables, inputs, weights)

        def compute_vjp(output_gradients):
            weight_gradients = np.einsum("ro,row->w", output_gradients, jacobian)
            np.testing.assert_allclose(weight_gradients, adjoint(output_gradients).weights, atol=1e-9)
            return Gradients(None, weight_gradients)

        return values, compute_vjp


@pytest.mark.parametrize(
    "initial_params",
    [
        {"family": "projected_kernel", "bases": 3},
        {"family": "projected_kernel", "all_rows": False, "rows": 20},
        {"family": "projected_kernel", "trained": True, "qubits": 2},
        {"family": "fidelity_kernel"},
        {"family": "fidelity_kernel", "nystrom": True, "landmarks": 7},
        {"family": "reservoir", "bases": 2},
        {"family": "qnn", "layer_1": "sim4", "qubits": 2},
        {"family": "qnn", "dressed": True, "qubits": 2},
        {"family": "qnn", "optimiser": "spsa"},
    ],
    ids=str,
)
def test_cost_equals_the_executed_circuit_count(initial_params, monkeypatch):
    monkeypatch.setattr(base, "MeteredDevice", CountingDevice)
    monkeypatch.setattr(CountingDevice, "executor", CountingExecutor(), raising=False)
    adapter = support.create_adapter(*support.load_iris(), n_epochs=2)
    adapter.context = adapter.context.__replace__(tuning="optimiser" in initial_params)
    params = adapter.resolve_params(adapter.suggest_settings(initial_params))
    rows = adapter.draw_sample(adapter.holdout.train, 45)

    fit_result = adapter.fit(params, rows, 45, np.random.default_rng(0))
    assert fit_result.cost.training_circuits == CountingDevice.executor.circuit_count > 0

    prediction_executor = CountingExecutor()
    fit_result.predictor.compute_scores(adapter.values[:10], prediction_executor)
    assert 10 * fit_result.cost.circuits_per_prediction == prediction_executor.circuit_count


def test_nystrom_costs_rows_times_landmarks():
    adapter = support.create_adapter(*support.load_iris())
    settings = adapter.suggest_settings({"family": "fidelity_kernel", "nystrom": True, "landmarks": 10})
    rows = adapter.draw_sample(np.arange(150), 150)
    cost = adapter.fit(adapter.resolve_params(settings), rows, 150, np.random.default_rng(0)).cost
    assert cost.training_circuits == 150 * 10 + 10 * 9 // 2
