"""Permutation importances, measured on the test rows."""

from collections.abc import Callable

import numpy as np

from aqml._utils.arrays import Floats, Integers, split_rows
from aqml.circuit.light_cones import trace_dependencies
from aqml.pipeline.predictor import ModelPredictor
from aqml.pipeline.stages import Measurement
from aqml_server.simulators import create_simulator
from aqml_server.validation.problem import Problem

REPORT_ROWS = 1500
# How many predictions the importances may take, if each simulates at most that many amplitudes.
_MAX_PREDICTIONS, _CHEAP_AMPLITUDES = 4000, 2**8


def compute_importances(
    problem: Problem,
    predictor: ModelPredictor,
    compute_changes: Callable[[Floats, Floats], Floats],
    rows: Integers,
    rng: np.random.Generator,
) -> Floats:
    """Return each column's fraction of how far predictions move when it takes another row's value."""
    columns, width = np.unique(predictor.preprocessor.expansion.sources), problem.values.shape[1]
    prediction_count = (
        _MAX_PREDICTIONS * _CHEAP_AMPLITUDES // max(_CHEAP_AMPLITUDES, _count_amplitudes(predictor))
    )
    rows_per_column = max(4, prediction_count // len(columns))
    rows = np.resize(rows, min(rows_per_column, 4 * len(rows)))
    values, replacements = problem.values[rows], problem.values[rng.choice(problem.holdout.train, len(rows))]
    simulator, totals = create_simulator(), np.zeros(width)
    scores = predictor.compute_scores(values, simulator)
    for chunk in split_rows(len(columns), values.nbytes, 16 << 20):
        permuted = np.where(np.arange(width) == columns[chunk, None, None], replacements, values)
        permuted_scores = predictor.compute_scores(permuted.reshape(-1, width), simulator)
        changes = compute_changes(np.tile(scores, (len(permuted), 1)), permuted_scores)
        totals[columns[chunk]] = changes.reshape(len(permuted), -1).sum(axis=1)
    return totals / (totals.sum() or 1.0)


def _count_amplitudes(predictor: ModelPredictor) -> int:
    """A wide circuit is simulated one light cone at a time."""
    stage = predictor.stage
    if not isinstance(stage, Measurement):
        return 1 << stage.n_qubits
    cones = set(trace_dependencies(stage.circuit, stage.observables).qubit_masks)
    return min(1 << stage.n_qubits, sum(1 << mask.bit_count() for mask in cones))
