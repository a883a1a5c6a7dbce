"""An executor that adds hardware's noise to simulated values, and counts the circuits that it would run."""

import copy
from collections.abc import Callable
from typing import Literal

import numpy as np

from aqml._utils.arrays import Floats
from aqml.circuit import Circuit, Executor, Observables, ShotExecutor, group_by_basis
from aqml.circuit.experiments import Experiment
from aqml.pipeline.cost import ExecutionCounts
from aqml_server.simulators import create_simulator
from aqml_server.simulators.noise import DeviceNoiseProfile, compute_attenuation
from aqml_server.simulators.numba.binomial import sample_frequencies
from aqml_server.simulators.numba.simulator import Pullback

# The standard deviation of the log ratio of a job's error rates to the calibrated ones.
_CALIBRATION_DRIFT_STD = 0.3


class MeteredDevice:
    """Adds shot noise to each value, and counts in `work` the circuits that hardware would have run.

    Each observable's noise is drawn alone. That is its own binomial distribution, and much quicker
    than drawing bit strings, but it leaves out the correlation between observables of one basis.
    Gradients are exact, and are charged at the price of the parameter-shift rule.

    With a `profile`, gate errors also attenuate the values, by a random factor for each
    instance, and readout correction amplifies the shot noise. With a `relay`,
    values come from that instead.
    """

    def __init__(
        self,
        shots: int | Literal["exact"],
        rng: np.random.Generator,
        profile: DeviceNoiseProfile | None = None,
        relay: Callable[[Experiment], Floats] | None = None,
    ) -> None:
        self.simulator, self.rng = create_simulator(), rng
        self.shots = shots
        self.sampler: Executor = (
            self.simulator if shots == "exact" else ShotExecutor(self.simulator, shots, rng)
        )
        self._profile, self._relay = profile, relay
        self._error_scale = rng.lognormal(0, _CALIBRATION_DRIFT_STD) if profile else 1.0
        self._shared_counts = [ExecutionCounts()]  # shared with this device's views
        self._is_noisy, self._shifts_inputs = True, False

    @property
    def work(self) -> ExecutionCounts:
        return self._shared_counts[0]

    @work.setter
    def work(self, work: ExecutionCounts) -> None:
        self._shared_counts[0] = work

    def without_noise(self) -> MeteredDevice:
        view = copy.copy(self)
        view._is_noisy = False
        return view

    def with_input_gradients(self) -> MeteredDevice:
        """Return a view that also counts the shifted circuits for gradients with respect to the inputs."""
        view = copy.copy(self)
        view._shifts_inputs = True
        return view

    def run(self, experiment: Experiment) -> Floats:
        circuit, inputs, weights = experiment.circuit, experiment.inputs, experiment.weights
        if experiment.stored is None:
            return self.expectations(circuit, experiment.observables, inputs, weights)
        if experiment.symmetric:
            return self.gram(circuit, inputs, weights)
        return self.overlaps(circuit, inputs, experiment.stored, weights)

    def expectations(
        self, circuit: Circuit, observables: Observables, inputs: Floats, weights: Floats
    ) -> Floats:
        self._count_circuits(len(inputs) * len(group_by_basis(observables)))
        if self._relay:
            return self._relay(Experiment(circuit, weights, inputs, observables).remove_inert_gates())
        exact = self.simulator.expectations(circuit, observables, inputs, weights)
        if not self._is_noisy:
            return exact
        gates, readout = (
            compute_attenuation(self._profile, circuit, observables) if self._profile else (1.0, 1.0)
        )
        # In place, as for a wide circuit each temporary array takes about as long as the simulation.
        exact *= gates**self._error_scale * readout / 2
        exact += 0.5
        values = self._sample_frequencies(exact)
        values -= 0.5
        values *= 2 / readout
        return values

    def overlaps(self, circuit: Circuit, inputs: Floats, stored: Floats, weights: Floats) -> Floats:
        self._count_circuits(len(inputs) * len(stored))
        if self._relay:
            return self._relay(Experiment(circuit, weights, inputs, stored=stored).remove_inert_gates())
        return self._add_overlap_noise(circuit, self.simulator.overlaps(circuit, inputs, stored, weights))

    def gram(self, circuit: Circuit, inputs: Floats, weights: Floats) -> Floats:
        """The rows' overlaps with each other: one circuit per pair, and none for the diagonal."""
        self._count_circuits(len(inputs) * (len(inputs) - 1) // 2)
        if self._relay:
            return self._relay(
                Experiment(circuit, weights, inputs, stored=inputs, symmetric=True).remove_inert_gates()
            )
        pairs, gram = np.triu_indices(len(inputs), 1), np.eye(len(inputs))
        gram[pairs] = gram[pairs[::-1]] = self._add_overlap_noise(
            circuit, self.simulator.gram(circuit, inputs, weights)[pairs]
        )
        return gram

    def differentiate(
        self, circuit: Circuit, observables: Observables, inputs: Floats, weights: Floats
    ) -> tuple[Floats, Pullback]:
        shifts = circuit.gradient_shifts + self._shifts_inputs * circuit.input_shifts
        self._count_circuits(len(inputs) * len(group_by_basis(observables)) * (1 + shifts))
        return self.simulator.differentiate(circuit, observables, inputs, weights)

    def add_shot_noise(self, expectations: Floats) -> Floats:
        """Return exact `expectations` as the shots would estimate them. No circuit is counted."""
        if not self._is_noisy or self.shots == "exact":
            return expectations
        return 2 * self._sample_frequencies((1 + expectations) / 2) - 1

    def differentiate_overlaps(
        self, circuit: Circuit, inputs: Floats, stored: Floats, weights: Floats
    ) -> tuple[Floats, Pullback]:
        # An overlap's circuit holds every gate twice.
        self._count_circuits(len(inputs) * len(stored) * (1 + 2 * circuit.gradient_shifts))
        return self.simulator.differentiate_overlaps(circuit, inputs, stored, weights)

    def _add_overlap_noise(self, circuit: Circuit, overlaps: Floats) -> Floats:
        if self._profile is None:
            return self._sample_frequencies(overlaps)
        survival_probability = np.exp(
            -2 * sum(self._profile.compute_gate_errors(circuit)) * self._error_scale
        )
        readout = np.prod(1 - self._profile.readout_errors[: circuit.n_qubits])
        return (
            self._sample_frequencies(
                readout
                * (survival_probability * overlaps + (1 - survival_probability) * 0.5**circuit.n_qubits)
            )
            / readout
        )

    def _sample_frequencies(self, probabilities: Floats) -> Floats:
        if self.shots == "exact":
            return probabilities
        return sample_frequencies(np.ascontiguousarray(probabilities), self.shots, self.rng)

    def _count_circuits(self, circuit_count: int) -> None:
        self.work += ExecutionCounts(circuit_count, jobs=int(circuit_count > 0))
