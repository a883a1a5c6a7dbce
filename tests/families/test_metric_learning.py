"""The Gaussian processes of wide_kernel, against scikit-learn and finite differences."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import fractional_matrix_power
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, Matern
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from aqml.pipeline.kernel_ensemble import AngleDecoder, RampEncoding, evaluate_kernel
from aqml_server.training import kernel_ensemble
from aqml_server.training.gaussian_process import ProcessData, ProcessPrior, fit_process
from aqml_server.training.metric_learning import Covariance, MarginalLikelihoodLoss

ROW_COUNT, FEATURE_COUNT = 40, 3
# These length scales give exp(-d), (1 + d) exp(-d) and exp(-d²).
REFERENCE_KERNELS = {
    "laplace": Matern(1.0, nu=0.5),
    "matern": Matern(math.sqrt(3), nu=1.5),
    "gaussian": RBF(math.sqrt(0.5)),
}
# Two ramps of different widths for each feature.
ENCODING = RampEncoding(
    np.repeat(np.arange(FEATURE_COUNT), 2),
    np.tile([-1.0, 0.2], FEATURE_COUNT),
    np.tile([0.2, 1.0], FEATURE_COUNT),
)
SEEDS = st.integers(0, 1000)
parametrize_specs = pytest.mark.parametrize("spec", kernel_ensemble.KERNEL_SPECS, ids=lambda spec: spec.kind)


def make_data(rng, row_count=ROW_COUNT, output_count=1):
    """Return features and standardised targets, which do not depend on the last feature."""
    features = rng.uniform(-1, 1, (row_count, FEATURE_COUNT))
    signal = np.sin(3 * features[:, :1] + np.arange(output_count)) * np.cos(2 * features[:, 1:2])
    targets = signal + rng.normal(0, 0.1, signal.shape)
    return features, (targets - targets.mean(axis=0)) / targets.std(axis=0)


def create_loss(spec, features, targets):
    return MarginalLikelihoodLoss(spec, features, features.std(axis=0), ENCODING, targets)


def minimise_with_lbfgs(loss, row_count):
    initial_parameters, rows = np.zeros(loss.parameter_count), np.arange(row_count)
    return minimize(loss.gradient, initial_parameters, (rows,), "L-BFGS-B", True, options={"maxiter": 25}).x


def scale_inputs(spec, covariance, features):
    return (ENCODING(features) if spec.reads_ramps else features) * np.sqrt(covariance.input_variances)


def scale_ramps(covariance, features):
    ramps = ENCODING(features)
    return (ramps - ramps.mean(axis=0)) * np.sqrt(covariance.ramp_variances)


class PrecomputedKernel(RBF):
    """A scikit-learn kernel whose inputs are indices into `matrix`."""

    def __init__(self, matrix):
        self.matrix, self.length_scale, self.length_scale_bounds = matrix, 1.0, "fixed"

    def __call__(self, X, Y=None):
        return self.matrix[np.ix_(X[:, 0].astype(int), (X if Y is None else Y)[:, 0].astype(int))]


def fit_reference_process(spec, covariance, features, targets, rows):
    """Fit an exact Gaussian process to `rows`. Its `predict` takes a column of row indices."""
    matrix = covariance.signal * REFERENCE_KERNELS[spec.kind](scale_inputs(spec, covariance, features))
    if spec.is_additive:
        ramps = scale_ramps(covariance, features)
        matrix += ramps @ ramps.T
    process = GaussianProcessRegressor(PrecomputedKernel(matrix), alpha=covariance.noise, optimizer=None)
    return process.fit(rows[:, None], targets[rows])


def draw_covariance(spec, rng):
    input_count = len(ENCODING.sources) if spec.reads_ramps else FEATURE_COUNT
    return Covariance(rng.uniform(0.5, 2, input_count), rng.uniform(0.1, 1, len(ENCODING.sources)), 1.7, 0.3)


@pytest.mark.parametrize("kind", REFERENCE_KERNELS)
@settings(max_examples=15)
@given(SEEDS, st.integers(1, 20), st.floats(0.01, 10))
def test_kernel_matches_scikit_learn(kind, seed, feature_count, scale):
    points = scale * np.random.default_rng(seed).normal(size=(12, feature_count))
    values = evaluate_kernel(kind, cdist(points, points, "sqeuclidean"))
    # 1e-6 is added to squared distances, which changes the Laplace kernel by up to its square root.
    tolerance = {"laplace": 1e-3, "matern": 1e-6, "gaussian": 1e-12}[kind]
    np.testing.assert_allclose(values, REFERENCE_KERNELS[kind](points), rtol=0, atol=tolerance)


@parametrize_specs
@settings(max_examples=12)
@given(SEEDS, st.integers(1, 5), st.integers(10, ROW_COUNT))
def test_loss_matches_the_scikit_learn_marginal_likelihood(spec, seed, output_count, batch_size):
    rng = np.random.default_rng(seed)
    features, targets = make_data(rng, output_count=output_count)
    loss, rows = create_loss(spec, features, targets), rng.permutation(ROW_COUNT)[:batch_size]
    parameters = rng.uniform(-0.5, 0.5, loss.parameter_count)
    process = fit_reference_process(spec, loss.build_covariance(parameters), features, targets, rows)
    # The loss omits the normalising constant, and counts at most three outputs as independent.
    loss_per_cell = -process.log_marginal_likelihood_value_ / targets[rows].size - math.log(2 * math.pi) / 2
    ramp_count = len(ENCODING.sources)
    prior_stds = np.repeat(
        [3, 1, 0.8, 3, 1, 0.8, 3],
        [1, FEATURE_COUNT, ramp_count * spec.reads_ramps, 1, FEATURE_COUNT, ramp_count, 2],
    )
    expected = min(output_count, 3) * loss_per_cell + np.square(parameters / prior_stds).sum() / 2 / ROW_COUNT
    tolerance = 1e-2 if spec.kind == "laplace" else 1e-4
    assert loss.value(parameters, rows) == pytest.approx(expected, abs=tolerance)


@parametrize_specs
@settings(max_examples=8)
@given(SEEDS, st.integers(1, 5))
def test_gradient_matches_finite_differences(spec, seed, output_count):
    rng = np.random.default_rng(seed)
    loss = create_loss(spec, *make_data(rng, output_count=output_count))
    parameters, rows = rng.uniform(-0.5, 0.5, loss.parameter_count), rng.permutation(ROW_COUNT)[:30]
    step_size = 0.05  # large, as the loss is computed in float32
    expected = [
        (loss.value(parameters + step, rows) - loss.value(parameters - step, rows)) / (2 * step_size)
        for step in step_size * np.eye(loss.parameter_count)
    ]
    np.testing.assert_allclose(loss.gradient(parameters, rows)[1], expected, rtol=5e-3, atol=2e-3)


@parametrize_specs
def test_signal_gradient_includes_the_minimum_noise(spec):
    features, targets = (np.repeat(array, 2, axis=0) for array in make_data(np.random.default_rng(0), 20))
    loss, rows = create_loss(spec, features, targets), np.arange(len(features))
    parameters = np.append(np.zeros(loss.parameter_count - 2), [2.0, -8.0])
    step = 0.05 * np.eye(loss.parameter_count)[-2]
    expected = (loss.value(parameters + step, rows) - loss.value(parameters - step, rows)) / 0.1
    assert loss.gradient(parameters, rows)[1][-2] == pytest.approx(expected, rel=0.02)


@parametrize_specs
@pytest.mark.parametrize("signal_parameter", [-50, 0, 50])
def test_loss_is_finite_for_duplicate_rows_at_the_minimum_noise(spec, signal_parameter):
    features, targets = (np.repeat(array, 4, axis=0) for array in make_data(np.random.default_rng(0), 10))
    loss = create_loss(spec, features, targets)
    parameters = np.append(np.zeros(loss.parameter_count - 2), [signal_parameter, -50])
    value, gradient = loss.gradient(parameters, np.arange(len(features)))
    assert np.isfinite([value, *gradient]).all()


@parametrize_specs
@pytest.mark.parametrize("output_count", [1, 3])
def test_closed_form_leave_one_out_matches_explicit_refits(spec, output_count):
    rng = np.random.default_rng(0)
    (features, targets), covariance = make_data(rng, 30, output_count), draw_covariance(spec, rng)
    landmarks = rng.uniform(-1, 1, (12, FEATURE_COUNT))
    member = fit_process(
        ProcessPrior(spec, covariance), ProcessData(features, ENCODING, landmarks, targets, np.zeros(1), 1.0)
    )
    # The subset-of-regressors approximation is ridge regression on Nyström features.
    kernel, scaled_landmarks = REFERENCE_KERNELS[spec.kind], scale_inputs(spec, covariance, landmarks)
    whitening = fractional_matrix_power(kernel(scaled_landmarks) / covariance.signal, -0.5)
    basis = kernel(scale_inputs(spec, covariance, features), scaled_landmarks) @ whitening
    if spec.is_additive:
        basis = np.hstack([basis, scale_ramps(covariance, features)])
    ridge = Ridge(covariance.noise, fit_intercept=False)
    expected = cross_val_predict(ridge, basis, targets, cv=LeaveOneOut()).reshape(targets.shape)
    np.testing.assert_allclose(member.leave_one_out, expected, atol=2e-3 if spec.kind == "laplace" else 1e-4)


@parametrize_specs
def test_readout_with_all_rows_as_landmarks_matches_the_exact_process(spec, monkeypatch):
    monkeypatch.setattr(kernel_ensemble, "KERNEL_SPECS", (spec,))
    monkeypatch.setattr(kernel_ensemble, "_MAX_ROTATED_FEATURES", 0)
    monkeypatch.setattr(kernel_ensemble, "_fit_posterior", lambda *_arguments: None)
    monkeypatch.setattr(kernel_ensemble, "_fit_ramps", lambda *_arguments: ENCODING)
    features, targets = make_data(np.random.default_rng(0))
    # Permuting each column gives new rows with the same ramp means.
    test_features = np.column_stack([np.roll(column, 1 + index) for index, column in enumerate(features.T)])
    readout = kernel_ensemble.fit_kernel_ensemble(
        np.sin(features),
        AngleDecoder(FEATURE_COUNT),
        500 + 20 * targets,
        None,
        lambda loss, _row_count: np.zeros(loss.parameter_count),
        stores_rows=True,
        deadline=math.inf,
    )
    loss = create_loss(spec, features, targets)
    covariance, rows = loss.build_covariance(np.zeros(loss.parameter_count)), np.arange(ROW_COUNT)
    process = fit_reference_process(spec, covariance, np.vstack([features, test_features]), targets, rows)
    predictions = (readout(np.sin(test_features))[:, 0] - 500) / 20
    expected = process.predict(ROW_COUNT + rows[:, None])
    np.testing.assert_allclose(predictions, expected, atol=5e-3 if spec.kind == "laplace" else 1e-3)


@parametrize_specs
def test_irrelevant_feature_gets_a_small_scale(spec):
    features, targets = make_data(np.random.default_rng(0), 150)
    loss = create_loss(spec, features, targets)
    variances = loss.build_covariance(minimise_with_lbfgs(loss, len(features))).input_variances
    scales = np.sqrt(np.bincount(ENCODING.sources, variances) if spec.reads_ramps else variances)
    assert scales[-1] < 0.25 * scales[:-1].min()


@given(SEEDS, st.integers(1, 6), st.integers(1, 8))
def test_decoder_inverts_the_sine_of_repeated_features(seed, feature_count, repeat_count):
    angles = np.random.default_rng(seed).uniform(-1.4, 1.4, (5, feature_count))
    decoded = AngleDecoder(feature_count)(np.tile(np.sin(angles), repeat_count))
    np.testing.assert_allclose(decoded, angles, atol=1e-12)
