"""Anomalies made from normal rows, by which candidates are compared when there are no labels."""

from typing import Any

import numpy as np

from aqml._utils.arrays import Floats, Integers
from aqml_server.tasks.detection.problem import DetectionProblem
from aqml_server.training.linear import compute_principal_axes

_AXES, _AXIS_ROWS = 4, 500


def generate_synthetic_anomalies(problem: DetectionProblem, rows: Integers, window: int) -> Floats:
    """One for each row, and the same for every candidate."""
    rng = np.random.default_rng([problem.options.seed, len(rows), int(rows[0])])
    base, normal_values = (
        problem.signal.get_smoothed(window)[rows],
        problem.signal.deviations[problem.select_normal_rows(problem.sample_rows)],
    )
    stds = np.zeros(base.shape[1])
    stds[problem.numeric_columns] = np.nan_to_num(
        np.nanstd(normal_values[:, problem.numeric_columns], axis=0)
    )
    if drift := problem.signal.drift:
        steady = stds.copy()
        steady[drift.columns[drift.roaming > 0]] = 0
        return base + _draw_level_shifts(len(rows), steady if steady.any() else stds, window, rng)

    def draw_factors(low: float, high: float) -> Floats:
        return rng.uniform(low, high, (len(rows), 1))

    # Reconstruction error sees the first kind and is blind to the second, so a good detector needs both.
    kinds = [
        # Ordinary values in a combination that is not.
        np.where(
            rng.random(base.shape) < draw_factors(0.3, 0.6),
            normal_values[rng.integers(len(normal_values), size=len(rows))],
            base,
        ),
        # Too far along the directions in which normal rows vary most.
        base + _draw_principal_shifts(len(rows), normal_values, stds > 0, rng) * draw_factors(2, 4),
        # A few columns out of line.
        base + _draw_column_shifts(len(rows), stds, 1 + len(stds) // 15, rng) * draw_factors(2, 6),
    ]
    return np.choose(rng.choice(3, (len(rows), 1), p=[0.4, 0.45, 0.15]), kinds)


def _draw_principal_shifts(
    n_rows: int, normal_values: Floats, varying: Any, rng: np.random.Generator
) -> Floats:
    """One standard deviation, in a random direction among the leading principal axes."""
    shifts, columns = np.zeros((n_rows, len(varying))), normal_values[:_AXIS_ROWS, varying]
    if varying.any():
        centred = np.nan_to_num(columns - np.nanmean(columns, axis=0))
        extent = np.ptp(centred, axis=0) + 1e-300
        axis_stds, axes = compute_principal_axes(centred / extent, _AXES, rng)
        directions = rng.normal(size=(n_rows, len(axis_stds)))
        shifts[:, varying] = (
            directions / np.linalg.norm(directions, axis=1, keepdims=True) * axis_stds @ axes.T * extent
        )
    return shifts


def _draw_level_shifts(n_rows: int, stds: Floats, window: int, rng: np.random.Generator) -> Floats:
    """As the trailing window shows a shift that began some rows ago: long windows see young ones faintly."""
    sizes = np.exp(rng.uniform(np.log(0.7), np.log(5), (n_rows, 1)))
    ages = rng.uniform(0, np.exp(rng.uniform(np.log(10), np.log(1000), (n_rows, 1))))
    return _draw_column_shifts(n_rows, stds, 1, rng) * sizes * np.minimum(1, np.ceil(ages) / window)


def _draw_column_shifts(n_rows: int, stds: Floats, count: int, rng: np.random.Generator) -> Floats:
    """± one standard deviation in up to `count` columns of each row."""
    shifts, varying = np.zeros((n_rows, len(stds))), np.flatnonzero(stds)
    if len(varying):
        np.put_along_axis(
            shifts, rng.choice(varying, (n_rows, count)), rng.choice([-1.0, 1.0], (n_rows, count)), axis=1
        )
    return shifts * stds
