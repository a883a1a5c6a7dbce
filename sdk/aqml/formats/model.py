"""What a model file holds. docs/model-format.md describes it; a change here needs a new version."""

from typing import ClassVar

import msgspec

from aqml._utils.archive import Format
from aqml._utils.arrays import Floats
from aqml.circuit.circuit import Templates
from aqml.errors import ModelFileError
from aqml.formats.ablations import Ablations, GeometricDifference
from aqml.formats.curves import ClassCurves, LossCurve
from aqml.formats.execution import Usage
from aqml.formats.limits import MODEL_FORMAT_VERSION
from aqml.formats.origin import Origin
from aqml.formats.upgrades import MODEL_UPGRADES
from aqml.options import Contamination, Options, Settings, TaskType
from aqml.pipeline.calibration import Calibration
from aqml.pipeline.cost import Cost
from aqml.pipeline.detection import predictor as anomaly
from aqml.pipeline.detection.thresholds import Thresholds
from aqml.pipeline.predictor import ModelPredictor
from aqml.pipeline.preprocessing import Preprocessor
from aqml.tables.labels import Labels
from aqml.tables.notes import Note
from aqml.tables.schema import Schema


class Candidate(msgspec.Struct, frozen=True):
    """A row of the leaderboard."""

    trial: int
    settings: Settings
    state: str  # complete, pruned or failed
    reason: str = ""
    score: float | None = None
    score_error: float | None = None
    finalist_score: float | None = None
    n_qubits: int | None = None
    cost: Cost | None = None
    on_front: bool = False
    selected: bool = False
    descriptors: dict[str, float] = {}


class ReportData(msgspec.Struct, frozen=True, eq=False):
    """The data of a report's figures."""

    importance: Floats  # each column's fraction of the total
    # Classification: the test rows' confusion matrix, true × predicted.
    # Otherwise each row describes a group of at least 5 rows, or in format 1 a single row.
    # Regression: (mean target, mean prediction, root-mean-square error). Format 1 has only the first two.
    # Clustering: (two principal components, cluster). Detection: (mean position or time, highest score, any label).
    table: Floats
    # Of a classifier: for the second of two classes, or for each class that has test rows.
    class_curves: tuple[ClassCurves, ...] = ()
    tested_threshold: float = 0.5  # a binary classifier's decision threshold when it was tested
    test_checksum: int | None = None  # of the test rows' indices and targets

    def __post_init__(self) -> None:
        if (self.importance.ndim, self.table.ndim) != (1, 2):
            raise ValueError("the evidence has the wrong shape")


class Summary(msgspec.Struct, frozen=True):
    """How the model was found, how good it is and what it costs."""

    options: Options  # with the metric filled in
    settings: Settings
    validation_score: float
    test_score: float
    test_error: float
    test_rows: int
    baseline_score: float | None  # None if the baseline failed
    baseline_name: str
    met_min_score: bool | None
    training_rows: int
    cost: Cost
    candidates: tuple[Candidate, ...]
    notes: tuple[Note, ...]
    evidence: ReportData
    # The user's own templates that the model is built from, so that it can be retrained.
    embeddings: Templates = {}
    layers: Templates = {}
    # Of a search for a device: the test score on the simulator with its noise in view, and on the device.
    simulated_score: float | None = None
    measured_score: float | None = None
    device_usage: Usage = Usage()
    device_quote: Usage | None = None  # what a dry run would have sent
    ablations: Ablations = {}  # empty for a detector, and in a file of format 1
    geometric_difference: GeometricDifference | None = None  # of a kernel model
    loss_history: tuple[LossCurve, ...] = ()  # of the fit that is stored, if it took gradient steps
    origin: Origin | None = None  # None for a detector, and in a file of format 1


class ModelRecord(msgspec.Struct, frozen=True, eq=False, tag="model"):
    task: TaskType
    schema: Schema
    pipeline: ModelPredictor
    summary: Summary
    labels: Labels | None = None
    calibration: Calibration = Calibration()
    # Gives the standardised columns in which clusters are scored.
    metric_preprocessor: Preprocessor | None = msgspec.field(default=None, name="yardstick")
    alternatives: dict[int, ModelRecord] = {}  # the rest of the front, by trial, without their leaderboards


class DetectorRecord(msgspec.Struct, frozen=True, eq=False, tag="detector"):
    schema: Schema  # for a series, its last column is the time
    pipeline: anomaly.DetectorPredictor
    summary: Summary
    thresholds: Thresholds
    contamination: Contamination | None = None
    alternatives: dict[int, DetectorRecord] = {}

    task: ClassVar[TaskType] = "anomaly"


Record = ModelRecord | DetectorRecord
MODEL_FORMAT = Format[Record](
    "aqml model", MODEL_FORMAT_VERSION, Record, 1 << 29, ModelFileError, upgrades=MODEL_UPGRADES
)
