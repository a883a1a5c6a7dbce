"""Readouts against scikit-learn."""

import dataclasses

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import RidgeCV
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC, SVR

import aqml
from aqml.pipeline.readouts import compute_posterior_stds
from aqml_server.families.alignment import compute_misalignment
from aqml_server.families.base import TrainingData
from aqml_server.training import kernel_readouts
from aqml_server.training.kernel_readouts import ReadoutParams
from tests import support


@pytest.fixture
def regression_case():
    X, y = support.make_regression_data(60)
    y = (y - y.mean()) / y.std()
    context = support.create_adapter(X, y).context
    return (
        X,
        support.make_regression_data(20, seed=1)[0],
        context,
        TrainingData(X, y, np.ones(60), None, None),
    )


def create_full_kernel(X):
    gram = rbf_kernel(X, gamma=2)
    return kernel_readouts.LandmarkKernel(gram, gram)


@pytest.mark.parametrize("readout_name", ["ridge", "svm"])
def test_landmark_kernel_matches_nystroem(regression_case, readout_name):
    X, X_test, context, training = regression_case
    params = ReadoutParams(readout_name, 2.0, 0.1)
    readout = kernel_readouts.fit_gaussian_kernel(params, context, training, X, gamma=2)
    transformer = Nystroem(gamma=2, n_components=len(readout.kernel.centres)).fit(readout.kernel.centres)
    estimator = (
        SVR(kernel="linear", C=2)
        if readout_name == "svm"
        else RidgeCV(np.logspace(-6, 3, 28), fit_intercept=False)
    )
    expected = estimator.fit(transformer.transform(X), training.target).predict(transformer.transform(X_test))
    np.testing.assert_allclose(readout(X_test)[:, 0], expected, atol=2e-3)


def test_gaussian_process_matches_scikit_learn(regression_case):
    X, X_test, context, training = regression_case
    readout, _ = kernel_readouts.fit_kernel(
        ReadoutParams("gaussian_process"), context, training, create_full_kernel(X)
    )
    posterior, basis = readout.posterior, rbf_kernel(X_test, X, gamma=2)
    kernel = ConstantKernel(posterior.prior) * RBF(0.5) + WhiteKernel(posterior.noise)
    mean, std = GaussianProcessRegressor(kernel, optimizer=None).fit(X, training.target).predict(X_test, True)
    np.testing.assert_allclose(readout(basis)[:, 0], mean, atol=1e-5)
    np.testing.assert_allclose(compute_posterior_stds(posterior, basis), std, atol=1e-5)


def test_ridge_selects_the_leave_one_out_penalty(regression_case):
    X, X_test, context, training = regression_case
    readout = kernel_readouts.fit_linear(ReadoutParams("ridge"), context, training, X)
    expected = RidgeCV(np.logspace(-6, 3, 28)).fit(X, training.target).predict(X_test)
    np.testing.assert_allclose(readout(X_test)[:, 0], expected, atol=1e-9)


def test_svm_matches_scikit_learn(regression_case):
    X, X_test, context, training = regression_case
    labels = 1.0 * (training.target > 0)
    context, training = (
        dataclasses.replace(context, task="classification"),
        dataclasses.replace(training, target=labels),
    )
    readout, support_indices = kernel_readouts.fit_kernel(
        ReadoutParams("svm", 2.0), context, training, create_full_kernel(X)
    )
    expected = SVC(C=2, gamma=2).fit(X, labels).decision_function(X_test)
    np.testing.assert_allclose(
        readout(rbf_kernel(X_test, X[support_indices], gamma=2))[:, 0], expected, atol=1e-6
    )


def test_alignment_gradient_matches_finite_differences():
    kernel, target_kernel, direction = np.random.default_rng(0).normal(size=(3, 5, 6))
    forward_loss, backward_loss = (
        compute_misalignment(kernel + step * direction, target_kernel)[0] for step in (1e-6, -1e-6)
    )
    assert (compute_misalignment(kernel, target_kernel)[1] * direction).sum() == pytest.approx(
        (forward_loss - backward_loss) / 2e-6, abs=1e-7
    )


def test_uncertainty_is_in_the_targets_units_and_covers_the_errors():
    model = support.run_search(*support.make_regression_data(), readouts="gaussian_process", n_trials=3)
    X_test, y_test = support.make_regression_data(500, seed=1)
    errors = np.abs(model.predict(X_test) - y_test) / model.predict_std(X_test)
    assert 0.55 < np.mean(errors < 1) < 0.95
    assert np.mean(errors < 2) > 0.9


def test_predict_std_requires_a_gaussian_process_readout(wine_model):
    with pytest.raises(aqml.UnsupportedError, match="gaussian_process"):
        wine_model.predict_std(support.WINE)


@pytest.mark.parametrize("family", ["wide_kernel", "projected_kernel"])
def test_threaded_blocks_give_the_scores_of_the_whole_basis(family):
    model = support.run_search(*support.make_regression_data(60), families=family, n_trials=1)
    pipeline = model.record.pipeline
    measured = np.random.default_rng(0).uniform(-1, 1, (20_000, len(pipeline.stage.observables)))
    readout = pipeline.readout
    expected = readout.compute_basis(measured) @ readout.coefficients + readout.intercept
    np.testing.assert_allclose(readout(measured), expected, atol=1e-8)
