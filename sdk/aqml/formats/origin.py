"""What a model file holds so that its designs can be refitted, and its search continued."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from aqml.circuit.circuit import Templates
from aqml.formats.holdout import HoldoutIndex
from aqml.options import Settings

# A row count, or a fraction of the rows.
TestSize = Annotated[int, Meta(ge=1, le=10**9)] | Annotated[float, Meta(gt=0, lt=1)]


class DataArguments(msgspec.Struct, frozen=True):
    """How the user divided and weighted the rows, without any value of a row."""

    test_size: TestSize | None = None
    class_weight: Literal["balanced"] | tuple[float, ...] | None = None  # in the order of the classes
    # The given arguments that hold data, such as `groups`. The value is the column's name, if it was one.
    columns: dict[str, str | None] = {}
    has_metric: bool = True  # False if the search chose the metric


class Origin(msgspec.Struct, frozen=True, eq=False):
    arguments: DataArguments
    holdout: HoldoutIndex | None  # None above MAX_INDEXED_ROWS
    # The rung whose validation gave the selected trial's score and calibration.
    trial: int
    rung: int
    proposed_settings: Settings  # those of `trial` before the search reduced its shots
    objectives: dict[int, float]  # what the proposer maximised, for each complete trial
    # All of the user's templates. The summary has only those of the selected trial.
    embeddings: Templates = {}
    layers: Templates = {}
