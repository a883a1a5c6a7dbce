"""Trains a kernel's circuit by kernel-target alignment."""

from dataclasses import dataclass

import numpy as np

from aqml._utils.arrays import Floats, Integers
from aqml.circuit import Circuit, Observables
from aqml.pipeline.readouts import GaussianKernel
from aqml_server.families.base import SearchContext, Space, TrainingData
from aqml_server.families.optimisers import OptimiserParams, minimise_loss, suggest_optimiser
from aqml_server.simulators.metering import MeteredDevice
from aqml_server.training.data import build_target_matrix, scale_rows


def suggest_alignment(space: Space, context: SearchContext) -> OptimiserParams | None:
    is_trained = space.suggest_categorical("trained", [True] if context.tuning else [False, True])
    return suggest_optimiser(space, context, default_epochs=8) if is_trained else None


def compute_misalignment(kernel: Floats, target_kernel: Floats) -> tuple[float, Floats]:
    """One minus the cosine between the two matrices, less their means, and its gradient by the kernel."""
    kernel, target_kernel = kernel - kernel.mean(), target_kernel - target_kernel.mean()
    norm = np.linalg.norm(kernel) + 1e-9
    target_kernel = target_kernel / (np.linalg.norm(target_kernel) + 1e-9)
    cosine = float((kernel * target_kernel).sum() / norm)
    return 1 - cosine, (cosine * kernel / norm - target_kernel) / norm


@dataclass(frozen=True)
class _Alignment:
    """Each batch compares its first half with its second, so that no circuit is spent on a diagonal."""

    circuit: Circuit
    inputs: Floats
    targets: Floats
    device: MeteredDevice

    def split_batch(self, rows: Integers) -> tuple[Integers, Integers, Floats]:
        first, second = np.array_split(rows, 2)
        return first, second, self.targets[first] @ self.targets[second].T


class OverlapAlignment(_Alignment):
    def value(self, parameters: Floats, rows: Integers) -> float:
        first, second, target_kernel = self.split_batch(rows)
        kernel = self.device.overlaps(self.circuit, self.inputs[first], self.inputs[second], parameters)
        return compute_misalignment(kernel, target_kernel)[0]

    def gradient(self, parameters: Floats, rows: Integers) -> tuple[float, Floats]:
        first, second, target_kernel = self.split_batch(rows)
        kernel, pull_back = self.device.differentiate_overlaps(
            self.circuit, self.inputs[first], self.inputs[second], parameters
        )
        value, gradients = compute_misalignment(kernel, target_kernel)
        return value, pull_back(gradients).weights


@dataclass(frozen=True)
class ProjectedAlignment(_Alignment):
    observables: Observables

    def value(self, parameters: Floats, rows: Integers) -> float:
        measured = self.device.expectations(self.circuit, self.observables, self.inputs[rows], parameters)
        return self._compute_loss(measured, rows)[0]

    def gradient(self, parameters: Floats, rows: Integers) -> tuple[float, Floats]:
        measured, pull_back = self.device.differentiate(
            self.circuit, self.observables, self.inputs[rows], parameters
        )
        value, gradients = self._compute_loss(measured, rows)
        return value, pull_back(gradients).weights

    def _compute_loss(self, measured: Floats, rows: Integers) -> tuple[float, Floats]:
        gamma = 2 / self.circuit.n_qubits
        first, second = np.array_split(measured, 2)
        kernel = GaussianKernel(second, gamma)(first)
        value, gradients = compute_misalignment(kernel, self.split_batch(rows)[2])
        pair_weights = 2 * gamma * gradients * kernel
        on_first = pair_weights @ second - pair_weights.sum(axis=1)[:, None] * first
        on_second = pair_weights.T @ first - pair_weights.sum(axis=0)[:, None] * second
        return value, np.vstack([on_first, on_second])


def align_kernel(
    circuit: Circuit,
    weights: Floats,
    observables: Observables | None,
    params: OptimiserParams,
    context: SearchContext,
    training: TrainingData,
) -> Floats:
    """The trained weights of a projected kernel on `observables` or, without them, of a fidelity kernel."""
    targets = build_target_matrix(training, context)
    targets = scale_rows(
        targets - np.average(targets, axis=0, weights=training.sample_weight), training.sample_weight
    )
    arguments = circuit, circuit.encode(training.features), targets, training.device
    loss = (
        OverlapAlignment(*arguments) if observables is None else ProjectedAlignment(*arguments, observables)
    )
    return minimise_loss(loss, weights, params, training)
