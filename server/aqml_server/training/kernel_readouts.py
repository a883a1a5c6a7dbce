"""Fits readouts: a support vector machine, ridge regression or a Gaussian process."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace
from scipy.linalg import lapack

from aqml._utils.arrays import Floats, Integers
from aqml.pipeline.readouts import GaussianKernel, Posterior, Readout
from aqml_server.training.aggregates import create_landmarks
from aqml_server.training.data import SearchContext, TrainingData, build_target_matrix, scale_rows
from aqml_server.training.linear_svm import fit_linear_svm

KERNEL_READOUTS = ("svm", "ridge", "gaussian_process")
# A kernel is approximated through at most this many landmarks (Nyström), so time grows linearly with the rows.
MAX_LANDMARKS = 1000
_RANK_TOLERANCE = 1e-7
_PENALTIES = np.logspace(-6, 3, 28)
_ABSENT_CLASS_SCORE = -3.0


@dataclass(frozen=True)
class ReadoutParams:
    """Only the SVM reads `c` and `epsilon`. The others find their own penalty, in closed form."""

    name: str
    c: float = 1.0
    epsilon: float = 0.0


@dataclass(frozen=True)
class LandmarkKernel:
    values: Floats  # rows × landmarks
    gram: Floats  # landmarks × landmarks
    is_noisy: bool = False

    @property
    def is_full(self) -> bool:
        """Whether the landmarks are all the rows themselves."""
        return np.array_equal(self.values, self.gram)

    def compute_whitening(self) -> tuple[Floats, Integers]:
        """Return W and landmark indices such that the rows of values[:, indices] @ W have the kernel as Gram."""
        if self.is_noisy or self.is_full:
            eigenvalues, vectors = np.linalg.eigh(self.gram)
            # Shot noise makes some eigenvalues negative, and positive ones of that size are noise as well.
            retained = eigenvalues >= min(max(1e-9 * eigenvalues[-1], -eigenvalues[0]), eigenvalues[-1])
            return vectors[:, retained] / np.sqrt(eigenvalues[retained]), np.arange(len(self.gram))
        # Pivoted Cholesky is several times faster, and drops the landmarks that the others already span.
        factor, pivots, rank, _ = lapack.dpstrf(self.gram, tol=_RANK_TOLERANCE)
        return np.triu(lapack.dtrtri(factor[:rank, :rank])[0]), pivots[:rank].astype(np.int64) - 1


def estimate_kernel_bytes(row_count: int, landmark_count: int) -> int:
    """A fit holds about four float64 matrices of rows × landmarks."""
    return 4 * 8 * row_count * min(row_count, landmark_count)


def fit_kernel(
    params: ReadoutParams, context: SearchContext, training: TrainingData, kernel: LandmarkKernel
) -> tuple[Readout, Integers]:
    """Return the readout, and the indices of the landmarks that its coefficients belong to."""
    is_svm, is_full = params.name == "svm", kernel.is_full
    if is_svm and is_full:
        readout = _fit_svm(params, context, training, kernel.gram, dual=True)
        indices = np.flatnonzero(readout.coefficients.any(axis=1) | (np.arange(len(kernel.gram)) == 0))
        return replace(readout, coefficients=readout.coefficients[indices]), indices
    whitening, indices = kernel.compute_whitening()
    features = kernel.values[:, indices] @ whitening
    if is_svm and len(features) <= MAX_LANDMARKS:
        readout = _fit_svm(params, context, training, features @ features.T, dual=True)
        readout = replace(readout, coefficients=features.T @ readout.coefficients)
    else:
        readout = _fit_features(params, context, training, features, orthogonal=is_full)
    posterior = readout.posterior and replace(
        readout.posterior, explained=whitening @ readout.posterior.explained
    )
    return Readout(whitening @ readout.coefficients, readout.intercept, None, posterior), indices


def fit_gaussian_kernel(
    params: ReadoutParams, context: SearchContext, training: TrainingData, points: Floats, gamma: float
) -> Readout:
    landmarks = (
        points[:MAX_LANDMARKS] if context.options.store_rows else create_landmarks(points, MAX_LANDMARKS)
    )
    function = GaussianKernel(landmarks, gamma)
    values = function(points)
    gram = values[:MAX_LANDMARKS] if context.options.store_rows else function(landmarks)
    readout, indices = fit_kernel(params, context, training, LandmarkKernel(values, gram))
    return replace(readout, kernel=GaussianKernel(landmarks[indices], gamma))


def fit_linear(
    params: ReadoutParams, context: SearchContext, training: TrainingData, measured: Floats
) -> Readout:
    centre = np.average(measured, axis=0, weights=training.sample_weight)
    readout = _fit_features(params, context, training, measured - centre, orthogonal=False)
    return Readout(readout.coefficients, readout.intercept - centre @ readout.coefficients)


def _fit_features(
    params: ReadoutParams, context: SearchContext, training: TrainingData, features: Floats, orthogonal: bool
) -> Readout:
    if params.name == "svm":
        return _fit_svm(params, context, training, features, dual=False)
    targets = build_target_matrix(training, context)
    weights = training.sample_weight
    mean = np.average(targets, axis=0, weights=weights)
    spectrum = _Spectrum.from_features(
        scale_rows(features, weights), scale_rows(targets - mean, weights), orthogonal and weights is None
    )
    if params.name == "ridge":
        constant = scale_rows(np.ones((len(targets), 1)), weights)
        return Readout(spectrum.compute_coefficients(spectrum.minimise_leave_one_out_error(constant)), mean)
    penalty, variance = spectrum.maximise_likelihood()
    explained = spectrum.directions * np.sqrt(
        variance * spectrum.eigenvalues / (spectrum.eigenvalues + penalty)
    )
    posterior = Posterior(variance, variance * penalty, explained) if context.is_regression else None
    return Readout(spectrum.compute_coefficients(penalty), mean, None, posterior)


def _fit_svm(
    params: ReadoutParams, context: SearchContext, training: TrainingData, matrix: Floats, dual: bool
) -> Readout:
    """One machine per output, on a square kernel if `dual`, and otherwise on features."""
    regression = context.is_regression
    positives = [1] if context.n_outputs == 1 else range(context.n_outputs)
    columns = (
        [training.target] if regression else [1.0 * (training.target == positive) for positive in positives]
    )
    coefficients, intercept = np.zeros((matrix.shape[1], len(columns))), np.zeros(len(columns))
    for output, column in enumerate(columns):
        if not regression and column.min() == column.max():
            intercept[output] = _ABSENT_CLASS_SCORE * (1 - 2 * column[0])
        elif dual:
            from sklearn import svm  # slow to import, and only a search's workers need it

            settings = {"C": params.c, "max_iter": 200 * len(matrix), "kernel": "precomputed"}
            estimator = (
                svm.SVR(epsilon=params.epsilon, **settings)
                if regression
                else svm.SVC(random_state=0, **settings)
            )
            estimator.fit(matrix, column, sample_weight=training.row_weights)
            coefficients[estimator.support_, output], intercept[output] = (
                estimator.dual_coef_[0],
                estimator.intercept_[0],
            )
        else:
            low = column - params.epsilon if regression else np.where(column, 1, -np.inf)
            high = column + params.epsilon if regression else np.where(column, np.inf, -1)
            coefficients[:, output], intercept[output] = fit_linear_svm(
                matrix, low, high, params.c * training.row_weights
            )
    return Readout(coefficients, intercept)


@dataclass(frozen=True)
class _Spectrum:
    """A least-squares problem in the basis that makes every penalty cheap to try."""

    directions: Floats  # features × components
    eigenvalues: Floats  # each component's squared singular value
    left: Floats  # rows × components, orthonormal
    targets: Floats

    @classmethod
    def from_features(cls, features: Floats, targets: Floats, orthogonal: bool) -> _Spectrum:
        if orthogonal:
            directions, eigenvalues = np.eye(features.shape[1]), np.square(features).sum(axis=0)
        else:
            eigenvalues, directions = np.linalg.eigh(features.T @ features)
            retained = eigenvalues > max(1e-12 * eigenvalues[-1], 1e-20)
            directions, eigenvalues = directions[:, retained], eigenvalues[retained]
            features = features @ directions
        return cls(directions, eigenvalues, features / np.sqrt(eigenvalues), targets)

    def compute_coefficients(self, penalty: float) -> Floats:
        gains = np.sqrt(self.eigenvalues) / (self.eigenvalues + penalty)
        return self.directions @ (gains[:, None] * (self.left.T @ self.targets))

    def minimise_leave_one_out_error(self, constant: Floats) -> float:
        """`constant` is the intercept's column, rows × 1."""
        shrinkage = self.eigenvalues[:, None] / (self.eigenvalues[:, None] + _PENALTIES)
        # The intercept has leverage too: it fits what the features leave of a constant.
        unfitted = constant - self.left @ (shrinkage * (self.left.T @ constant))
        unfitted_total = (constant.T @ unfitted).clip(1e-12)
        leverage = np.square(self.left) @ shrinkage + np.square(unfitted) / unfitted_total
        denominators = (1 - leverage).clip(1e-12)
        errors = np.zeros(len(_PENALTIES))
        for target, projected in zip(self.targets.T, (self.left.T @ self.targets).T, strict=True):
            residuals = target[:, None] - self.left @ (shrinkage * projected[:, None])
            residuals -= unfitted * (constant.T @ residuals / unfitted_total)
            errors += np.square(residuals / denominators).sum(axis=0)
        return float(_PENALTIES[errors.argmin()])

    def maximise_likelihood(self) -> tuple[float, float]:
        """The noise-to-signal ratio and the signal variance with the highest marginal likelihood."""
        n_rows = len(self.targets)
        energies = np.square(self.left.T @ self.targets).mean(axis=1)
        rest = max(0.0, np.square(self.targets).mean(axis=1).sum() - energies.sum())
        totals = self.eigenvalues[:, None] + _PENALTIES
        variances = (energies @ (1 / totals) + rest / _PENALTIES) / n_rows + 1e-300
        log_determinants = np.log(totals).sum(axis=0) + (n_rows - len(self.eigenvalues)) * np.log(_PENALTIES)
        best = (n_rows * np.log(variances) + log_determinants).argmin()
        return float(_PENALTIES[best]), float(variances[best])
