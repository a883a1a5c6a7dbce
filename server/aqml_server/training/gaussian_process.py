"""Fits one Gaussian process with a known covariance, on landmarks (the subset-of-regressors approximation)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular

from aqml._utils.arrays import Floats, Integers, compute_squared_distances, split_rows
from aqml.pipeline.kernel_ensemble import MetricKernel, RampEncoding
from aqml_server.simulators.numba.radial_kernels import evaluate_compiled_kernel
from aqml_server.training.data import scale_rows
from aqml_server.training.logistic import LinearClassifier, minimise_log_loss, sample_loss_rows
from aqml_server.training.metric_learning import Covariance, KernelSpec

JITTER = 1e-6
LEAVE_ONE_OUT_ROWS = 1000
_RAMP_MEAN_ROWS = 8000
_CHUNK_BYTES = 32 << 20
# Added to the leave-one-out error of standardised targets, so that nearly separable classes get finite logits.
_MIN_ERROR_VARIANCE = 0.1
# The squared loss penalises confident correct scores, so the prior that it learned is too narrow for the logits
# of separable classes. Its precision is scaled by a + b × (leave-one-out error)², with these a and b.
_MIN_PRECISION_FACTOR, _PRECISION_FACTOR_SLOPE = 0.2, 1.5
# With many classes or few rows per feature, the log loss rests on too few rows, so both solutions are averaged.
_MIN_ROWS_PER_FEATURE = 5
_LOG_LOSS_TOLERANCE = 5e-4  # further iterations do not lower the loss on new rows


@dataclass(frozen=True)
class ProcessPrior:
    spec: KernelSpec
    covariance: Covariance
    projection: Floats | None = None


@dataclass(frozen=True)
class ProcessData:
    features: Floats
    ramps: RampEncoding
    landmarks: Floats
    targets: Floats  # standardised with the next two
    target_mean: Floats
    target_std: float
    class_weights: Floats | None = None  # of a classifier: rows × classes
    sample_weight: Floats | None = None  # a row's noise variance is inversely proportional to its weight

    def scale_rows(self, matrix: Floats, rows: slice) -> Floats:
        return scale_rows(matrix, None if self.sample_weight is None else self.sample_weight[rows])


@dataclass(frozen=True)
class FittedProcess:
    """It gives a regression's target in its original scale, or a classifier's logits."""

    kernel: MetricKernel
    covariance: Covariance
    kernel_coefficients: Floats
    ramp_coefficients: Floats
    intercept: Floats
    leave_one_out: Floats  # least-squares predictions of the first standardised targets, each without its row


def fit_process(prior: ProcessPrior, data: ProcessData) -> FittedProcess:
    """Solve the normal equations a chunk of rows at a time. A classifier is then refined on the log loss."""
    spec, covariance, features, landmarks = prior.spec, prior.covariance, data.features, data.landmarks
    kernel = MetricKernel(spec.kind, spec.reads_ramps, np.sqrt(covariance.input_variances), prior.projection)
    ramp_means = data.ramps(features[:_RAMP_MEAN_ROWS]).mean(axis=0)
    ramp_stds = np.sqrt(covariance.ramp_variances)
    scaled_landmarks = kernel.scale_inputs(landmarks, data.ramps(landmarks))
    landmark_count = len(landmarks)
    size = landmark_count + len(ramp_means) * spec.is_additive

    def compute_basis(rows: slice | Integers) -> Floats:
        ramps = data.ramps(features[rows])
        distances = compute_squared_distances(kernel.scale_inputs(features[rows], ramps), scaled_landmarks)
        values = evaluate_compiled_kernel(spec.kind, distances)
        return np.hstack([values, (ramps - ramp_means) * ramp_stds]) if spec.is_additive else values

    precision = np.eye(size)
    gram = evaluate_compiled_kernel(spec.kind, compute_squared_distances(scaled_landmarks, scaled_landmarks))
    gram.flat[:: landmark_count + 1] += JITTER
    precision[:landmark_count, :landmark_count] = gram / covariance.signal
    matrix, moments = covariance.noise * precision, np.zeros((size, data.targets.shape[1]))
    # In reverse, so that `basis` is left with the first rows.
    for chunk in reversed(split_rows(len(features), 8 * size, _CHUNK_BYTES)):
        basis = compute_basis(chunk)
        weighted_basis = data.scale_rows(basis, chunk)
        matrix += weighted_basis.T @ weighted_basis
        moments += weighted_basis.T @ data.scale_rows(data.targets[chunk], chunk)
    matrix.flat[:: size + 1] *= 1 + 1e-13  # rounding errors grow with the rows
    factor = cholesky(matrix, lower=True, overwrite_a=True, check_finite=False)
    coefficients = cho_solve((factor, True), moments, check_finite=False)
    first_basis, first_targets = basis[:LEAVE_ONE_OUT_ROWS], data.targets[:LEAVE_ONE_OUT_ROWS]
    weighted_basis = weighted_basis[:LEAVE_ONE_OUT_ROWS]
    leverages = np.square(solve_triangular(factor, weighted_basis.T, lower=True, check_finite=False)).sum(
        axis=0
    )
    errors = (first_targets - first_basis @ coefficients) / (1 - leverages).clip(1e-6)[:, None]
    coefficients, intercept = coefficients * data.target_std, data.target_mean
    if data.class_weights is not None:
        classifier = _refine_classifier(
            LinearClassifier(coefficients, intercept),
            data,
            basis.__getitem__ if len(basis) == len(features) else compute_basis,
            precision,
            factor,
            float(np.square(data.scale_rows(errors, slice(len(errors)))).mean()),
        )
        coefficients, intercept = classifier.coefficients, classifier.intercept
    ramp_coefficients = np.zeros((len(ramp_means), data.targets.shape[1]))
    if spec.is_additive:
        ramp_coefficients = coefficients[landmark_count:] * ramp_stds[:, None]
    return FittedProcess(
        kernel,
        covariance,
        coefficients[:landmark_count],
        ramp_coefficients,
        intercept - ramp_means @ ramp_coefficients,
        first_targets - errors,
    )


def _refine_classifier(
    least_squares: LinearClassifier,
    data: ProcessData,
    compute_basis: Callable[[slice | Integers], Floats],
    precision: Floats,
    factor: Floats,
    error_variance: float,
) -> LinearClassifier:
    """`precision` and `factor` are those of the least-squares fit to the standardised targets."""
    assert data.class_weights is not None
    class_count = data.class_weights.shape[1]
    # As in discriminant analysis, a logit is the least-squares score over the variance of its error.
    gain = 2 * (1 - 1 / class_count) / (error_variance + _MIN_ERROR_VARIANCE) / data.target_std**2
    initial = LinearClassifier(gain * least_squares.coefficients, gain * least_squares.intercept)

    def compute_scores() -> Floats:
        chunks = split_rows(len(data.features), 8 * len(factor), _CHUNK_BYTES)
        scores = [compute_basis(chunk) @ initial.coefficients for chunk in chunks]
        return np.concatenate(scores) + initial.intercept

    rows, class_weights = sample_loss_rows(data.class_weights, compute_scores)
    logit_std = gain * data.target_std
    refined = minimise_log_loss(
        initial,
        compute_basis(rows),
        class_weights,
        precision * (_MIN_PRECISION_FACTOR + _PRECISION_FACTOR_SLOPE * error_variance**2) / logit_std**2,
        factor / logit_std,
        tolerance=_LOG_LOSS_TOLERANCE,
    )
    row_count, feature_count = data.features.shape
    if class_count == 2 and row_count >= _MIN_ROWS_PER_FEATURE * feature_count:
        return refined
    return LinearClassifier(
        (refined.coefficients + initial.coefficients) / 2, (refined.intercept + initial.intercept) / 2
    )
