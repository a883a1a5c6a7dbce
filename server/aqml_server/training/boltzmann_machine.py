"""A restricted Boltzmann machine over 0/1 units, with the energy −a·v − b·h − vᵀWh."""

import numpy as np
from scipy.special import expit

from aqml._utils.arrays import Floats
from aqml.export import to_bqm
from aqml.pipeline.stages import Dense

_RATE = 0.3
_BATCH_ROWS = 128
_STEPS_PER_EPOCH = 4


class BoltzmannMachine:
    def __init__(self, n_visible: int, n_hidden: int, rng: np.random.Generator) -> None:
        self.rng = rng
        self.visible_bias = np.zeros(n_visible)
        self.hidden = Dense(rng.normal(0, 0.1, (n_visible, n_hidden)), np.zeros(n_hidden))
        self.sampler_calls = 0

    def train(self, codes: Floats, epochs: int, annealing: bool) -> None:
        weights, hidden_bias = self.hidden.weights, self.hidden.bias
        mean_code = codes.mean(axis=0)
        for _ in range(epochs * _STEPS_PER_EPOCH):
            positive_samples = codes[self.rng.integers(len(codes), size=_BATCH_ROWS)]
            negative_samples = (
                self.sample_by_annealing(32) if annealing else self.take_gibbs_step(positive_samples)
            )
            # Centred updates (Montavon and Müller 2012) keep the weights from learning the biases' job.
            positive_hidden, negative_hidden = (
                expit(self.hidden(positive_samples)),
                expit(self.hidden(negative_samples)),
            )
            change = (positive_samples - mean_code).T @ (positive_hidden - 0.5) / len(positive_samples)
            change -= (negative_samples - mean_code).T @ (negative_hidden - 0.5) / len(negative_samples)
            weights += _RATE * change
            self.visible_bias += _RATE * (
                positive_samples.mean(axis=0) - negative_samples.mean(axis=0) - change.sum(axis=1) / 2
            )
            hidden_bias += _RATE * (
                positive_hidden.mean(axis=0) - negative_hidden.mean(axis=0) - mean_code @ change
            )

    def take_gibbs_step(self, visible: Floats) -> Floats:
        """One Gibbs step, as contrastive divergence takes."""
        hidden = self._sample_units(self.hidden(visible))
        return self._sample_units(hidden @ self.hidden.weights.T + self.visible_bias)

    def sample_by_annealing(self, n_samples: int, sweeps: int = 20) -> Floats:
        """Visible states from a dimod sampler. It ends at temperature 1, where they follow the model."""
        from dwave.samplers import SimulatedAnnealingSampler

        self.sampler_calls += 1
        samples = SimulatedAnnealingSampler().sample(
            to_bqm(self.visible_bias, self.hidden),
            num_reads=n_samples,
            beta_schedule_type="custom",
            beta_schedule=np.linspace(0.2, 1.8, sweeps).clip(max=1),
            proposal_acceptance_criteria="Gibbs",
            seed=int(self.rng.integers(2**31)),
        )
        visible = [samples.variables.index(f"v{unit}") for unit in range(len(self.visible_bias))]
        return samples.record.sample[:, visible].astype(float)

    def _sample_units(self, fields: Floats) -> Floats:
        return 1.0 * (self.rng.random(fields.shape) < expit(fields))
