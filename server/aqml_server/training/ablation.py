"""The default ways to train a family without its entangling gates, and without its circuit."""

import copy
import functools
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from msgspec.structs import replace
from scipy.optimize import brentq

from aqml._utils.arrays import Floats, compute_squared_distances
from aqml.circuit import Circuit
from aqml.pipeline.readouts import Readout
from aqml.pipeline.stages import Bypass, CircuitStage, Measurement, Overlap, Stage
from aqml_server.simulators import create_simulator
from aqml_server.simulators.metering import MeteredDevice
from aqml_server.training.clusters import create_nearest_centre_readout, fit_k_means
from aqml_server.training.data import SearchContext, TrainingData
from aqml_server.training.kernel_readouts import ReadoutParams, fit_gaussian_kernel, fit_linear

_BANDWIDTH_ROWS = 100
# The limits of gamma × the mean squared distance. Beyond them a Gaussian kernel is constant or the identity.
_MIN_BANDWIDTH, _MAX_BANDWIDTH = 0.02, 200.0
_LINEAR_SVM = ReadoutParams("svm", c=3.0)
# The methods of MeteredDevice whose first argument is a circuit.
_CIRCUIT_METHODS = ("expectations", "overlaps", "gram", "differentiate", "differentiate_overlaps")


@functools.lru_cache(maxsize=32)  # the simulator caches its programs by the circuit's identity
def remove_two_qubit_gates(circuit: Circuit) -> Circuit:
    """The inputs and weights keep their indices."""
    return replace(circuit, gates=tuple(gate for gate in circuit.gates if len(gate.wires) == 1))


def fit_unentangled(
    fit: Callable[[TrainingData], tuple[Stage, Readout]], training: TrainingData
) -> tuple[Stage, Readout]:
    """Run `fit` on a device that omits every two-qubit gate, and remove those gates from the result."""
    stage, readout = fit(copy.replace(training, device=_create_unentangled_device(training.device)))
    if isinstance(stage, CircuitStage):
        stage = replace(stage, circuit=remove_two_qubit_gates(stage.circuit))
    return stage, readout


def _create_unentangled_device(device: MeteredDevice) -> MeteredDevice:
    view = copy.copy(device)
    view.__class__ = _UnentangledDevice
    return view


def _wrap_circuit_method(name: str) -> Callable[..., Any]:
    def run_unentangled(device: MeteredDevice, circuit: Circuit, *args: Any, **kwargs: Any) -> Any:
        return getattr(MeteredDevice, name)(device, remove_two_qubit_gates(circuit), *args, **kwargs)

    return run_unentangled


_UnentangledDevice = type(
    "UnentangledDevice", (MeteredDevice,), {name: _wrap_circuit_method(name) for name in _CIRCUIT_METHODS}
)


def is_kernel_model(stage: Stage, readout: Readout) -> bool:
    return bool(readout.kernel or readout.ensemble) or _has_fidelity_kernel(stage, readout)


def _has_fidelity_kernel(stage: Stage, readout: Readout) -> bool:
    """The dot product of all Pauli expectations is the fidelity too, up to a factor and a constant."""
    is_tomography = isinstance(stage, Measurement) and len(stage.observables) >= 4**stage.n_qubits - 1
    return isinstance(stage, Overlap) or (is_tomography and not (readout.kernel or readout.ensemble))


def compute_model_kernel(stage: Stage, readout: Readout, features: Floats) -> Floats | None:
    """Return the model's exact kernel between the rows of `features`, or None if it is not a kernel model."""
    simulator = create_simulator()
    if isinstance(stage, CircuitStage) and _has_fidelity_kernel(stage, readout):
        return simulator.gram(stage.circuit, stage.circuit.encode(features), stage.weights)
    if readout.kernel:
        measured = stage(features, simulator)
        return replace(readout.kernel, centres=measured)(measured)
    if ensemble := readout.ensemble:
        measured, row_count = stage(features, simulator), len(features)
        basis = replace(ensemble, landmarks=ensemble.decoder(measured))(measured)
        return basis[:, : len(ensemble.kernels) * row_count].reshape(row_count, -1, row_count).mean(axis=1)
    return None


def fit_bypassed(
    context: SearchContext,
    training: TrainingData,
    model: tuple[Stage, Readout],
    params: ReadoutParams | None = None,
) -> tuple[Stage, Readout]:
    """Fit the kind of readout that the trained `model` has to the features themselves.

    A clustering gets k-means, a kernel model a Gaussian kernel, and any other model a linear readout.
    """
    features, bypass = training.features, cast(Stage, Bypass())  # this stage is never stored
    if context.task == "clustering":
        centres = fit_k_means(features, max(2, len(model[1].intercept)), training.rng)
        identity = np.eye(features.shape[1])
        return bypass, create_nearest_centre_readout(centres, identity, np.zeros(len(identity)))
    sample = features[:_BANDWIDTH_ROWS]
    if (kernel := compute_model_kernel(*model, sample)) is not None:
        gamma = _match_gamma(sample, float(kernel.mean()))
        return bypass, fit_gaussian_kernel(
            params or ReadoutParams("ridge"), context, training, features, gamma
        )
    # Least squares misplaces a linear class boundary, which would be credited to the circuit.
    params = params or (ReadoutParams("ridge") if context.is_regression else _LINEAR_SVM)
    scale = float(np.sqrt(features.var(axis=0).mean())) or 1.0
    readout = fit_linear(params, context, training, features / scale)
    return bypass, replace(readout, coefficients=readout.coefficients / scale)


def _match_gamma(features: Floats, kernel_mean: float) -> float:
    """Return the gamma at which a Gaussian kernel on `features` has the mean value `kernel_mean`."""
    distances = compute_squared_distances(features, features)
    scale = float(distances.mean()) or 1.0

    def compute_excess(bandwidth: float) -> float:
        return float(np.exp(-bandwidth / scale * distances).mean()) - kernel_mean

    if compute_excess(_MIN_BANDWIDTH) <= 0:
        return _MIN_BANDWIDTH / scale
    if compute_excess(_MAX_BANDWIDTH) >= 0:
        return _MAX_BANDWIDTH / scale
    return float(brentq(compute_excess, _MIN_BANDWIDTH, _MAX_BANDWIDTH, rtol=1e-3)) / scale
