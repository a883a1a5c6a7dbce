"""Circuit executions in the form that is serialised and sent to a device."""

from collections.abc import Callable, Iterable
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta

from aqml._utils.arrays import Floats
from aqml.circuit.circuit import Circuit
from aqml.circuit.light_cones import check_light_cones, find_factors
from aqml.circuit.observables import Observables, check_observables, group_by_basis
from aqml.circuit.pruning import prune_circuit
from aqml.errors import UnsupportedError


class Experiment(msgspec.Struct, frozen=True, eq=False):
    """Expectations of `observables` or, with `stored`, overlaps with those rows."""

    circuit: Circuit
    weights: Floats
    inputs: Floats
    observables: Annotated[tuple[str, ...], Meta(max_length=2000)] = ()
    stored: Floats | None = None
    symmetric: bool = False  # whether `stored` is `inputs`, so that each pair is run once

    def __post_init__(self) -> None:
        circuit, tables = self.circuit, [self.inputs, *([] if self.stored is None else [self.stored])]
        for rows in tables:
            circuit.check_arguments(rows, self.weights)
        if not all(np.isfinite(array).all() for array in (self.weights, *tables)):
            raise ValueError("a value in weights, inputs or stored is not finite")
        check_observables(self.observables, circuit.n_qubits)
        if (self.stored is None) != bool(self.observables) or (
            self.symmetric and self.shape[0] != self.shape[1]
        ):
            raise ValueError("an experiment has either observables or stored rows")
        if self.stored is None:
            check_light_cones(circuit, self.observables)
        else:
            find_factors(circuit)

    def is_same_as(self, other: Experiment) -> bool:
        return (
            msgspec.structs.astuple(self.circuit) == msgspec.structs.astuple(other.circuit)
            and (self.observables, self.symmetric) == (other.observables, other.symmetric)
            and np.array_equal(self.weights, other.weights)
            and np.array_equal(self.inputs, other.inputs)
            and np.array_equal(self.stored, other.stored)  # type: ignore[arg-type]
        )

    def remove_inert_gates(self) -> Experiment:
        circuit, weight_indices = prune_circuit(self.circuit, self.observables or None)
        return msgspec.structs.replace(self, circuit=circuit, weights=self.weights[weight_indices])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.inputs), len(self.observables if self.stored is None else self.stored)

    @property
    def n_circuits(self) -> int:
        rows, columns = self.shape
        if self.stored is None:
            return rows * len(group_by_basis(self.observables))
        return rows * (rows - 1) // 2 if self.symmetric else rows * columns


class CallbackExecutor:
    """An executor that passes each call to `run` as an experiment."""

    def __init__(self, run: Callable[[Experiment], Floats]) -> None:
        self.run = run

    def expectations(
        self, circuit: Circuit, observables: Observables, inputs: Floats, weights: Floats
    ) -> Floats:
        return self.run(Experiment(circuit, weights, inputs, observables))

    def overlaps(self, circuit: Circuit, inputs: Floats, stored: Floats, weights: Floats) -> Floats:
        return self.run(Experiment(circuit, weights, inputs, stored=stored))


def record_experiments(compute: Callable[[CallbackExecutor], object]) -> list[Experiment]:
    """Return the experiments that `compute` requests. They must not depend on the returned values."""
    experiments = []

    def record_experiment(experiment: Experiment) -> Floats:
        experiments.append(experiment)
        return np.zeros(experiment.shape)

    compute(CallbackExecutor(record_experiment))
    return experiments


def replay_experiments[Result](
    compute: Callable[[CallbackExecutor], Result], recorded: Iterable[tuple[Experiment, Floats]]
) -> Result:
    """Run `compute` on recorded values. It must request exactly the recorded experiments, in order."""
    remaining = iter(recorded)
    mismatch = UnsupportedError(
        "The experiments requested on replay differ from those that were measured. A computation whose "
        "circuits depend on measured values cannot be sent to a device as one order."
    )

    def get_values(experiment: Experiment) -> Floats:
        expected, values = next(remaining, (None, None))
        if expected is None or values is None or not experiment.is_same_as(expected):
            raise mismatch
        return values

    result = compute(CallbackExecutor(get_values))
    if next(remaining, None) is not None:
        raise mismatch
    return result
