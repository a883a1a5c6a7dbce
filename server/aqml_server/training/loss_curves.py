"""Reduces the losses of each training step to a curve of bounded length."""

from collections.abc import Sequence

import numpy as np

from aqml.formats.curves import LossCurve

MAX_LOSS_POINTS = 200


def create_loss_curve(phase: str, losses: Sequence[float]) -> LossCurve | None:
    """Return None if no step has a finite loss. JSON cannot hold the other values."""
    values = np.array(losses, dtype=float)
    if not len(indices := np.flatnonzero(np.isfinite(values))):
        return None
    groups = np.array_split(indices, min(MAX_LOSS_POINTS, len(indices)))
    return LossCurve(
        phase,
        tuple(int(group[-1]) + 1 for group in groups),
        tuple(float(f"{values[group].mean():.6g}") for group in groups),
    )
