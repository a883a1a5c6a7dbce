"""A binomial sampler for arrays in which every probability differs, where NumPy's repeats its setup."""

import math

import numpy as np

from aqml._utils.arrays import Floats
from aqml_server.simulators.numba.kernels import kernel

# From this variance on, the expansion's distribution function is within 2e-4 of the binomial's.
_MIN_EXPANSION_VARIANCE = 5.0


@kernel
def sample_frequencies(probabilities: Floats, shots: int, rng: np.random.Generator) -> Floats:
    """Return a draw of Binomial(`shots`, p) / `shots` for each p, which is first clipped to [0, 1].

    A count of low variance is drawn exactly, by inversion. Any other comes from one normal variate,
    through the second-order Cornish-Fisher expansion of the quantile function with continuity correction.
    """
    frequencies = probabilities.flatten()
    for index, probability in enumerate(frequencies):
        p = max(0.0, min(probability, 1 - probability))
        q, variance = 1 - p, shots * p * (1 - p)
        if variance >= _MIN_EXPANSION_VARIANCE:
            z, std = rng.standard_normal(), math.sqrt(variance)
            skewness_term = (2 + 2 * p + (q - p) * z * z) * (1 / 6)
            kurtosis_term = z * (14 * p * q - 2 - (1 + 2 * p * q) * z * z) / (72 * std)
            count = min(max(np.floor(shots * p + std * z + skewness_term + kurtosis_term), 0.0), shots)
        else:
            count, mass, odds = 0.0, q**shots, p / q
            remainder = rng.random() - mass
            while remainder > 0 and mass > 0:
                count += 1
                mass *= odds * (shots + 1 - count) / count
                remainder -= mass
        frequencies[index] = (shots - count if probability > 0.5 else count) / shots
    return frequencies.reshape(probabilities.shape)
