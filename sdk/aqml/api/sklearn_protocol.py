"""What scikit-learn's tools need of a trained model. Only they call it, so the base install needs no scikit-learn."""

import copy
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from aqml.errors import OptionError
from aqml.formats.model import ModelRecord


class SklearnProtocol:
    """A model is always fitted. It has no parameters, as its design is a result of the search."""

    record: ModelRecord

    @property
    def n_features_in_(self) -> int:
        return len(self.record.schema.feature_names)

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        if not self.record.schema.named:
            raise AttributeError("feature_names_in_ needs a model that was trained on named columns.")
        return np.array(self.record.schema.feature_names, dtype=object)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {}

    def set_params(self, **params: Any) -> Self:
        for name in params:
            raise OptionError(
                f"A found model has no parameter {name!r}. To search inside scikit-learn, "
                "use AutoQMLClassifier or AutoQMLRegressor."
            )
        return self

    def __sklearn_clone__(self) -> Self:
        """The record is immutable, and `fit` replaces it."""
        return copy.copy(self)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags

        task = self.record.task
        return Tags(
            {"classification": "classifier", "regression": "regressor", "clustering": "clusterer"}[task],
            TargetTags(required=task != "clustering"),
            classifier_tags=ClassifierTags() if task == "classification" else None,
            regressor_tags=RegressorTags() if task == "regression" else None,
            input_tags=InputTags(allow_nan=True, string=True),
        )
