"""Evaluates a saved model's candidates again, with the same Optuna sampler and workers, but on PennyLane.

It uses default.qubit with broadcasting and backpropagation, which is PennyLane's fastest way that
does not compile each new circuit.

Usage: python -m benchmarks.peers.pennylane_search MODEL
"""

import sys
import time

import numpy as np
import pennylane as qml
import torch
from sklearn import datasets

import aqml
from aqml import export
from aqml.api.submission import build_submission
from aqml.circuit import GATES
from aqml.pipeline.stages import Measurement
from aqml_server.runners.local import LocalRunner
from aqml_server.search.search import Search
from aqml_server.simulators import metering
from aqml_server.simulators.numba.simulator import Gradients
from aqml_server.tasks.base import TaskAdapter
from aqml_server.tasks.registry import create_task_adapter


def _compute_states(circuit, inputs, weights):
    @qml.qnode(qml.device("default.qubit", wires=circuit.n_qubits))
    def run_circuit():
        for gate, angle in circuit.bind(inputs.T, weights):
            getattr(qml, GATES[gate.name].pennylane)(*([] if angle is None else [angle]), wires=gate.wires)
        return qml.state()

    return run_circuit().reshape(len(inputs), -1)


def _evaluate_with_pullback(function, weights):
    tensor = torch.tensor(weights, requires_grad=True)
    values = function(tensor)

    def compute_vjp(cotangent):
        [gradient] = torch.autograd.grad(
            values, tensor, torch.tensor(np.broadcast_to(cotangent, values.shape))
        )
        return Gradients(None, gradient.numpy())

    return values.detach().numpy(), compute_vjp


class PennyLaneSimulator:
    def states(self, circuit, inputs, weights):
        return _compute_states(circuit, inputs, weights)

    def expectations(self, circuit, observables, inputs, weights):
        node = export.to_pennylane(Measurement(circuit, np.zeros(len(weights)), observables), "default.qubit")
        return node(inputs, weights).reshape(len(inputs), -1)

    def overlaps(self, circuit, inputs, stored, weights):
        if not len(inputs):
            return np.empty((0, len(stored)))
        return (
            abs(
                _compute_states(circuit, inputs, weights) @ _compute_states(circuit, stored, weights).conj().T
            )
            ** 2
        )

    def gram(self, circuit, inputs, weights):
        states = _compute_states(circuit, inputs, weights)
        return abs(states @ states.conj().T) ** 2

    def differentiate(self, circuit, observables, inputs, weights):
        return _evaluate_with_pullback(
            lambda w: self.expectations(circuit, observables, torch.tensor(inputs), w), weights
        )

    def differentiate_overlaps(self, circuit, inputs, stored, weights):
        return _evaluate_with_pullback(
            lambda w: self.overlaps(circuit, torch.tensor(inputs), torch.tensor(stored), w), weights
        )


def main(path):
    summary = aqml.load(path).record.summary
    metering.create_simulator = PennyLaneSimulator
    TaskAdapter.build_portfolio = lambda adapter: [candidate.settings for candidate in summary.candidates]
    adapter = create_task_adapter(
        build_submission(*datasets.load_wine(return_X_y=True), {}).upload, summary.options
    )
    with LocalRunner(adapter) as runner:
        pennylane_candidates = Search(adapter, runner, time.time()).run().summary.candidates
    failures = {candidate.reason for candidate in pennylane_candidates if candidate.state == "failed"}
    assert not failures, failures
    # Shot noise turns a difference in the last bit into another draw, so the scores agree only closely.
    assert (
        np.median(
            [abs(a.score - b.score) for a, b in zip(summary.candidates, pennylane_candidates, strict=True)]
        )
        < 0.01
    )


if __name__ == "__main__":
    main(sys.argv[1])
