"""The options of a search. The client checks them, and the server checks them again."""

import enum
import math
import reprlib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, cast, get_args, get_origin

import msgspec
import numpy as np
from msgspec import Meta

from aqml._utils.text import format_unknown_name
from aqml.circuit import MAX_CONE_QUBITS, MAX_QUBITS
from aqml.circuit.coupling import CouplingMap, count_coupled_qubits
from aqml.errors import OptionError

TaskType = Literal["classification", "regression", "clustering", "anomaly"]
Recipe = Literal["paper", "paper_plain", "paper_classical", "no_circuit"]
Contamination = Annotated[float, Meta(ge=0, le=0.5)]
Setting = bool | int | float | str
Settings = dict[str, Setting]

_DEFAULT_ENTANGLED_QUBITS = 10
MAX_TRIALS = 10_000
MAX_SHOTS = 1_000_000
DEFAULT_SHOTS = 1024
_CLIENT_KEYWORDS = (
    "task",
    "ignore",
    "groups",
    "sample_weight",
    "class_weight",
    "validation_data",
    "test_data",
    "test_size",
    "warm_start",
    "labels",
    "time_column",
    "tolerance",
    "server",
    "token",
    "verbose",
)
_OTHER_FORMS = {"shots": "a number", "coupling_map": "a list of edges"}  # beside their named values
_FOR_DETECTORS = ("contamination", "tolerance_rows", "tolerance_days", "recipe", "circuit")
CIRCUIT_CONSTRAINTS = (
    "min_qubits",
    "max_weights",
    "max_two_qubit_gates",
    "coupling_map",
    "require_entanglement",
)
_FOR_MODELS = ("families", "readouts", "n_clusters", "preprocessing")


def _between(low: int, high: int) -> Meta:
    return Meta(ge=low, le=high)


SIMULATOR = "simulator"
Shots = Annotated[int, _between(1, MAX_SHOTS)]
Seed = Annotated[int, _between(0, 2**32 - 1)]
Budget = Annotated[float, Meta(gt=0, le=1e7)]
DecisionThreshold = Annotated[float, Meta(ge=0, le=1)]
DeviceName = Annotated[str, Meta(min_length=1, max_length=100)]


class Options(msgspec.Struct, frozen=True, kw_only=True):
    metric: Annotated[str, Meta(min_length=1, max_length=500)] | None = None
    min_score: float | None = None
    n_trials: Annotated[int, _between(1, MAX_TRIALS)] | None = None
    time_limit: Annotated[float, Meta(gt=0, le=7 * 86_400)] | None = None
    families: tuple[str, ...] = ()
    embeddings: tuple[str, ...] = ()
    layers: tuple[str, ...] = ()
    readouts: tuple[str, ...] = ()
    max_qubits: Annotated[int, _between(1, MAX_QUBITS)] | None = None  # by default the device's width
    n_clusters: Annotated[int, _between(2, 100)] | None = None
    cv: Annotated[int, _between(2, 20)] = 5
    time_ordered: bool = False
    shots: Shots | Literal["exact"] | None = None  # by default searched
    seed: Seed = 0
    n_cores: Annotated[int, _between(1, 1024)] | None = None
    n_seeds: Annotated[int, _between(1, 20)] = 3
    n_epochs: Annotated[int, _between(1, 10_000)] | None = None
    contamination: Contamination | None = None
    tolerance_rows: Annotated[int, _between(0, 10**9)] | None = None
    tolerance_days: Annotated[float, Meta(ge=0, le=1e6)] | None = None
    recipe: Recipe | None = None
    circuit: Annotated[int, _between(1, 1000)] | None = None
    device: DeviceName = SIMULATOR
    budget: Budget | None = None
    dry_run: bool = False
    tiling: bool = True
    store_rows: bool = False
    min_qubits: Annotated[int, _between(1, MAX_QUBITS)] | None = None
    max_weights: Annotated[int, _between(0, 10**9)] | None = None
    max_two_qubit_gates: Annotated[int, _between(0, 10**9)] | None = None
    coupling_map: CouplingMap | None = None
    require_entanglement: bool = False
    preprocessing: Literal["none", "columnwise"] | None = None
    decision_threshold: DecisionThreshold | None = None  # by default tuned for the metric

    def __post_init__(self) -> None:
        if self.device == SIMULATOR and (self.budget or self.dry_run):
            raise OptionError("budget and dry_run need a `device` other than the simulator, which is free.")
        if self.min_score is not None and not math.isfinite(self.min_score):
            raise OptionError(f"min_score must be a finite number, not {self.min_score}.")
        if self.shots == "exact" and self.device != SIMULATOR:
            raise OptionError(f"shots='exact' needs the simulator, but device={self.device!r} samples.")
        self._validate_constraints()

    def _validate_constraints(self) -> None:
        if isinstance(self.coupling_map, tuple):
            for first, second in self.coupling_map:
                if first == second:
                    raise OptionError(f"coupling_map has the edge {first, second}, from a qubit to itself.")
        min_qubits = self.min_qubits or 1
        if min_qubits > (self.max_qubits or MAX_QUBITS):
            raise OptionError(f"min_qubits={min_qubits} exceeds max_qubits={self.max_qubits}.")
        if min_qubits > (coupled_count := count_coupled_qubits(self.coupling_map)):
            raise OptionError(f"min_qubits={min_qubits} exceeds the {coupled_count} qubits of coupling_map.")
        if self.require_entanglement and (self.max_qubits == 1 or self.max_two_qubit_gates == 0):
            limit = "max_qubits=1" if self.max_qubits == 1 else "max_two_qubit_gates=0"
            raise OptionError(f"require_entanglement needs a two-qubit gate, which {limit} excludes.")

    @property
    def shot_count(self) -> int:
        """The shots at which circuits are priced, unless a candidate has its own. "exact" has the default price."""
        return self.shots if isinstance(self.shots, int) else DEFAULT_SHOTS

    def list_non_default(self, names: Iterable[str]) -> list[str]:
        """Return those of the options `names` that differ from their defaults."""
        defaults = Options()
        return [name for name in names if getattr(self, name) != getattr(defaults, name)]

    @property
    def max_entangled_qubits(self) -> int:
        """The width of circuits whose light cones may hold every qubit."""
        if self.max_qubits is not None and self.max_qubits <= MAX_CONE_QUBITS:
            return self.max_qubits
        return min(MAX_CONE_QUBITS, max(_DEFAULT_ENTANGLED_QUBITS, self.min_qubits or 1))

    def validate_for_task(self, task: TaskType) -> None:
        """No option is accepted and then ignored."""
        foreign, home = (
            (_FOR_MODELS, "find_model") if task == "anomaly" else (_FOR_DETECTORS, "find_detector")
        )
        if task != "classification" and self.decision_threshold is not None:
            raise OptionError(f"decision_threshold is for classification, but the task is {task}.")
        for name in self.list_non_default(foreign):
            raise OptionError(f"{name} is an option of {home}, and has no use in this search.")

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Options:
        """Check users' keywords. None stands for the default."""
        kinds = {field.name: field.type for field in msgspec.structs.fields(cls)}
        checked = {}
        for name, value in keywords.items():
            if name not in kinds:
                raise OptionError(format_unknown_name("option", name, [*kinds, *_CLIENT_KEYWORDS]))
            if value is not None:
                checked[name] = check_option(name, value, kinds[name])
        return cls(**checked)


def check_option(name: str, value: Any, kind: Any) -> Any:
    try:
        return msgspec.convert(_convert_to_builtins(value), kind)
    except msgspec.ValidationError as error:
        choices = [
            choice for part in get_args(kind) if get_origin(part) is Literal for choice in get_args(part)
        ]
        if choices and isinstance(value, str):
            hint = f" Or give {_OTHER_FORMS[name]}." if name in _OTHER_FORMS else ""
            raise OptionError(format_unknown_name(name, value, choices) + hint) from None
        raise OptionError(f"{name}={reprlib.repr(value)} is not valid. {error}.") from None


def _convert_to_builtins(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return list(map(_convert_to_builtins, value)) if isinstance(value, list | tuple) else value


class MLTaskType(enum.StrEnum):
    """The tasks. GROUPING is AQMLator's name for clustering."""

    CLASSIFICATION = "classification"
    REGRESSION = "regression"
    CLUSTERING = "clustering"
    GROUPING = CLUSTERING


def check_task(task: object) -> TaskType | None:
    if task is not None and task not in get_args(TaskType):
        raise OptionError(format_unknown_name("task", task, get_args(TaskType)))
    return None if task is None else cast(TaskType, str(task))
