"""The geometric difference between a quantum kernel and classical ones (Huang et al., arXiv:2011.01938)."""

import numpy as np
import scipy.linalg

from aqml._utils.arrays import Floats, compute_squared_distances

# Added to the classical kernel's diagonal, as a smooth kernel is singular in floating point.
_JITTER = 1e-6
_BANDWIDTHS = 2.0 ** np.arange(-6, 8)  # gamma × the mean squared distance


def compute_geometric_difference(classical: Floats, quantum: Floats) -> float:
    """Return √‖√Q C⁻¹ √Q‖ in the spectral norm, with both kernel matrices scaled to a trace of N.

    That norm is the largest eigenvalue of the generalised problem Q v = λ C v.
    """
    size = len(quantum)
    classical, quantum = (kernel * (size / (np.trace(kernel) or 1.0)) for kernel in (classical, quantum))
    [eigenvalue] = scipy.linalg.eigh(
        quantum, classical + _JITTER * np.eye(size), eigvals_only=True, subset_by_index=[size - 1, size - 1]
    )
    return float(np.sqrt(eigenvalue))


def list_classical_kernels(features: Floats) -> list[Floats]:
    """Return the linear kernel matrix of `features`, and Gaussian ones from nearly constant to nearly diagonal."""
    distances = compute_squared_distances(features, features)
    distances /= float(distances.mean()) or 1.0
    return [features @ features.T, *(np.exp(-bandwidth * distances) for bandwidth in _BANDWIDTHS)]
