import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import aqml
from aqml import options
from aqml.api import estimators
from aqml.api.data_arguments import DATA_KEYWORDS
from tests import support


@pytest.fixture
def in_process_search(monkeypatch):
    """The checks fit some two hundred times, which is too often to start a service for each."""
    monkeypatch.setattr(
        estimators, "find_model", lambda X, y, verbose, **keywords: support.run_search(X, y, **keywords)
    )


@pytest.mark.slow
@parametrize_with_checks(
    [aqml.AutoQMLClassifier(n_trials=2, n_seeds=1, cv=2), aqml.AutoQMLRegressor(n_trials=2, n_seeds=1, cv=2)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "repeating rows changes the splits and the landmarks"
    },
)
def test_estimator_passes_scikit_learn_checks(estimator, check, in_process_search):
    check(estimator)


@pytest.mark.slow
def test_regressor_fits_in_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), aqml.AutoQMLRegressor(n_trials=3)).fit(
        *support.make_regression_data()
    )
    assert pipeline.score(*support.make_regression_data(seed=1)) > 0.9


def test_classifier_accepts_text_columns(in_process_search):
    frame, labels = support.make_mixed_frame()
    classifier = aqml.AutoQMLClassifier(n_trials=2).fit(frame, labels)
    assert np.mean(classifier.predict(frame) == labels) > 0.85
    assert list(classifier.feature_names_in_) == list(frame.columns)
    assert classifier.predict(frame.iloc[0]) == classifier.predict(frame)[0]
    assert frame.columns[classifier.feature_importances_.argmax()] in ("size", "weight")


def test_estimators_take_every_search_keyword():
    """`find_model` sets `time_ordered` from `cv`, and the estimator's class gives the task."""
    keywords = {*options.Options.__struct_fields__, *options._CLIENT_KEYWORDS, *DATA_KEYWORDS}
    keywords -= {*options._FOR_DETECTORS, "labels", "time_column", "tolerance"}
    keywords -= {"task", "time_ordered", "n_clusters"}
    assert aqml.AutoQMLClassifier().get_params().keys() == keywords
    assert aqml.AutoQMLRegressor().get_params().keys() == keywords - {"class_weight", "decision_threshold"}


def test_estimator_defaults_are_those_of_a_search():
    params = aqml.AutoQMLClassifier().get_params()
    keywords = {name: params[name] for name in params.keys() & options.Options.__struct_fields__}
    assert options.Options.from_keywords(keywords) == options.Options()


def test_warm_start_continues_the_previous_fit(in_process_search):
    X, y = support.make_regression_data()
    regressor = aqml.AutoQMLRegressor(n_trials=1, n_seeds=1, cv=2, warm_start=True)
    assert [len(regressor.fit(X, y).model_.leaderboard) for _ in range(2)] == [1, 2]


def test_pickled_estimator_holds_no_token():
    estimator = aqml.AutoQMLRegressor(token="PRIVATE")
    assert b"PRIVATE" not in pickle.dumps(estimator)
    assert clone(estimator).token == "PRIVATE"


def test_estimator_refuses_two_targets():
    X, y = support.make_regression_data()
    with pytest.raises(aqml.DataError, match="y has 2 targets"):
        aqml.AutoQMLRegressor().fit(X, np.column_stack([y, y]))
