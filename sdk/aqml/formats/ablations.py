"""A model's comparisons with simpler ones, as a model file holds them."""

from typing import Final, Literal

import msgspec

AblationName = Literal["no_entanglement", "no_circuit", "classical"]
NO_ENTANGLEMENT: Final[AblationName] = "no_entanglement"
NO_CIRCUIT: Final[AblationName] = "no_circuit"
CLASSICAL: Final[AblationName] = "classical"
ABLATION_NAMES = (NO_ENTANGLEMENT, NO_CIRCUIT, CLASSICAL)
SIGNIFICANCE_LEVEL = 0.05

# "gain" and "loss" are the model's, and significant. "equivalent" needs no test, as a gain is impossible.
Conclusion = Literal["gain", "loss", "no_difference", "too_few_rows", "equivalent", "unavailable"]


class Ablation(msgspec.Struct, frozen=True):
    conclusion: Conclusion
    score: float | None = None  # on the model's test rows
    p_value: float | None = None  # one-sided, of the model's gain
    reason: str = ""  # why it is equivalent or unavailable

    def __post_init__(self) -> None:
        if self.conclusion != "unavailable" and None in (self.score, self.p_value):
            raise ValueError(
                f"an ablation with the conclusion {self.conclusion!r} needs a score and a p_value"
            )


class GeometricDifference(msgspec.Struct, frozen=True):
    """Between the model's kernel and the nearest classical one. It is at most about √row_count."""

    value: float
    row_count: int

    def __post_init__(self) -> None:
        if self.row_count < 1:
            raise ValueError(f"a geometric difference needs a positive row_count, got {self.row_count}")


Ablations = dict[AblationName, Ablation]
