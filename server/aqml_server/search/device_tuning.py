"""Fine-tunes a finalist's circuit weights on a device, at one job for each step."""

import copy
import functools
import itertools

from msgspec.structs import replace

from aqml._utils.arrays import Floats, Integers
from aqml.circuit.experiments import record_experiments, replay_experiments
from aqml.pipeline.predictor import ModelPredictor
from aqml.pipeline.stages import CircuitStage
from aqml.tables.notes import Note
from aqml_server.families.base import DeviceTuning
from aqml_server.search.device_session import DeviceSession
from aqml_server.search.readout_correction import Finalist
from aqml_server.tasks.model import ModelAdapter

_BATCH_ROWS, _CHECK_ROWS = 16, 30
_MIN_STEPS, _MAX_STEPS = 4, 25


def fine_tune(
    adapter: ModelAdapter, session: DeviceSession, finalist: Finalist, rows: Integers, seconds: float
) -> Note | None:
    """Let the family tune the weights on `rows`, in `seconds` of QPU time. Return a note if it did."""
    predictor, params, cost = finalist.fit.predictor, finalist.trial.params, finalist.fit.cost
    stage, rng = predictor.stage, adapter.create_rng()

    def estimate_seconds(row_count: int) -> float:
        return 2 * cost.estimate_row_seconds(row_count)  # an upper bound for two weight vectors in one job

    step_count = min(
        _MAX_STEPS, int((seconds - estimate_seconds(_CHECK_ROWS)) / estimate_seconds(_BATCH_ROWS))
    )
    if step_count < _MIN_STEPS or not isinstance(stage, CircuitStage):
        return None
    remaining_steps = itertools.count(step_count, -1)

    def apply_weights(weights: Floats) -> ModelPredictor:
        return replace(predictor, stage=replace(stage, weights=weights))

    def measure_losses(weight_vectors: list[Floats], batch: Integers, round_count: int = 1) -> list[float]:
        functions = [
            functools.partial(apply_weights(weights).compute_scores, adapter.values[batch])
            for weights in weight_vectors
        ]
        groups = list(map(record_experiments, functions))
        values = iter(session.measure(list(itertools.chain(*groups)), finalist.shots, round_count))
        return [
            adapter.compute_training_loss(
                replay_experiments(function, [(experiment, next(values)) for experiment in group]), batch
            )
            for function, group in zip(functions, groups, strict=True)
        ]

    def measure_batch_losses(weight_vectors: list[Floats]) -> list[float]:
        return measure_losses(weight_vectors, rng.choice(rows, _BATCH_ROWS), max(1, next(remaining_steps)))

    weights = params.family.fine_tune(
        params.model, stage.weights, DeviceTuning(step_count, measure_batch_losses, rng)
    )
    if weights is None:
        return None
    loss_before, loss_after = measure_losses([stage.weights, weights], rows[:_CHECK_ROWS])
    if loss_after < loss_before:
        finalist.fit = copy.replace(finalist.fit, predictor=apply_weights(weights))
        finalist.is_fitted_on_device = True
    outcome = "kept" if loss_after < loss_before else "did not help, and was undone"
    return Note(f"Fine-tuning by {step_count} steps on {session.profile.device}: {outcome}.")
