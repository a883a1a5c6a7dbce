"""Prices a design on the search's device or, for a search on the simulator, on the reference chip."""

from collections.abc import Sequence

from msgspec.structs import replace

from aqml.circuit.chips import get_reference_chip
from aqml.circuit.tiling import count_copies
from aqml.pipeline.cost import SECONDS_PER_SHOT, Cost
from aqml.pipeline.stages import CircuitStage, Overlap
from aqml_server.families.shots import MIN_DEVICE_ROWS
from aqml_server.validation.problem import Problem

# Enough to estimate a gain and an offset for each observable to well below the shot noise of one row.
_CORRECTION_ROWS = 40


def count_model_device_rows(problem: Problem, is_minimal: bool) -> tuple[int, int]:
    """Return the rows that a device measures to correct a model's readout, and to test the model."""
    counts = min(_CORRECTION_ROWS, len(problem.holdout.train)), len(problem.holdout.valid)
    return (min(counts[0], MIN_DEVICE_ROWS), min(counts[1], MIN_DEVICE_ROWS)) if is_minimal else counts


def add_device_prices(problem: Problem, cost: Cost, stage: object, row_counts: Sequence[int]) -> Cost:
    """`row_counts` has the rows of each job that validates a design which was trained on the simulator."""
    if not isinstance(stage, CircuitStage):
        return cost
    profile = problem.profile
    chip = profile.chip if profile else get_reference_chip()
    return replace(
        cost,
        device=profile.device if profile else get_reference_chip().name,
        tiles=count_copies(chip, stage.circuit, isinstance(stage, Overlap))
        if chip and problem.options.tiling
        else 1,
        seconds_per_shot=profile.seconds_per_shot if profile else SECONDS_PER_SHOT,
        validation_rows=tuple(row_counts),
    )
