"""What a family knows about the search, and the rows of one fit."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from aqml._utils.arrays import Floats
from aqml.circuit.coupling import CouplingName, Edges, list_edges
from aqml.circuit.library.embeddings import Embedding
from aqml.circuit.library.layers import Layer
from aqml.formats.curves import LossCurve
from aqml.options import Options, TaskType
from aqml_server.simulators.metering import MeteredDevice
from aqml_server.simulators.noise import DeviceNoiseProfile
from aqml_server.training.constraints import CircuitConstraints
from aqml_server.training.loss_curves import create_loss_curve

_MIN_WEIGHT = 1e-30  # so that none underflows to 0


@dataclass(frozen=True)
class SearchContext:
    task: TaskType
    options: Options
    n_features: int  # after text columns are expanded
    n_outputs: int  # 1 for regression and for two classes
    embeddings: Mapping[str, Embedding]
    layers: Mapping[str, Layer]
    widths: Sequence[int]  # the allowed qubit counts of a fully entangled circuit, in ascending order
    max_qubits: int  # of a circuit with small light cones
    profile: DeviceNoiseProfile | None  # of the device that the search is for
    tuning: bool = False  # whether the search compares optimisers
    shallow_widths: Sequence[int] = ()  # `widths`, continued up to `max_qubits`
    is_unscaled: bool = False  # whether the features are all columns, in order and as given

    @property
    def is_regression(self) -> bool:
        return self.task == "regression"

    @property
    def constraints(self) -> CircuitConstraints:
        return CircuitConstraints.from_options(self.options)

    def list_edges(self, qubit_count: int, default: CouplingName = "all") -> Edges:
        """Return where to put two-qubit gates: on the user's coupling map, else the device's, else `default`."""
        if self.options.coupling_map not in (None, "all"):
            return list_edges(self.constraints.coupling_map, qubit_count)
        if self.profile and self.profile.distances.max() > 1:
            return tuple(self.profile.get_coupling_edges(qubit_count))
        return list_edges(default, qubit_count)


@dataclass(frozen=True)
class TrainingData:
    """The rows of one fit. Every prefix of them is a stratified random sample."""

    features: Floats
    target: Floats  # class indices, or values with mean 0 and variance 1; zeros for unsupervised tasks
    row_weights: (
        Floats  # each row's weight in the loss, with mean 1: `sample_weight` times its class's weight
    )
    device: MeteredDevice
    rng: np.random.Generator
    deadline: float = math.inf  # iterative training stops at this time.time()
    loss_curves: list[tuple[str, list[float]]] = field(default_factory=list)  # shared by copies
    sample_weight: Floats | None = None  # the user's, with mean 1

    def take(self, rows: slice) -> TrainingData:
        return copy.replace(
            self,
            features=self.features[rows],
            target=self.target[rows],
            row_weights=self.row_weights[rows],
            sample_weight=None if self.sample_weight is None else self.sample_weight[rows],
        )

    def start_loss_curve(self, phase: str = "training") -> list[float]:
        """Return the list to which an optimisation appends the loss of each step, for `loss_history`."""
        self.loss_curves.append((phase, []))
        return self.loss_curves[-1][1]

    def summarise_losses(self) -> tuple[LossCurve, ...]:
        return tuple(filter(None, (create_loss_curve(*curve) for curve in self.loss_curves)))

    @classmethod
    def from_features(
        cls,
        features: Floats,
        device: MeteredDevice,
        deadline: float = math.inf,
        sample_weight: Floats | None = None,
    ) -> TrainingData:
        weights = normalise_weights(sample_weight)
        row_weights = np.ones(len(features)) if weights is None else weights
        return cls(
            features,
            np.zeros(len(features)),
            row_weights,
            device,
            device.rng,
            deadline,
            sample_weight=weights,
        )


def normalise_weights(weights: Floats | None) -> Floats | None:
    """With a mean of 1, the weights' unit does not change the strength of a penalty. Equal weights give None."""
    return None if weights is None or not np.ptp(weights) else (weights / weights.mean()).clip(_MIN_WEIGHT)


def scale_rows(matrix: Floats, sample_weight: Floats | None) -> Floats:
    """Least squares on rows that are scaled thus is weighted least squares."""
    return matrix if sample_weight is None else matrix * np.sqrt(sample_weight)[:, None]


def encode_one_hot(training: TrainingData, context: SearchContext) -> Floats:
    return np.eye(max(2, context.n_outputs))[training.target.astype(int)]


def build_target_matrix(training: TrainingData, context: SearchContext) -> Floats:
    """Return the targets of a least-squares fit, rows × outputs.

    Class weights scale the targets, which shifts the class boundaries. The fit itself applies `sample_weight`.
    """
    if context.is_regression:
        return training.target[:, None]
    class_weights = training.row_weights / (1.0 if training.sample_weight is None else training.sample_weight)
    indicators = encode_one_hot(training, context) * class_weights[:, None]
    return indicators[:, 1:] - indicators[:, :1] if context.n_outputs == 1 else 2 * indicators - 1
