import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn import svm

from aqml_server.training.linear_svm import fit_linear_svm


@given(
    seed=st.integers(0, 999),
    row_count=st.integers(8, 80),
    feature_count=st.integers(1, 12),
    C=st.floats(0.03, 30),
    is_regression=st.booleans(),
)
def test_coefficients_match_scikit_learn(seed, row_count, feature_count, C, is_regression):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(row_count, feature_count)), rng.uniform(0.5, 2, row_count)
    y = X[:, 0] + rng.normal(size=row_count)
    svm_options = {"C": C, "dual": False, "tol": 1e-12, "max_iter": 10**5}
    if is_regression:
        reference_model, bounds = (
            svm.LinearSVR(epsilon=0.2, loss="squared_epsilon_insensitive", **svm_options),
            (y - 0.2, y + 0.2),
        )
    else:
        y = y > np.median(y)
        reference_model, bounds = (
            svm.LinearSVC(**svm_options),
            (np.where(y, 1, -np.inf), np.where(y, np.inf, -1)),
        )
    reference_model.fit(X, y, sample_weight=weights)
    np.testing.assert_allclose(
        np.append(*fit_linear_svm(X, *bounds, C * weights)),
        np.append(reference_model.coef_, reference_model.intercept_),
        atol=5e-3,
    )
