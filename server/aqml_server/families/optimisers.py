"""Optimisers, and the loop that runs one until the loss stops falling."""

import functools
import importlib.metadata
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from aqml._utils.arrays import Floats, Integers
from aqml_server.families.base import SearchContext, Space, TrainingData
from aqml_server.training.spsa import take_spsa_step

_ROWS_PER_CHECK = 2048
_MIN_STEPS_PER_CHECK = 5
_MAX_STALLS = 4


class Loss(Protocol):
    """Both methods run circuits, and so add to the model's cost."""

    def value(self, parameters: Floats, rows: Integers) -> float: ...

    def gradient(self, parameters: Floats, rows: Integers) -> tuple[float, Floats]: ...


class Optimiser(ABC):
    """`rate` is the step size, which the training loop lowers when progress stalls."""

    default_rate = 0.2
    patience = 1  # how many times longer than usual it may take to show progress

    def __init__(self, rng: np.random.Generator, rate: float) -> None:
        self.rng, self.rate = rng, rate

    @classmethod
    def suggest(cls, space: Space) -> dict[str, Any]:
        """Declare the optimiser's parameters, and return them as keyword arguments of its constructor."""
        return {"rate": space.suggest_float("learning_rate", 0.003, 1.0, default=cls.default_rate, log=True)}

    @abstractmethod
    def step(self, loss: Loss, parameters: Floats, rows: Integers) -> tuple[float, Floats]:
        """The loss on these rows, and the next parameters."""


class GradientDescent(Optimiser):
    def step(self, loss: Loss, parameters: Floats, rows: Integers) -> tuple[float, Floats]:
        value, gradient = loss.gradient(parameters, rows)
        return value, parameters - self.rate * gradient


class _MomentumOptimiser(Optimiser):
    default_rate = 0.05
    velocity: Floats | float = 0.0

    def __init__(self, rng: np.random.Generator, rate: float, momentum: float) -> None:
        super().__init__(rng, rate)
        self.momentum = momentum

    @classmethod
    def suggest(cls, space: Space) -> dict[str, Any]:
        return super().suggest(space) | {"momentum": space.suggest_float("momentum", 0.5, 0.95, default=0.9)}


class Nesterov(_MomentumOptimiser):
    def step(self, loss: Loss, parameters: Floats, rows: Integers) -> tuple[float, Floats]:
        lookahead = self.momentum * self.velocity
        value, gradient = loss.gradient(parameters - lookahead, rows)
        self.velocity = lookahead + self.rate * gradient
        return value, parameters - self.velocity


class Adam(_MomentumOptimiser):
    DECAY = 0.99
    second_moment: Floats | float = 0.0
    steps = 0

    def step(self, loss: Loss, parameters: Floats, rows: Integers) -> tuple[float, Floats]:
        value, gradient = loss.gradient(parameters, rows)
        momentum = self.momentum
        self.steps += 1
        self.velocity = momentum * self.velocity + (1 - momentum) * gradient
        self.second_moment = self.DECAY * self.second_moment + (1 - self.DECAY) * np.square(gradient)
        size = self.rate * math.sqrt(1 - self.DECAY**self.steps) / (1 - momentum**self.steps)
        return value, parameters - size * self.velocity / (np.sqrt(self.second_moment) + 1e-8)


class Spsa(Optimiser):
    """Simultaneous perturbation: two circuits per step and row, however many weights there are."""

    default_rate = 0.05
    patience = 4

    def __init__(self, rng: np.random.Generator, rate: float, perturbation: float) -> None:
        super().__init__(rng, rate)
        self.perturbation = perturbation

    @classmethod
    def suggest(cls, space: Space) -> dict[str, Any]:
        arguments = super().suggest(space)
        return arguments | {
            "perturbation": space.suggest_float("perturbation", 0.02, 0.5, default=0.1, log=True)
        }

    def step(self, loss: Loss, parameters: Floats, rows: Integers) -> tuple[float, Floats]:
        return take_spsa_step(
            lambda points: [loss.value(point, rows) for point in points],
            parameters,
            self.perturbation,
            lambda difference: self.rate * difference / (2 * self.perturbation),
            self.rng,
        )


@functools.cache
def get_optimisers() -> dict[str, type[Optimiser]]:
    plugins = {entry.name: entry.load() for entry in importlib.metadata.entry_points(group="aqml.optimisers")}
    return {"adam": Adam, "gradient_descent": GradientDescent, "nesterov": Nesterov, "spsa": Spsa, **plugins}


@dataclass(frozen=True)
class OptimiserParams:
    create_optimiser: Callable[[np.random.Generator], Optimiser]
    batch_size: int
    epochs: int


def suggest_optimiser(space: Space, context: SearchContext, default_epochs: int) -> OptimiserParams:
    """A model search trains with Adam. HyperparameterTuner compares the others."""
    optimisers = get_optimisers()
    optimiser = optimisers[
        space.suggest_categorical("optimiser", list(optimisers) if context.tuning else ["adam"])
    ]
    return OptimiserParams(
        functools.partial(optimiser, **optimiser.suggest(space)),
        space.suggest_int("batch_size", 16, 128, default=32, log=True),
        space.suggest_categorical("epochs", [context.options.n_epochs or default_epochs]),
    )


def minimise_loss(
    loss: Loss, parameters: Floats, params: OptimiserParams, training: TrainingData, phase: str = "training"
) -> Floats:
    """Halve the step size each time that the training loss stalls, and stop early after a few stalls.

    That loss comes free with each step, whereas a validation loss would cost circuits and rows.
    """
    optimiser = params.create_optimiser(training.rng)
    n_rows = len(training.features)
    n_batches = max(1, round(n_rows / params.batch_size))
    steps_per_check = max(_MIN_STEPS_PER_CHECK, min(n_batches, _ROWS_PER_CHECK // params.batch_size))
    best, stalls, recent = math.inf, 0, []
    losses = training.start_loss_curve(phase)

    def generate_batches() -> Iterator[Integers]:
        for _ in range(params.epochs):
            yield from np.array_split(training.rng.permutation(n_rows), n_batches)

    for rows in generate_batches():
        value, stepped = optimiser.step(loss, parameters, rows)
        if not np.abs(stepped).max(initial=0) < 1e6:  # diverged
            break
        parameters = stepped
        losses.append(value)
        recent.append(value)
        if len(recent) == steps_per_check * optimiser.patience:
            mean, recent = float(np.mean(recent)), []
            if mean > 0.99 * best - 0.001:
                stalls += 1
                optimiser.rate /= 2
            best = min(best, mean)
        if stalls == _MAX_STALLS or time.time() > training.deadline:
            break
    return parameters
