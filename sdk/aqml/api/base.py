"""The base class of Model and Detector."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import pandas as pd

from aqml import _server_bridge, export
from aqml._utils.arrays import Floats
from aqml._utils.files import write_atomically
from aqml._utils.text import format_names
from aqml.api.prediction import run_prediction_job
from aqml.circuit import Circuit, Executor
from aqml.errors import ModelFileError, OptionError, UnsupportedError
from aqml.formats.device_scores import uses_two_rounds
from aqml.formats.execution import Usage
from aqml.formats.integrity import validate_record
from aqml.formats.model import MODEL_FORMAT, Record
from aqml.options import Settings, TaskType
from aqml.pipeline.cost import Cost
from aqml.pipeline.stages import Boltzmann, Measurement, Overlap
from aqml.report.ablations import build_ablation_frame
from aqml.report.frames import build_importance_series, build_loss_frame
from aqml.report.markup import render_iframe
from aqml.report.model_page import render_model_page
from aqml.report.presentation import build_leaderboard, build_summary_dict, format_summary
from aqml.transport import device_executor
from aqml.transport.quotes import quote_rounds


class BaseModel(ABC):
    def __init__(self, record: Record) -> None:
        self.record = record
        summary = record.summary
        self.task: TaskType = record.task
        self.family = str(summary.settings["family"])
        self.n_qubits = record.pipeline.stage.n_qubits
        self.settings: Settings = dict(summary.settings)
        self.metric = str(summary.options.metric)
        self.validation_score = summary.validation_score
        self.test_score = summary.test_score
        self.test_error = summary.test_error
        self.baseline_score = summary.baseline_score
        self.met_min_score = summary.met_min_score
        self.cost: Cost = summary.cost
        self.notes = tuple(note.text for note in summary.notes)
        self.simulated_score, self.measured_score = summary.simulated_score, summary.measured_score
        self.device_usage, self.device_quote = summary.device_usage, summary.device_quote
        self.last_usage = Usage()  # what the latest prediction sent to a device

    @classmethod
    def from_stored_record(cls, record: Record, label: str) -> Self:
        """Validate a record that was read from a file. `label` names it in the ModelFileError."""
        try:
            validate_record(record)
            return cls(record)
        except (ValueError, LookupError, TypeError, ArithmeticError) as error:
            raise ModelFileError(f"{label} is damaged: its parts do not fit together ({error}).") from error

    def __repr__(self) -> str:
        return format_summary(self.record)

    def describe(self) -> dict[str, Any]:
        """The scores, cost and settings as built-in types."""
        return build_summary_dict(self.record)

    @property
    def feature_importances_(self) -> pd.Series:
        """Each column's fraction of the permutation importance or, in a detector, of the highest scores."""
        return build_importance_series(self.record)

    @property
    def ablations(self) -> pd.DataFrame:
        """The test scores without entanglement, without the circuit, and of the classical baseline.

        `difference` is `test_score` minus `score`, and `p_value` is one-sided, for a gain. A value is NaN if it
        is not available. `describe()["ablations"]` gives the reason, and says where the test rows are too few.
        """
        return build_ablation_frame(self.record)

    @property
    def loss_history(self) -> pd.DataFrame | None:
        """The `loss` by `step` in each `phase` of training. None if training took no gradient step."""
        return build_loss_frame(self.record)

    @property
    def leaderboard(self) -> pd.DataFrame:
        """One row per candidate: the selected one first, then by validation score."""
        return build_leaderboard(self.record.summary.candidates)

    @property
    def front(self) -> pd.DataFrame:
        """The leaderboard's rows on the Pareto front of score and cost, in order of increasing cost."""
        leaderboard = self.leaderboard
        return (
            leaderboard[leaderboard["on_front"] | leaderboard["selected"]]
            .sort_values("qpu_seconds")
            .reset_index(drop=True)
        )

    def alternative(self, trial: int) -> Self:
        """Another model on the front, already trained and tested. `front` lists their trial numbers."""
        record, candidates = self.record, self.record.summary.candidates
        if any(candidate.selected and candidate.trial == trial for candidate in candidates):
            return self
        if (alternative := record.alternatives.get(trial)) is None:
            stored_trials = (
                f"those of the trials {format_names(record.alternatives)}" if record.alternatives else "none"
            )
            raise OptionError(
                f"No model of trial {trial!r} is kept. Of the other models on the front, this has {stored_trials}."
            )
        leaderboard = tuple(
            candidate.__replace__(selected=candidate.trial == trial) for candidate in candidates
        )
        summary = alternative.summary.__replace__(candidates=leaderboard, origin=record.summary.origin)
        return self.from_stored_record(alternative.__replace__(summary=summary), f"Trial {trial}")

    def to_html(self) -> str:
        """Return the report as a self-contained HTML page."""
        return render_model_page(self.record)

    def _repr_html_(self) -> str:
        return render_iframe(self.to_html())

    @property
    def circuit(self) -> Circuit:
        """The gate list."""
        return self._circuit_stage.circuit

    def encode(self, X: Any) -> Floats:
        """The circuit's inputs, rows × inputs. The exports take these."""
        return self._circuit_stage.circuit.encode(self._compute_features(X))

    def expectations(self, X: Any, **execution_options: Any) -> Floats:
        """The circuit's measured values, rows × outputs. The keywords are those of `predict`."""
        stage, features = self._circuit_stage, self._compute_features(X)
        return self._execute_circuits(lambda executor: stage(features, executor), execution_options)

    def quote(self, X: Any, **execution_options: Any) -> Usage:
        """A dry run: the circuits, jobs and QPU seconds that predicting X on a `device` would take.

        A second round depends on the first one's values, so its part is estimated from simulated ones.
        """
        stage, features = self._circuit_stage, self._compute_features(X)
        if execution_options.get("shots") is None and uses_two_rounds(self.record, len(features)):
            return quote_rounds(self.record, self.record.schema.read(X), execution_options)
        return device_executor.estimate_usage(
            lambda executor: stage(features, executor), execution_options, self.cost.shots
        )

    @property
    def observables(self) -> tuple[str, ...]:
        """The Pauli word behind each column of `expectations`, with qubit 0 first."""
        stage = self._circuit_stage
        if isinstance(stage, Overlap):
            raise UnsupportedError(
                f"A {self.family} model measures overlaps with stored rows, not observables."
            )
        return stage.observables

    def to_pennylane(self, device: Any = "default.qubit") -> Any:
        """A QNode from `encode`'s inputs, and optionally other weights, to `expectations`."""
        return export.to_pennylane(self._circuit_stage, device)

    def to_torch(self, fast: bool = False) -> Any:
        """A trainable torch.nn.Module from `encode`'s inputs to `expectations`. `fast` uses the Numba simulator."""
        return export.to_torch(self._circuit_stage, _server_bridge.create_numba_simulator() if fast else None)

    def to_qiskit(self) -> Any:
        """A circuit with the trained weights, and one parameter x[i] for each of `encode`'s columns."""
        return export.to_qiskit(self._circuit_stage)

    def to_qasm(self, row: Any = None) -> str:
        """OpenQASM 3 for one row of `encode`, or with the inputs left open."""
        return export.to_qasm(self._circuit_stage, row)

    def draw(self) -> str:
        """The circuit as text."""
        return export.draw(self._circuit_stage)

    def save(self, path: str | os.PathLike[str]) -> None:
        try:
            write_atomically(Path(path).expanduser(), MODEL_FORMAT.pack(self.record))
        except OSError as error:
            raise ModelFileError(f"Cannot write {path}: {error.strerror}.") from error

    @property
    def _circuit_stage(self) -> Measurement | Overlap:
        stage = self.record.pipeline.stage
        if isinstance(stage, Boltzmann):
            raise UnsupportedError("An rbm model has no circuit. Use to_bqm() to export it.")
        if not isinstance(stage, Measurement | Overlap):
            raise UnsupportedError("This detector is a classical control, so it has no circuit.")
        return stage

    def _read_values(self, X: Any) -> Floats:
        return self.record.schema.read(X)

    def _run_prediction_job(self, X: Any, execution_options: dict[str, Any]) -> Floats:
        scores, self.last_usage = run_prediction_job(self.record, X, self._read_values, execution_options)
        return scores

    def _execute_circuits[Result](
        self, compute: Callable[[Executor], Result], execution_options: dict[str, Any]
    ) -> Result:
        result, self.last_usage = device_executor.execute_circuits(
            compute, execution_options, self.cost.shots
        )
        return result

    @abstractmethod
    def _compute_features(self, X: Any) -> Floats:
        """Return the preprocessed rows from which the circuit's inputs are computed."""
