"""A model of how a device distorts one circuit's values, fitted to a few measured rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from aqml._utils.arrays import Floats
from aqml.circuit.experiments import Experiment
from aqml.circuit.observables import Observables
from aqml.pipeline.measurement import compute_shot_variances, run_experiment
from aqml_server.simulators import create_simulator

# Of the Gaussian priors on one observable's offset, and on its gain's difference from the common gain.
_PRIOR_STDS = np.array([0.05, 0.1])
_COMMON_GAIN_PRIOR_STD = 0.3
# Above this fraction of the variance between rows, and above the shot noise, an unexplained variance matters.
_MAX_UNEXPLAINED_FRACTION = 0.02


@dataclass(frozen=True)
class DeviceResponse:
    """measured = gain × exact + offset + noise, for each observable. Overlaps share one gain and one offset."""

    observables: Observables
    gains: Floats
    offsets: Floats
    excess_variances: Floats  # of the noise, beyond that of the shots
    explains_measurements: bool

    @classmethod
    def fit(cls, experiments: Sequence[Experiment], values: Sequence[Floats], shots: int) -> DeviceResponse:
        """The `experiments` differ only in their rows."""
        first = experiments[0]
        shape = -1, len(first.observables) or 1
        exact = np.vstack(list(map(_compute_exact_values, experiments))).reshape(shape)
        measured = np.vstack(values).reshape(shape)
        shot_variances = compute_shot_variances(first, measured, shots).mean(axis=0)
        centred = exact - exact.mean(axis=0)
        prior_precision = shot_variances.mean() / _COMMON_GAIN_PRIOR_STD**2
        common_gain = (np.sum(centred * measured) + prior_precision) / (np.sum(centred**2) + prior_precision)
        # Bayesian linear regression of each column's deviation from the common gain.
        design = np.stack([np.ones_like(exact), exact], axis=-1)
        precisions = np.einsum("rci,rcj->cij", design, design) + shot_variances[:, None, None] * np.diag(
            _PRIOR_STDS**-2
        )
        moments = np.einsum("rci,rc->ci", design, measured - common_gain * exact)
        offsets, gain_changes = np.linalg.solve(precisions, moments[..., None])[..., 0].T
        gains = common_gain + gain_changes
        residual_variances = np.square(measured - gains * exact - offsets).sum(axis=0) / max(
            1, len(exact) - 2
        )
        excess = residual_variances - shot_variances
        max_excess = max(shot_variances.mean(), _MAX_UNEXPLAINED_FRACTION * measured.var(axis=0).mean())
        # A column's own estimate is used only as far as it exceeds its sampling error.
        excess_variances = np.maximum(
            max(0.0, float(np.median(excess))), excess - 2 * shot_variances * np.sqrt(2 / len(exact))
        )
        return cls(first.observables, gains, offsets, excess_variances, bool(excess.mean() <= max_excess))

    def get_parameters(self, observables: Observables) -> tuple[Floats, Floats, Floats]:
        """Return the gains, offsets and excess variances. Observables that were not measured get their means."""
        if observables == self.observables:
            return self.gains, self.offsets, self.excess_variances
        return self.gains.mean(keepdims=True), np.zeros(1), self.excess_variances.mean(keepdims=True)

    def simulate(self, experiment: Experiment, shots: int, rng: np.random.Generator) -> Floats:
        """Return values as the device would measure them."""
        gains, offsets, excess_variances = self.get_parameters(experiment.observables)
        values = gains * _compute_exact_values(experiment) + offsets
        stds = np.sqrt(compute_shot_variances(experiment, values, shots) + excess_variances)
        values += stds * rng.standard_normal(values.shape)
        if experiment.symmetric:  # each pair is run once, and the diagonal never
            upper = np.triu(values, 1)
            return upper + upper.T + np.eye(len(values))
        return values


def _compute_exact_values(experiment: Experiment) -> Floats:
    return run_experiment(experiment, create_simulator())
