"""What a job uploads beside its options."""

import zipfile
from typing import Annotated

import msgspec

from aqml._utils.archive import Format
from aqml.circuit.circuit import Templates
from aqml.errors import DataError
from aqml.formats.limits import MAX_UPLOAD_BYTES
from aqml.formats.model import Candidate
from aqml.formats.origin import DataArguments
from aqml.formats.splits import Splits
from aqml.formats.upgrades import UPLOAD_UPGRADES
from aqml.options import Settings
from aqml.tables.dataset import Dataset
from aqml.tables.notes import Note

# The part of a design that HyperparameterTuner searches. An optimiser from a plugin may add more.
TRAINING_SETTINGS = ("optimiser", "learning_rate", "momentum", "perturbation", "batch_size", "epochs")


MAX_EARLIER_TRIALS = 100_000
Count = Annotated[int, msgspec.Meta(ge=0, le=10**9)]


class WarmStart(msgspec.Struct, frozen=True):
    """The trials of the search that this one continues."""

    trials: Annotated[tuple[Candidate, ...], msgspec.Meta(max_length=MAX_EARLIER_TRIALS)]
    ranking: tuple[int, ...]  # the numbers of the complete trials, the likeliest to win first
    objectives: dict[int, float]  # empty if the objective has changed


class Upload(msgspec.Struct, frozen=True, eq=False):
    dataset: Dataset
    embeddings: Templates = {}
    layers: Templates = {}
    # Set to train this one design instead of searching for one. With `tuning`, optimisers are compared on it.
    design: Settings | None = None
    tuning: bool = False
    # The user's own metric. It is sent only to the client's local service, and is never put in a model.
    metric_pickle: bytes | None = None
    splits: Splits = Splits()
    arguments: DataArguments = DataArguments()
    warm_start: WarmStart | None = None
    first_trial: Count = 0  # the first trial's number, which seeds its validation
    design_rung: Count | None = (
        None  # where `design` gets its score and calibration. By default the last rung.
    )
    # Whether a value of `design` that is invalid for this table is an error. Otherwise it is replaced, with a note.
    is_design_strict: bool = False

    def __post_init__(self) -> None:
        self.splits.validate(self.dataset)

    def add_notes(self, *notes: Note) -> Upload:
        return self.__replace__(dataset=self.dataset.__replace__(notes=(*self.dataset.notes, *notes)))


UPLOAD_FORMAT = Format[Upload](
    "aqml upload", 2, Upload, MAX_UPLOAD_BYTES, DataError, zipfile.ZIP_STORED, UPLOAD_UPGRADES
)
