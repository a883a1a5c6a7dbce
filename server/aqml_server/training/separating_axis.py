"""The single axis on which two classes are best separated."""

import numpy as np

from aqml._utils.arrays import Floats, Integers
from aqml_server.training.logistic import LinearClassifier, minimise_log_loss

# Of the Gaussian prior on each coefficient of a standardised column, in a score that is half the log-odds.
_PRIOR_PRECISION = 0.5


def refine_discriminant_axis(columns: Floats, strata: Integers, axis: Floats) -> Floats:
    """Return the axis of a logistic regression, or `axis` unless there are two strata. Its shape is columns × 1.

    Fisher's axis depends on every row, so it misplaces a sharp boundary that only the nearest rows decide.
    """
    indicators = 1.0 * (strata[:, None] == np.unique(strata))
    if indicators.shape[1] != 2:
        return axis
    precision = _PRIOR_PRECISION * np.eye(len(axis))
    hessian_factor = np.linalg.cholesky(columns.T @ columns + precision)
    initial = LinearClassifier(np.zeros_like(axis), np.zeros(1))
    return minimise_log_loss(initial, columns, indicators, precision, hessian_factor).coefficients
