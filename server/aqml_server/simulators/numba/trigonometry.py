"""The cosine and sine of each step's half angle, for eight rows at once."""

import math

from aqml._utils.arrays import Floats, Integers
from aqml_server.simulators.numba.lanes import Lanes, gather, helper, splat, store

# Adding and then subtracting this rounds to an integer.
_ROUNDING_CONSTANT = 1.5 * 2**52
# Parts of π with so few bits that an integer times each is exact.
_PI_HIGH, _PI_MIDDLE, _PI_LOW = map(float.fromhex, ("0x1.921fb4p+1", "0x1.4442dp-23", "0x1.8469898cc517p-47"))
# Taylor coefficients, the highest first. Within ±π/2 the next would add less than 1e-16.
_COSINE = tuple((-1) ** n / math.factorial(2 * n) for n in reversed(range(11)))
_SINE = tuple((-1) ** n / math.factorial(2 * n + 1) for n in reversed(range(11)))


@helper
def _compute_cos_sin(angle: Lanes) -> tuple[Lanes, Lanes]:
    """The C library takes one number at a time, which on a small circuit costs as much as the gates."""
    pi_multiple = angle * splat(1 / math.pi) + splat(_ROUNDING_CONSTANT) - splat(_ROUNDING_CONSTANT)
    remainder = (
        angle - pi_multiple * splat(_PI_HIGH) - pi_multiple * splat(_PI_MIDDLE) - pi_multiple * splat(_PI_LOW)
    )
    odd = pi_multiple - splat(2.0) * (
        pi_multiple * splat(0.5) + splat(_ROUNDING_CONSTANT) - splat(_ROUNDING_CONSTANT)
    )
    sign, square = splat(1.0) - splat(2.0) * odd * odd, remainder * remainder
    cosine = sine = splat(0.0)
    for power in range(len(_COSINE)):
        cosine, sine = cosine * square + splat(_COSINE[power]), sine * square + splat(_SINE[power])
    return sign * cosine, sign * sine * remainder


@helper
def fill_cos_sin(
    steps: Integers,
    terms: Integers,
    factors: Floats,
    inputs: Floats,
    weights: Floats,
    tile: int,
    cos_sin: Floats,
) -> None:
    """Write `cos_sin` for `tile`. A step that reads no input is written only for tile 0."""
    for step in range(len(steps)):
        if tile == 0 or steps[step, 3]:
            angle = splat(0.0)
            for term in range(steps[step, 1], steps[step, 2]):
                source, weight = terms[term, 0], terms[term, 1]
                value = splat(factors[term] * (weights[weight] if weight >= 0 else 1.0) / 2)
                angle = angle + (value * gather(inputs, tile, source) if source >= 0 else value)
            cosine, sine = _compute_cos_sin(angle)
            store(cos_sin, 2 * step, cosine)
            store(cos_sin, 2 * step + 1, sine)
