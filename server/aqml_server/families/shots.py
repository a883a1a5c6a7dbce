"""The shot count as a parameter of a candidate."""

from aqml.options import DEFAULT_SHOTS
from aqml.pipeline.cost import SECONDS_PER_JOB
from aqml_server.families.base import SearchContext, Space

MIN_SHOTS = 16
# The fewest rows that a device measures to correct a model's readout, and again to test the model.
MIN_DEVICE_ROWS = 20
# A plan leaves this unused, as a job's reservation is rounded up to whole seconds.
ROUNDING_SECONDS = 1.0


def suggest_shots(space: Space, context: SearchContext, is_sampled: bool) -> int | None:
    """Return the candidate's shots, or None if the user fixed them.

    Fewer shots never raise a score. So they are sampled only for a candidate that competes on cost, which
    `is_sampled` says, or if `min_score` or a small budget makes every candidate do so.
    """
    if context.options.shots is not None:
        return None
    default = _get_default_shots(context)
    if is_sampled or context.options.min_score is not None or default < DEFAULT_SHOTS:
        return space.suggest_int("shots", MIN_SHOTS, DEFAULT_SHOTS, default, log=True)
    return space.get_int("shots", default)


def _get_default_shots(context: SearchContext) -> int:
    """Return the most shots at which the budget can validate a model of one untiled circuit per row."""
    shots = DEFAULT_SHOTS
    if profile := context.profile:
        seconds = profile.seconds - 2 * SECONDS_PER_JOB - ROUNDING_SECONDS
        while shots > MIN_SHOTS and 2 * MIN_DEVICE_ROWS * shots * profile.seconds_per_shot > seconds:
            shots //= 2
    return shots
