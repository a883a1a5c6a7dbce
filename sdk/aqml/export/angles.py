"""Angles as text, with the trained weights substituted."""

from collections import defaultdict

from aqml._utils.arrays import Floats
from aqml.circuit import Gate


def fold_weights(gate: Gate, weights: Floats) -> dict[int | None, float]:
    """The angle as a factor for each input, and a constant under None."""
    factors: dict[int | None, float] = defaultdict(float)
    for factor, source, weight in gate.angle:
        factors[source] += float(factor * (1 if weight is None else weights[weight]))
    return factors


def format_angle(factors: dict[int | None, float], number_format: str = "") -> str:
    parts = [
        f"{factor:{number_format}}" + ("" if source is None else f"*x{source}")
        for source, factor in factors.items()
    ]
    return " + ".join(parts).replace("+ -", "- ")
