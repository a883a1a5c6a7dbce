"""Numbers that describe a circuit apart from any data (Sim et al. 2019; Schuld et al. 2021)."""

import math
from dataclasses import dataclass

import numpy as np

from aqml._utils.arrays import Amplitudes, Floats
from aqml.circuit import MAX_CONE_QUBITS, Circuit, Observables, Simulator, create_pauli_word
from aqml.circuit.executor import split_state_rows
from aqml.circuit.library.assembly import parametrise_gates
from aqml.circuit.light_cones import find_factors, trace_dependencies

DESCRIPTOR_NAMES = (
    *("expressibility", "entanglement", "parameters", "entangling_layers"),
    *("frequencies", "phases", "amplitude_variance"),
)
_GRID_POINTS = 128
_FOURIER_DRAWS = 16
_PHASE_BINS = 36
_MIN_MODULUS = 1e-6
_NO_WEIGHTS = np.empty(0)


@dataclass(frozen=True)
class DescriptorSampling:
    """The defaults are those of Sakhnenko et al. Features are always drawn from [−1, 1]."""

    samples: int = 1000
    bins: int = 100
    angles: tuple[float, float] = (-math.pi, math.pi)
    seed: int = 0


class _RowwiseExecutor:
    """Runs a circuit with other weights in every row, by making each gate's angle an input."""

    def __init__(self, circuit: Circuit, simulator: Simulator) -> None:
        self.circuit, self.simulator = circuit, simulator
        self.n_features = 1 + max((max(expression.features) for expression in circuit.inputs), default=-1)
        self.parametrised_circuit = parametrise_gates(circuit.n_qubits, [gate[:2] for gate in circuit.gates])

    def compute_angles(self, features: Floats, weights: Floats) -> Floats:
        return self.circuit.compute_angles(self.circuit.encode(features), weights.T)

    def compute_fidelities(self, first_angles: Floats, second_angles: Floats) -> Floats:
        """Pair the rows of the two arrays. Qubits that no gate connects are simulated apart."""
        fidelities = np.ones(len(first_angles))
        for circuit, indices, _ in find_factors(self.parametrised_circuit):
            for rows in split_state_rows(circuit, len(fidelities)):
                first, second = (
                    self.simulator.states(circuit, angles[rows][:, indices], _NO_WEIGHTS)
                    for angles in (first_angles, second_angles)
                )
                fidelities[rows] *= np.abs(np.vecdot(first, second)) ** 2
        return fidelities

    def measure_qubits(self, angles: Floats, letters: str) -> Floats:
        return self.simulator.expectations(
            self.parametrised_circuit, self._list_observables(letters), angles, _NO_WEIGHTS
        )

    def is_measurable(self, letters: str) -> bool:
        masks = trace_dependencies(self.parametrised_circuit, self._list_observables(letters)).qubit_masks
        return all(mask.bit_count() <= MAX_CONE_QUBITS for mask in masks)

    def _list_observables(self, letters: str) -> Observables:
        n_qubits = self.circuit.n_qubits
        return tuple(create_pauli_word(n_qubits, {q: letter}) for letter in letters for q in range(n_qubits))


def compute_descriptors(
    circuit: Circuit, simulator: Simulator, sampling: DescriptorSampling
) -> dict[str, float]:
    """Return the descriptors that can be computed, in the order of DESCRIPTOR_NAMES.

    Expressibility needs the whole state vector. Entanglement and the Fourier descriptors need a light cone
    within MAX_CONE_QUBITS for every qubit.
    """
    executor, rng = _RowwiseExecutor(circuit, simulator), np.random.default_rng(sampling.seed)

    def sample_angles() -> Floats:
        features = rng.uniform(-1, 1, (sampling.samples, executor.n_features))
        return executor.compute_angles(
            features, rng.uniform(*sampling.angles, (sampling.samples, circuit.n_weights))
        )

    first, second = sample_angles(), sample_angles()
    values: dict[str, float] = {}
    if circuit.n_qubits <= MAX_CONE_QUBITS:
        fidelities = executor.compute_fidelities(first, second)
        values["expressibility"] = _compute_haar_divergence(fidelities, 2**circuit.n_qubits, sampling.bins)
    if executor.is_measurable("XYZ"):
        # Meyer-Wallach: a qubit's purity is (1 + its Bloch vector's squared length) / 2.
        mean_square = float(np.square(executor.measure_qubits(first, "XYZ")).mean())
        values["entanglement"] = max(0.0, round(1 - 3 * mean_square, 12))
    values |= {"parameters": circuit.n_weights, "entangling_layers": _count_entangling_layers(circuit)}
    if executor.is_measurable("Z"):
        weights = rng.uniform(*sampling.angles, (_FOURIER_DRAWS, circuit.n_weights))
        values |= _describe_spectrum(compute_fourier_coefficients(circuit, simulator, weights)[:, 1:-1])
    return values


def compute_fourier_coefficients(circuit: Circuit, simulator: Simulator, weights: Floats) -> Amplitudes:
    """Weight vectors × frequencies from 0 × qubits: the spectrum of ⟨Z⟩ when every feature is the same x."""
    executor, grid = (
        _RowwiseExecutor(circuit, simulator),
        np.linspace(0, math.tau, _GRID_POINTS, endpoint=False),
    )
    features = np.tile(grid[:, None], (len(weights), executor.n_features))
    values = executor.measure_qubits(
        executor.compute_angles(features, weights.repeat(_GRID_POINTS, axis=0)), "Z"
    )
    return np.fft.rfft(values.reshape(len(weights), _GRID_POINTS, -1), axis=1) / _GRID_POINTS


def _describe_spectrum(coefficients: Amplitudes) -> dict[str, float]:
    """Return the number of frequencies, the number of phase bins that occur, and the variance of the moduli."""
    moduli = np.abs(coefficients)
    is_present = moduli > _MIN_MODULUS
    phase_bins = np.round(np.angle(coefficients[is_present]) / math.tau * _PHASE_BINS) % _PHASE_BINS
    variances = moduli.var(axis=0)[is_present.any(axis=0)]
    return {
        "frequencies": int(is_present.any(axis=(0, 2)).sum()),
        "phases": len(np.unique(phase_bins)),
        "amplitude_variance": float(variances.sum() / max(1, len(variances))),
    }


def _compute_haar_divergence(fidelities: Floats, dimension: int, bins: int) -> float:
    frequencies = np.histogram(fidelities.clip(0, 1), bins, (0, 1))[0] / len(fidelities)
    # In logarithms, as with many qubits the Haar mass of a high fidelity is too small for a float.
    with np.errstate(divide="ignore"):
        log_survival = (dimension - 1) * np.log1p(-np.linspace(0, 1, bins + 1))
    log_haar_masses = log_survival[:-1] + np.log(-np.expm1(np.diff(log_survival)))
    is_nonzero = frequencies > 0
    return float(frequencies[is_nonzero] @ (np.log(frequencies[is_nonzero]) - log_haar_masses[is_nonzero]))


def _count_entangling_layers(circuit: Circuit) -> int:
    """Count the sequences of two-qubit gates that no one-qubit gate interrupts."""
    is_two_qubit = [False, *(len(gate.wires) == 2 for gate in circuit.gates)]
    return int(np.sum(np.diff(np.array(is_two_qubit, dtype=int)) == 1))
