"""`evaluate_kernel` in vector instructions. Without AVX-512, NumPy's float64 exponential is scalar."""

import math

import numba
import numpy as np

from aqml._utils.arrays import Floats
from aqml.pipeline.kernel_ensemble import DISTANCE_OFFSET, KernelKind

# Adding this rounds to an integer, and leaves that integer plus the exponent bias in the lowest bits.
_ROUNDING_CONSTANT = 1.5 * 2**52 + 1023
# Parts of ln 2. The first has so few bits that an integer times it is exact.
_LN2_HIGH, _LN2_LOW = map(float.fromhex, ("0x1.62e42feep-1", "0x1.a39ef35793c76p-33"))
# Taylor coefficients, the highest first. Within ±ln(2)/2 the next would add less than 2e-16.
_EXPONENTIAL = tuple(1 / math.factorial(n) for n in reversed(range(13)))
_MIN_ARGUMENT = -700.0  # keeps the power of two a normal number


@numba.njit(inline="always")
def _compute_exponential(argument: float) -> float:
    argument = _MIN_ARGUMENT if argument < _MIN_ARGUMENT else argument  # NaN stays NaN
    rounded = argument * (1 / math.log(2)) + _ROUNDING_CONSTANT
    power = rounded - _ROUNDING_CONSTANT
    remainder, value = argument - power * _LN2_HIGH - power * _LN2_LOW, 0.0
    for coefficient in _EXPONENTIAL:
        value = value * remainder + coefficient
    return value * np.int64(np.float64(rounded).view(np.int64) << 52).view(np.float64)


@numba.njit(cache=True, nogil=True, fastmath={"contract"}, error_model="numpy")
def _evaluate_in_place(values: Floats, is_gaussian: bool, slope: float) -> None:
    if is_gaussian:
        for index in range(len(values)):
            values[index] = _compute_exponential(-values[index])
    else:
        for index in range(len(values)):
            distance = math.sqrt(abs(values[index]) + DISTANCE_OFFSET)
            values[index] = _compute_exponential(-distance) * (1 + slope * distance)


def evaluate_compiled_kernel(kind: KernelKind, squared_distances: Floats) -> Floats:
    """Return the kernel's values. It may overwrite `squared_distances`."""
    values = np.ascontiguousarray(squared_distances, dtype=np.float64)
    _evaluate_in_place(values.reshape(-1), kind == "gaussian", float(kind == "matern"))
    return values
