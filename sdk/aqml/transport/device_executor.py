"""Runs a model's circuit: in this process on the NumPy simulator, or through the broker on a device."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from aqml._utils.text import format_unknown_name
from aqml.circuit import Executor, NumpySimulator, ShotExecutor
from aqml.circuit.experiments import Experiment, record_experiments, replay_experiments
from aqml.errors import OptionError, UnsupportedError
from aqml.export.pennylane_device import PennyLaneExecutor, is_device_object
from aqml.formats.execution import ExecutionRequest, ExecutionResult, Usage
from aqml.options import SIMULATOR, Options

_KEYWORDS = ("device", "shots", "seed", "budget", "tiling", "server", "token")


def execute_circuits[Result](
    compute: Callable[[Executor], Result], execution_options: dict[str, Any], default_shots: int
) -> tuple[Result, Usage]:
    if is_device_object(execution_options.get("device")):
        return compute(PennyLaneExecutor.from_options(execution_options)), Usage()
    options = validate_execution_options(execution_options)
    if options.device == SIMULATOR:
        sampler = ShotExecutor(
            NumpySimulator(), options.shot_count, np.random.default_rng(execution_options.get("seed"))
        )
        is_exact = execution_options.get("shots") in (None, "exact")
        return compute(NumpySimulator() if is_exact else sampler), Usage()
    experiments = record_experiments(compute)
    result = _send_experiments(experiments, execution_options, default_shots, dry_run=False)
    return replay_experiments(compute, zip(experiments, result.values, strict=True)), result.usage


def estimate_usage(
    compute: Callable[[Executor], object], execution_options: dict[str, Any], default_shots: int
) -> Usage:
    if is_device_object(execution_options.get("device")):
        raise OptionError("A quote needs a `device` name. A device object runs in this process, for free.")
    if validate_execution_options(execution_options).device == SIMULATOR:
        raise OptionError("A quote needs a `device` other than the simulator.")
    return _send_experiments(
        record_experiments(compute), execution_options, default_shots, dry_run=True
    ).usage


def validate_execution_options(execution_options: dict[str, Any]) -> Options:
    for name in execution_options.keys() - set(_KEYWORDS):
        raise OptionError(format_unknown_name("option", name, _KEYWORDS))
    return Options.from_keywords(
        {name: execution_options.get(name) for name in ("device", "shots", "seed", "budget", "tiling")}
    )


def _send_experiments(
    experiments: list[Experiment], execution_options: dict[str, Any], default_shots: int, dry_run: bool
) -> ExecutionResult:
    # gRPC is slow to import, and most predictions do not use it.
    from aqml.transport.connection import Connection
    from aqml.transport.devices import run_circuits
    from aqml.transport.local_service import resolve_target

    options = validate_execution_options(
        {**execution_options, "shots": execution_options.get("shots") or default_shots}
    )
    if not experiments:
        raise UnsupportedError("This model has no circuit, so it cannot run on a device.")
    seed = None if execution_options.get("seed") is None else options.seed
    request = ExecutionRequest(
        tuple(experiments),
        options.device,
        options.shot_count,
        options.budget,
        seed,
        dry_run,
        tiling=options.tiling,
    )
    target = resolve_target(execution_options.get("server"), execution_options.get("token"))
    with contextlib.closing(Connection.from_target(target)) as connection:
        return run_circuits(connection, request)
