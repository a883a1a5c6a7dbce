"""Quotes a prediction that is measured in two rounds."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from aqml._utils.arrays import Floats
from aqml.circuit import Executor, NumpySimulator
from aqml.circuit.experiments import Experiment
from aqml.formats.device_scores import compute_device_scores
from aqml.formats.execution import Usage
from aqml.formats.model import Record
from aqml.pipeline.measurement import draw_shot_noise, run_experiment
from aqml.transport.device_executor import estimate_usage


def quote_rounds(record: Record, values: Floats, execution_options: dict[str, Any]) -> Usage:
    """Return the sum of each round's quote. Simulated shot noise decides which rows the second round has."""
    quotes: list[Usage] = []
    rng = np.random.default_rng(0)

    def quote_and_simulate(experiments: Sequence[Experiment], shots: int) -> list[Floats]:
        def run_experiments(executor: Executor) -> list[Floats]:
            return [run_experiment(experiment, executor) for experiment in experiments]

        quotes.append(estimate_usage(run_experiments, execution_options, shots))
        return [
            exact + draw_shot_noise(experiment, exact, shots, rng)
            for experiment, exact in zip(experiments, run_experiments(NumpySimulator()), strict=True)
        ]

    compute_device_scores(record, values, quote_and_simulate)
    return sum(quotes[1:], quotes[0])
