"""Linear maps that equalise the variances of principal components, wholly or in part."""

import numpy as np

from aqml._utils.arrays import Floats


def compute_covariance(points: Floats) -> Floats:
    centred = points - points.mean(axis=0)
    return centred.T @ centred / len(centred)


def compute_whitening(covariance: Floats, variance_floor: float, strength: float = 1.0) -> Floats:
    """Return the principal axes, each divided by its standard deviation to the power `strength`.

    `variance_floor` is added to each variance, so that shot noise is not amplified.
    """
    variances, axes = np.linalg.eigh(covariance)
    return axes * (variances.clip(0) + variance_floor) ** (-strength / 2)
