"""The log loss of wide_kernel's classifiers."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from aqml._utils.arrays import compute_softmax
from aqml.pipeline.readouts import expand_class_scores
from aqml_server.training.logistic import MAX_LOSS_ROWS, LinearClassifier, minimise_log_loss, sample_loss_rows
from tests import support


@settings(max_examples=10)
@given(st.integers(0, 1000), st.integers(2, 4))
def test_probabilities_match_scikit_learn(seed, class_count):
    rng = np.random.default_rng(seed)
    basis, weights = rng.normal(size=(80, 5)), rng.uniform(0.5, 2, 80)
    classes = (basis[:, :class_count] + rng.normal(size=(80, class_count))).argmax(axis=1)
    output_count = class_count if class_count > 2 else 1
    # A binary score is half of scikit-learn's logit.
    precision = np.eye(5) * (1 if class_count > 2 else 4)
    classifier = minimise_log_loss(
        LinearClassifier(np.zeros((5, output_count)), np.zeros(output_count)),
        basis,
        np.eye(class_count)[classes] * weights[:, None],
        precision,
        np.linalg.cholesky(basis.T @ basis + precision),
        max_iterations=200,
    )
    probabilities = compute_softmax(
        expand_class_scores(basis @ classifier.coefficients + classifier.intercept)
    )
    expected = LogisticRegression(tol=1e-9).fit(basis, classes, weights).predict_proba(basis)
    np.testing.assert_allclose(probabilities, expected, atol=1e-3)


def test_sampled_rows_estimate_the_loss_of_all_rows():
    rng = np.random.default_rng(0)
    scores = rng.normal(-2, 1, (100_000, 1))
    probabilities = compute_softmax(expand_class_scores(scores))
    class_weights = np.eye(2)[(rng.random(len(scores)) < probabilities[:, 1]).astype(int)]
    rows, sampled_weights = sample_loss_rows(class_weights, lambda: scores)
    assert len(rows) == pytest.approx(MAX_LOSS_ROWS, rel=0.05)
    np.testing.assert_allclose(sampled_weights.sum(axis=0), class_weights.sum(axis=0), rtol=0.06)
    assert np.vdot(sampled_weights, np.log(probabilities[rows])) == pytest.approx(
        np.vdot(class_weights, np.log(probabilities)), rel=0.03
    )


def test_wide_kernel_finds_an_oblique_linear_boundary():
    X = np.random.default_rng(0).uniform(-1, 1, (3000, 8))
    X = X[np.abs(X.sum(axis=1)) > 0.2]
    y = X.sum(axis=1) > 0
    model = support.run_search(X[:240], y[:240], families="wide_kernel", n_trials=1, cv=2)
    assert model.score(X[240:], y[240:]) > 0.97
