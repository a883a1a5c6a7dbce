"""Simultaneous perturbation stochastic approximation: two loss values per step, for any number of parameters."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from aqml._utils.arrays import Floats

_TUNING_RATE, _PERTURBATION_DECAY = 0.7, 0.2


def take_spsa_step(
    compute_losses: Callable[[list[Floats]], Sequence[float]],
    parameters: Floats,
    perturbation: float,
    compute_step_size: Callable[[float], float],
    rng: np.random.Generator,
) -> tuple[float, Floats]:
    """Return the mean loss and the next parameters. `compute_step_size` takes the difference of the two losses."""
    direction = rng.choice([-1.0, 1.0], len(parameters))
    upper_loss, lower_loss = compute_losses(
        [parameters + sign * perturbation * direction for sign in (1, -1)]
    )
    # The loss is unknown beyond the perturbation.
    step_size = np.clip(compute_step_size(upper_loss - lower_loss), -perturbation, perturbation)
    return (upper_loss + lower_loss) / 2, parameters - step_size * direction


def tune_by_spsa(
    compute_losses: Callable[[list[Floats]], Sequence[float]],
    weights: Floats,
    initial_perturbation: float,
    step_count: int,
    rng: np.random.Generator,
) -> Floats:
    """Each step is relative to the mean loss difference so far, as a loss has no natural scale."""
    differences = []

    def compute_step_size(perturbation: float, difference: float) -> float:
        differences.append(abs(difference))
        return _TUNING_RATE * perturbation * difference / float(np.mean(differences) or 1.0)

    for step in range(step_count):
        perturbation = initial_perturbation / (1 + step) ** _PERTURBATION_DECAY
        step_size = functools.partial(compute_step_size, perturbation)
        _, weights = take_spsa_step(compute_losses, weights, perturbation, step_size, rng)
    return weights
