"""The search as scikit-learn estimators."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from aqml._utils.arrays import Floats
from aqml.api.finder import find_model
from aqml.options import TaskType
from aqml.tables.target import check_single_target


@dataclass(kw_only=True, eq=False, repr=False)
class _AutoQMLEstimator(BaseEstimator):
    """The parameters are `find_model`'s. `warm_start=True` continues the search of the previous `fit`."""

    _task: ClassVar[TaskType]

    metric: Any = None
    min_score: float | None = None
    n_trials: int | None = None
    time_limit: float | None = None
    warm_start: Any = None
    families: Any = None
    embeddings: Any = None
    layers: Any = None
    readouts: Any = None
    min_qubits: int | None = None
    max_qubits: int | None = None
    max_weights: int | None = None
    max_two_qubit_gates: int | None = None
    coupling_map: Any = None
    require_entanglement: bool = False
    preprocessing: str | None = None
    ignore: Any = None
    groups: Any = None
    sample_weight: Any = None
    cv: Any = None
    validation_data: Any = None
    test_data: Any = None
    test_size: float | None = None
    device: Any = None
    shots: int | str | None = None
    budget: float | None = None
    dry_run: bool = False
    tiling: bool = True
    store_rows: bool = False
    seed: int = 0
    n_cores: int | None = None
    n_seeds: int | None = None
    n_epochs: int | None = None
    server: str | None = None
    token: str | None = None
    verbose: bool = False

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """`groups` and `sample_weight` override the parameters, which suit column names rather than values."""
        check_single_target(y)
        if isinstance(X, pd.DataFrame):  # not converted, so that text columns keep their dtype
            X, y = validate_data(self, X, y, skip_check_array=True)
            y = column_or_1d(y, warn=True)
        else:
            X, y = validate_data(self, X, y, ensure_all_finite="allow-nan", ensure_min_samples=2)
        if self._task == "classification":
            check_classification_targets(y)
        params = self.get_params(deep=False)
        if isinstance(self.warm_start, bool):
            params["warm_start"] = getattr(self, "model_", None) if self.warm_start else None
        keywords = [*params.items(), ("groups", groups), ("sample_weight", sample_weight)]
        options = {name: value for name, value in keywords if value is not None}
        self.model_ = find_model(X, y, task=self._task, **options)
        return self

    @property
    def feature_importances_(self) -> Floats:
        check_is_fitted(self)
        return self.model_.feature_importances_.to_numpy()

    def __getstate__(self) -> dict[str, Any]:
        """A pickle never holds the token. Other processes take it from AQML_TOKEN or the saved login."""
        return super().__getstate__() | {"token": None}

    def predict(self, X: Any) -> NDArray[Any]:
        rows = self._validate_input(X)
        return self.model_.predict(rows)

    def _validate_input(self, X: Any) -> Any:
        check_is_fitted(self)
        if isinstance(X, Mapping | pd.Series):  # one row, whose columns the model checks
            return X
        is_frame = isinstance(X, pd.DataFrame)
        return validate_data(self, X, reset=False, skip_check_array=is_frame, ensure_all_finite="allow-nan")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class AutoQMLClassifier(ClassifierMixin, _AutoQMLEstimator):
    """`fit` runs a search, and keeps the winner as `model_`."""

    _task = "classification"

    class_weight: Any = None
    decision_threshold: float | None = None

    @property
    def classes_(self) -> NDArray[Any]:
        return np.asarray(self.model_.classes_)

    def predict_proba(self, X: Any) -> Floats:
        rows = self._validate_input(X)
        return self.model_.predict_proba(rows)

    def decision_function(self, X: Any) -> Floats:
        rows = self._validate_input(X)
        return self.model_.decision_function(rows)


class AutoQMLRegressor(RegressorMixin, _AutoQMLEstimator):
    """`fit` runs a search, and keeps the winner as `model_`."""

    _task = "regression"
