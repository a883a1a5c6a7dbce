import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from aqml.metrics.confusion import find_confusion_metric
from aqml.metrics.passthrough import create_passthrough_estimator
from aqml.pipeline.calibration import ClassPredictions

KINDS = ("f1", "jaccard", "precision", "recall")
NAMES = ["matthews_corrcoef", *(kind + suffix for kind in KINDS for suffix in ("", "_macro", "_weighted"))]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=12)
@given(st.integers(0, 1000), st.integers(1, 30), st.booleans())
def test_metric_matches_scikit_learn(name, seed, row_count, is_weighted):
    rng, labels = np.random.default_rng(seed), np.arange(2 if name in KINDS else 4)
    y_true, class_indices = rng.choice(labels, (2, row_count))
    y_pred = ClassPredictions(np.eye(len(labels))[class_indices], class_indices)
    weights = rng.uniform(0.1, 3, row_count) if is_weighted else None
    estimator = create_passthrough_estimator(labels)
    expected = metrics.get_scorer(name)(estimator, y_pred, y_true, sample_weight=weights)
    assert find_confusion_metric(name, labels)(y_true, y_pred, weights) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("name", ["f1", "f1_micro", "f1_", "roc_auc"])
def test_other_names_are_left_to_scikit_learn(name):
    assert find_confusion_metric(name, np.arange(3)) is None
