"""A found model in scikit-learn's tools, and single rows as input."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import base
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import SelectFromModel
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.metrics import get_scorer
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import aqml
from aqml.api.submission import build_submission
from tests import support

QUICK_SEARCH = {"n_trials": 1, "n_seeds": 1, "cv": 2}
FRAME, LABELS = support.make_mixed_frame()
IS_OAK = np.where(LABELS == "oak", "yes", "no")
X, Y = support.make_regression_data()


@pytest.fixture(scope="module")
def classifier():
    return support.run_search(FRAME.assign(is_oak=IS_OAK), "is_oak", **QUICK_SEARCH)


@pytest.fixture(scope="module")
def regressor():
    return support.run_search(X, Y, **QUICK_SEARCH)


def test_model_has_the_attributes_of_a_fitted_estimator(classifier, regressor):
    assert (base.is_classifier(classifier), base.is_regressor(regressor)) == (True, True)
    assert classifier.feature_names_in_.tolist() == FRAME.columns.tolist()
    assert (regressor.n_features_in_, hasattr(regressor, "feature_names_in_")) == (3, False)
    with pytest.raises(aqml.OptionError, match="no parameter 'n_trials'"):
        regressor.set_params(n_trials=3)


def test_feature_importances_agree_with_permutation_importance(regressor):
    result = permutation_importance(regressor, X, Y, n_repeats=3, random_state=0)
    # A loss of R² is proportional to the square of the change in the predictions.
    expected = np.sqrt(result.importances_mean.clip(0))
    np.testing.assert_allclose(regressor.feature_importances_, expected / expected.sum(), atol=0.08)
    assert SelectFromModel(regressor, prefit=True).get_support().tolist() == [True, True, False]


def test_feature_importances_have_every_column_of_the_table(classifier):
    importances = classifier.feature_importances_
    assert importances.index.tolist() == FRAME.columns.tolist()
    assert (importances.sum(), importances["site"]) == (pytest.approx(1), 0)
    result = permutation_importance(classifier, FRAME, IS_OAK, scoring="roc_auc", n_repeats=1, random_state=0)
    assert {importances.idxmax(), FRAME.columns[result.importances_mean.argmax()]} <= {"size", "weight"}


def test_frozen_model_works_in_meta_estimators(classifier):
    frozen = FrozenEstimator(classifier)
    calibrated = CalibratedClassifierCV(frozen).fit(FRAME, IS_OAK)
    assert get_scorer("roc_auc")(calibrated, FRAME, IS_OAK) > 0.95
    fixed = FixedThresholdClassifier(frozen, threshold=0.9).fit(FRAME, IS_OAK)
    assert np.array_equal(fixed.predict(FRAME) == "yes", classifier.predict_proba(FRAME)[:, 1] >= 0.9)


def test_model_predicts_in_a_pipeline(regressor):
    doubling = FunctionTransformer(lambda rows: 2 * rows)
    assert np.array_equal(make_pipeline(doubling, regressor).predict(X / 2), regressor.predict(X))
    frozen = make_pipeline(doubling, FrozenEstimator(regressor)).fit(X[:20], -Y[:20])
    assert frozen.score(X / 2, Y) == regressor.score(X, Y)


def test_partial_dependence_follows_the_target(regressor):
    result = partial_dependence(regressor, X, [1], grid_resolution=3)
    slope = np.ptp(result["average"]) / np.ptp(result["grid_values"])
    assert slope == pytest.approx(300, rel=0.15)


def test_model_survives_pickling(classifier):
    restored = pickle.loads(pickle.dumps(classifier))
    assert np.array_equal(restored.predict_proba(FRAME), classifier.predict_proba(FRAME))


@pytest.mark.filterwarnings("ignore::aqml.DataWarning")
@pytest.mark.parametrize("convert", [lambda row: row, dict, lambda row: row[::-1]])
def test_one_row_is_a_dict_or_a_series(classifier, convert):
    indices = [0, FRAME["size"].isna().argmax(), FRAME["soil"].isna().argmax()]
    probabilities = np.vstack([classifier.predict_proba(convert(FRAME.iloc[index])) for index in indices])
    np.testing.assert_allclose(probabilities, classifier.predict_proba(FRAME)[indices])


def test_unnamed_series_is_a_row_and_a_column_is_not(classifier, regressor):
    np.testing.assert_allclose(regressor.predict(pd.DataFrame(X).iloc[7]), regressor.predict(X)[[7]])
    with pytest.raises(aqml.DataError, match="one dimension"):
        classifier.predict(FRAME["size"].head(len(FRAME.columns)))
    with pytest.raises(aqml.DataError, match=r"needs .*'weight'"):
        classifier.predict({"size": 1.0})


@pytest.mark.parametrize(
    "y",
    [
        ["size", "weight"],
        "size,weight",
        FRAME[["size", "weight"]],
        np.zeros((len(FRAME), 2)),
        [(0, 1)] * len(FRAME),
    ],
    ids=lambda y: type(y).__name__,
)
def test_two_targets_are_refused(y):
    with pytest.raises(aqml.DataError, match="y has 2 targets, but a model predicts one"):
        build_submission(FRAME, y, {})


def test_target_name_may_contain_a_comma():
    submission = build_submission(FRAME.assign(**{"size,weight": LABELS}), "size,weight", {})
    assert submission.upload.dataset.schema.target == "size,weight"


@pytest.mark.slow
def test_pipeline_retrains_a_clone_with_a_lambda_as_its_metric(regressor):
    """This goes through the local service, whose processes cannot import the lambda."""
    record, pipeline = (
        regressor.record,
        base.clone(make_pipeline(FunctionTransformer(np.negative), regressor)),
    )
    pipeline.fit(X, Y, model__metric=lambda y_true, y_pred: -np.abs(y_true - y_pred).mean())
    assert pipeline[-1].settings == regressor.settings
    assert -40 < pipeline[-1].test_score < 0
    assert -40 < pipeline.score(*support.make_regression_data(seed=1)) < 0
    assert regressor.record is record
