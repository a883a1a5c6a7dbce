"""The trained detector that users hold."""

import os
from typing import Annotated, Any

import msgspec
import numpy as np
import pandas as pd

from aqml._utils.arrays import Floats, Integers
from aqml.api.base import BaseModel
from aqml.api.prediction import is_job_device
from aqml.api.stream import DetectorStream, LateRows
from aqml.errors import DataError, OptionError
from aqml.formats.model import DetectorRecord
from aqml.metrics.detection import Evaluation, Tolerance, evaluate_alarms
from aqml.options import Contamination, check_option
from aqml.pipeline.detection.explanations import compute_contributions, list_top_columns
from aqml.pipeline.detection.predictor import apply_tanh_layers
from aqml.pipeline.detection.prepared_rows import PreparedRows
from aqml.tables.detection import read_labels, validate_times


class Detector(BaseModel):
    """A trained anomaly detector. It scores with NumPy alone. Results are in the order of the input rows."""

    record: DetectorRecord

    @property
    def contamination(self) -> float | None:
        """The fraction of training rows that raise an alarm. With None, held-out rows set the threshold."""
        return self.record.contamination

    @contamination.setter
    def contamination(self, fraction: float | None) -> None:
        self.record = self.record.__replace__(
            contamination=check_option("contamination", fraction, Contamination | None)
        )

    @property
    def threshold(self) -> float:
        return self.record.thresholds.compute_threshold(self.contamination)

    def decision_function(self, X: Any, **execution_options: Any) -> Floats:
        """Return anomaly scores: higher is more anomalous. The keywords are those of `Model.predict`."""
        if is_job_device(execution_options.get("device")):
            return self._run_prediction_job(X, execution_options)
        return self._score_prepared(self._prepare(X), execution_options)

    def predict(self, X: Any, **execution_options: Any) -> Integers:
        """1 is an anomaly."""
        return (self.decision_function(X, **execution_options) > self.threshold).astype(np.int64)

    def contributions(self, X: Any) -> pd.DataFrame:
        """Rows × columns: each column's fraction of the row's score."""
        contributions = compute_contributions(self.record.pipeline, self._prepare(X))
        return pd.DataFrame(contributions, columns=self._column_names[: contributions.shape[1]], copy=False)

    def explain(self, X: Any, top: int = 3, scores: Floats | None = None) -> pd.DataFrame:
        """One row per alarm, indexed by its position in X: its score, and the columns that contributed most.

        scores: X's `decision_function`, if you have it already, as from a device.
        """
        top, rows = check_option("top", top, Annotated[int, msgspec.Meta(ge=1)]), self._prepare(X)
        scores = self._score_prepared(rows, {}) if scores is None else np.asarray(scores)
        if len(scores) != len(rows.signal):
            raise DataError(f"X has {len(rows.signal):,} rows, but there are {len(scores):,} scores.")
        alarms = np.flatnonzero(scores > self.threshold)
        contributions = compute_contributions(self.record.pipeline, rows.take(alarms))
        reasons = list_top_columns(contributions, self._column_names, top)
        return pd.DataFrame({"score": scores[alarms], "columns": reasons}, index=pd.Index(alarms, name="row"))

    def find_events(self, X: Any, *, max_gap: int = 0, **execution_options: Any) -> pd.DataFrame:
        """One row per run of alarms: its start, its end, its highest score and the columns behind it.

        max_gap: alarms with at most this many rows between them are one event.
        """
        stream = self.open_stream(max_gap=max_gap)
        stream.update(X, **execution_options)
        return stream.events

    def open_stream(
        self, state: str | os.PathLike[str] | None = None, *, max_gap: int = 0, late_rows: LateRows = "raise"
    ) -> DetectorStream:
        """Return a stream that scores rows as they arrive.

        state: a file that `DetectorStream.save` wrote. By default the stream starts a new recording.
        late_rows: whether to "raise" an error for rows before the latest time, or to "skip" or "score" them.
        """
        return DetectorStream(self.record, self._score_prepared, state, max_gap, late_rows)

    def evaluate(
        self, X: Any, labels: Any = None, *, tolerance: Any = None, **execution_options: Any
    ) -> Evaluation:
        """Precision, recall, F1, the false-alarm rate and ROC-AUC. `tolerance` is by default the search's."""
        source, options, time_column = (
            self.record.schema.open_table(X),
            self.record.summary.options,
            self._time_column,
        )
        if (labels := self.record.schema.target if labels is None else labels) is None:
            raise DataError("An evaluation needs labels: a column's name, one value per row, or alarm times.")
        resolved_tolerance = Tolerance(options.tolerance_rows or 0, options.tolerance_days or 0)
        resolved_tolerance = resolved_tolerance if tolerance is None else Tolerance.parse(tolerance)
        if resolved_tolerance.days and not (time_column and time_column.kind == "date"):
            raise OptionError("A tolerance in time needs a `time_column` of dates. Give a number of rows.")
        scores = self.decision_function(source, **execution_options)
        times = self.record.schema.read(source)[:, -1] if time_column else np.arange(len(scores), dtype=float)
        order = np.argsort(times, kind="stable")
        y_true = read_labels(source, labels, time_column, times)[order]
        return evaluate_alarms(
            y_true, scores[order] > self.threshold, scores[order], resolved_tolerance, times[order]
        )

    def score(self, X: Any, labels: Any = None, **execution_options: Any) -> float:
        """ROC-AUC."""
        if (roc_auc := self.evaluate(X, labels, **execution_options).roc_auc) is None:
            raise DataError(
                "ROC-AUC needs both normal rows and anomalies. `evaluate` gives the other measures."
            )
        return roc_auc

    @property
    def _column_names(self) -> list[str]:
        return [column.name for column in self.record.schema.columns]

    @property
    def _time_column(self) -> Any:
        return self.record.schema.columns[-1] if self.record.pipeline.baselines else None

    def _read_values(self, X: Any) -> Floats:
        values = self.record.schema.read(X)
        if self._time_column:
            validate_times(self._time_column, values[:, -1])
        return values

    def _prepare(self, X: Any) -> PreparedRows:
        return self.record.pipeline.prepare(self._read_values(X))

    def _score_prepared(self, rows: PreparedRows, execution_options: dict[str, Any]) -> Floats:
        return self._execute_circuits(
            lambda executor: self.record.pipeline.score_prepared(rows, executor), execution_options
        )

    def _compute_features(self, X: Any) -> Floats:
        rows, core = self._prepare(X), self.record.pipeline.core
        return rows.restore_order(apply_tanh_layers(core.autoencoder.encoder, core.preprocessor(rows.signal)))
