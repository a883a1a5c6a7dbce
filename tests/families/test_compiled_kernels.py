"""The compiled radial kernels, against scikit-learn's and against the NumPy ones."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import cdist
from sklearn.gaussian_process.kernels import RBF, Matern

from aqml import _server_bridge
from aqml.pipeline.kernel_ensemble import evaluate_kernel
from aqml_server.simulators.numba.radial_kernels import evaluate_compiled_kernel
from tests import support

REFERENCES = {"gaussian": RBF(0.5**0.5), "laplace": Matern(nu=0.5), "matern": Matern(3**0.5, nu=1.5)}


@pytest.mark.parametrize("kind", REFERENCES)
def test_values_match_scikit_learn(kind):
    rows, centres = np.random.default_rng(0).normal(size=(2, 30, 5))
    values = evaluate_compiled_kernel(kind, cdist(rows, centres, "sqeuclidean").T)
    np.testing.assert_allclose(values.T, REFERENCES[kind](rows, centres), atol=1e-6)


@given(
    st.sampled_from(list(REFERENCES)),
    arrays(float, st.integers(0, 40), elements=st.floats(-1e-9, 800) | st.floats(0, 1e12) | st.just(np.nan)),
)
def test_values_match_numpy_to_rounding(kind, squared_distances):
    expected = evaluate_kernel(kind, squared_distances.copy())
    values = evaluate_compiled_kernel(kind, squared_distances)
    np.testing.assert_allclose(values, expected, rtol=2e-15, atol=1e-290)


@pytest.mark.parametrize("family", ["wide_kernel", "projected_kernel"])
def test_a_large_prediction_is_compiled_and_has_the_same_values(family, monkeypatch):
    X, y = support.make_regression_data()
    model = support.run_search(X, y, families=family, n_trials=1)
    expected = model.predict(X)
    value_count = len(X) * model.record.pipeline.readout.kernel_value_count
    assert _server_bridge.load_kernel_evaluator(value_count) is None
    monkeypatch.setattr(_server_bridge, "_MIN_COMPILED_KERNEL_VALUES", value_count)
    assert _server_bridge.load_kernel_evaluator(value_count) is evaluate_compiled_kernel
    np.testing.assert_allclose(model.predict(X), expected, rtol=1e-10)
