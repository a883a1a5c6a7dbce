"""The trained model that users hold."""

import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from aqml import _server_bridge, export
from aqml._utils.arrays import Floats
from aqml.api.base import BaseModel
from aqml.api.execution import run_job
from aqml.api.outputs import decode_predictions
from aqml.api.prediction import is_job_device
from aqml.api.sklearn_protocol import SklearnProtocol
from aqml.circuit import NumpySimulator
from aqml.errors import DataError, DataWarning, OptionError, UnsupportedError
from aqml.formats.model import ModelRecord
from aqml.metrics import registry
from aqml.metrics.custom import wrap_custom_metric
from aqml.options import DecisionThreshold, check_option
from aqml.pipeline.calibration import ClassPredictions
from aqml.pipeline.kernel_ensemble import evaluate_kernel
from aqml.pipeline.stages import Boltzmann
from aqml.report.thresholds import get_decision_threshold
from aqml.tables import target as targets
from aqml.tables.weights import parse_sample_weight

_PACKAGE_DIRECTORY = f"{Path(__file__).parents[1]}{os.sep}"


class Model(BaseModel, SklearnProtocol):
    """A trained classifier, regressor or clustering. It predicts with NumPy alone."""

    record: ModelRecord

    def __init__(self, record: ModelRecord, custom_metric: Callable[[Any, Any], float] | None = None) -> None:
        super().__init__(record)
        self._custom_metric = custom_metric
        self.classes_ = None if record.labels is None else record.labels.to_array()

    @property
    def geometric_difference(self) -> float | None:
        """Between the model's kernel and the nearest classical one (Huang et al.). None if it was not computed."""
        difference = self.record.summary.geometric_difference
        return difference.value if difference else None

    @property
    def decision_threshold(self) -> float | None:
        """`predict` gives `classes_[1]` where its probability exceeds this. None unless there are two classes."""
        return get_decision_threshold(self.record)

    @decision_threshold.setter
    def decision_threshold(self, threshold: float) -> None:
        if self.decision_threshold is None:
            raise UnsupportedError("Only a classifier with two classes has a decision_threshold.")
        threshold = check_option("decision_threshold", threshold, DecisionThreshold)
        record, summary = self.record, self.record.summary
        self.record = record.__replace__(
            calibration=record.calibration.with_threshold(threshold),
            # `refit` inherits the options.
            summary=summary.__replace__(options=summary.options.__replace__(decision_threshold=threshold)),
        )

    def predict(self, X: Any, **execution_options: Any) -> NDArray[Any]:
        """Labels as they were given, values in the target's units, or cluster numbers.

        By default the circuit is simulated exactly. These keywords change that:
        shots, seed: sample each circuit this often.
        device, budget, server, token: run it as a job on a device, for at most `budget` QPU seconds.
            A repeated call gets the same job, and pays nothing. A PennyLane device object runs in this process.
        on_submit: a function that receives that job's id.
        """
        return decode_predictions(self.record, self._compute_scores(X, execution_options))

    def predict_proba(self, X: Any, **execution_options: Any) -> Floats:
        """Rows × classes, in the order of `classes_`."""
        if self.task != "classification":
            raise UnsupportedError(f"A {self.task} model has no class probabilities. Use predict.")
        return self.record.calibration.compute_probabilities(self._compute_scores(X, execution_options))

    def decision_function(self, X: Any, **execution_options: Any) -> Floats:
        """With two classes, the log-odds of the second minus those of `decision_threshold`.

        With more, rows × classes, whose argmax is the predicted class.
        """
        if self.task != "classification":
            raise UnsupportedError(f"A {self.task} model has no decision function. Use predict.")
        margins = self.record.calibration.compute_margins(self._compute_scores(X, execution_options))
        return margins[:, 0] if margins.shape[1] == 1 else margins

    def predict_std(self, X: Any) -> Floats:
        """The standard deviation of each prediction, from a Gaussian-process readout."""
        pipeline = self.record.pipeline
        if (posterior := pipeline.readout.posterior) is None:
            raise UnsupportedError(
                "Only a regression with a Gaussian-process readout has an uncertainty. "
                "Search with readouts=['gaussian_process']."
            )
        return pipeline.compute_stds(self._read_values(X), NumpySimulator(), posterior)

    def score(
        self,
        X: Any,
        y: Any = None,
        *,
        metric: str | Callable[[Any, Any], float] | None = None,
        sample_weight: Any = None,
        **execution_options: Any,
    ) -> float:
        """The search's metric, or another, on these rows. Rows with no target value are left out."""
        source = self.record.schema.open_table(X)
        predict = self.predict_proba if self.task == "classification" else self.predict
        predictions = predict(source, **execution_options)
        if self.record.metric_preprocessor is not None:
            if sample_weight is not None:
                raise OptionError("sample_weight needs a target, and a clustering has none.")
            return self._find_metric(metric)(
                self.record.metric_preprocessor(self.record.schema.read(source)), predictions
            )
        y = self.record.schema.target if y is None else y
        if y is None:
            raise DataError("Scoring needs the target: pass y, or the name of its column.")
        targets.check_single_target(y, source)
        target = targets.read_vector(source, y, "y")
        if self.classes_ is None:
            target = pd.Series(targets.parse_quantities(target, source, self.record.schema.target_column))
        has_target = target.notna().to_numpy()
        if not has_target.any():
            raise DataError("There is nothing to score: no row has a target value.")
        weights = None
        if sample_weight is not None:
            weights = parse_sample_weight(
                targets.read_vector(source, sample_weight, "sample_weight"), source, has_target
            )
            has_target = weights > 0
            weights = weights[has_target]
        if self.classes_ is None:
            return self._find_metric(metric, None, weights)(
                target.to_numpy()[has_target], predictions[has_target]
            )
        class_indices, labels = targets.encode_with_classes(target[has_target], self.classes_)
        # A label that training never saw is a class with probability 0.
        probabilities = np.pad(predictions[has_target], ((0, 0), (0, len(labels) - len(self.classes_))))
        y_pred = ClassPredictions(
            probabilities, self.record.calibration.select_classes(predictions[has_target])
        )
        return self._find_metric(metric, labels, weights)(class_indices, y_pred)

    def refit(
        self,
        X: Any,
        y: Any = None,
        *,
        trial: int | None = None,
        seed: int | None = None,
        server: str | None = None,
        token: str | None = None,
        verbose: bool = True,
        **options: Any,
    ) -> Model:
        """Return a new Model: this design, or that of a leaderboard `trial`, validated, tested and trained on X.

        Further keywords are those of `find_model`. They and `seed` default to the search's, except for `device`
        and the limits on time and cores. Arguments that hold data, such as an array of weights, are not stored.
        """
        from aqml.api.submission import (
            build_refit_submission,
        )  # a program that only predicts does not need it

        search = run_job(
            lambda: build_refit_submission(self, X, y, trial, options | {"seed": seed}),
            server,
            token,
            verbose,
        )
        assert isinstance(search.record, ModelRecord)
        return Model(search.record, search.submission.custom_metric)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **options: Any) -> Self:
        """`refit` in place, as scikit-learn's `Pipeline.fit` and `cross_val_score` expect."""
        options.setdefault("verbose", False)
        model = self.refit(X, y, sample_weight=sample_weight, **options)
        vars(self).update(vars(model))
        return self

    def get_search_metric(self) -> str | Callable[[Any, Any], float]:
        return registry.get_search_metric(self.metric, self._custom_metric)

    def to_bqm(self) -> Any:
        """An `rbm` model's energy, as a dimod binary quadratic model."""
        stage = self.record.pipeline.stage
        if not isinstance(stage, Boltzmann):
            raise UnsupportedError(
                f"A {self.family} model is a circuit, so it has no binary quadratic model."
            )
        return export.to_bqm(stage.visible_bias, stage.hidden)

    def _read_values(self, X: Any) -> Floats:
        schema, preprocessor = self.record.schema, self.record.pipeline.preprocessor
        values = schema.read(X)
        if preprocessor.ranges is not None:
            counts = preprocessor.ranges.count_distant_values(values)
            for index in np.intersect1d(np.flatnonzero(counts), preprocessor.expansion.sources):
                warnings.warn(
                    f"Column {schema.columns[index].name!r} has values far outside its training range. "
                    "The predictions for those rows are unreliable.",
                    DataWarning,
                    skip_file_prefixes=(_PACKAGE_DIRECTORY,),
                )
        return values

    def _compute_features(self, X: Any) -> Floats:
        return self.record.pipeline.preprocessor(self._read_values(X))

    def _compute_scores(self, X: Any, execution_options: dict[str, Any]) -> Floats:
        if is_job_device(execution_options.get("device")):
            return self._run_prediction_job(X, execution_options)
        values, predictor = self._read_values(X), self.record.pipeline
        value_count = len(values) * predictor.readout.kernel_value_count
        evaluate = _server_bridge.load_kernel_evaluator(value_count) or evaluate_kernel
        return self._execute_circuits(
            lambda executor: predictor.compute_scores(values, executor, evaluate), execution_options
        )

    def _find_metric(
        self,
        metric: str | Callable[[Any, Any], float] | None,
        labels: NDArray[Any] | None = None,
        sample_weight: Floats | None = None,
    ) -> registry.Metric:
        metric = metric or self.get_search_metric()
        if callable(metric):
            return registry.bind_sample_weight(wrap_custom_metric(metric, labels), sample_weight)
        origin = self.record.summary.origin
        function = registry.find_metric(
            metric, self.task, labels, class_weight=origin.arguments.class_weight if origin else None
        )
        return registry.bind_sample_weight(function, sample_weight)
