"""Fits the average of several Gaussian processes that share measured values and landmarks."""

import itertools
import time
from collections.abc import Callable

import numpy as np
from scipy.optimize import nnls

from aqml._utils.arrays import Floats, compute_squared_distances
from aqml.pipeline.kernel_ensemble import (
    AngleDecoder,
    KernelEnsemble,
    RampEncoding,
    evaluate_kernel,
)
from aqml.pipeline.readouts import Posterior, Readout
from aqml_server.training.aggregates import compute_quantile_means, create_landmarks, round_limits_outward
from aqml_server.training.gaussian_process import (
    JITTER,
    LEAVE_ONE_OUT_ROWS,
    FittedProcess,
    ProcessData,
    ProcessPrior,
    fit_process,
)
from aqml_server.training.kernel_readouts import MAX_LANDMARKS
from aqml_server.training.metric_learning import Covariance, KernelSpec, MarginalLikelihoodLoss
from aqml_server.training.whitening import compute_covariance, compute_whitening

# A smooth kernel, a rough one that follows the nearest rows, and one that splits on thresholds as trees do.
KERNEL_SPECS = (
    KernelSpec("matern", reads_ramps=False, is_additive=True),
    KernelSpec("laplace", reads_ramps=False, is_additive=False),
    KernelSpec("gaussian", reads_ramps=True, is_additive=True),
)
# On principal components, for boundaries that are oblique to the columns.
_ROTATED_SPEC = KernelSpec("gaussian", reads_ramps=False, is_additive=False)
_MAX_RAMPS, _MIN_RAMPS_PER_FEATURE, _MAX_RAMPS_PER_FEATURE = 320, 3, 8
_MIN_RAMP_WIDTH = 0.12  # in standard deviations
# In radians. A feature that varies less is constant but for shot noise.
_MIN_FEATURE_STD = 0.1
_METRIC_ROWS = 8000
# A kernel on rotated features is added up to this many. With more, it gains too little for its time.
_MAX_ROTATED_FEATURES = 12
_MIN_COMPONENT_VARIANCE = 1e-3  # so that shot noise is not amplified
_POSTERIOR_LANDMARKS = 200
# Leave-one-out errors flatter a kernel whose metric was fitted to the same rows, so they set only half its weight.
_FITTED_WEIGHT_FRACTION = 0.5

type LossMinimiser = Callable[[MarginalLikelihoodLoss, int], Floats]  # takes the loss and its row count


def fit_kernel_ensemble(
    measured: Floats,
    decoder: AngleDecoder,
    targets: Floats,
    class_weights: Floats | None,
    minimise: LossMinimiser,
    stores_rows: bool,
    deadline: float,
    sample_weight: Floats | None = None,
) -> Readout:
    """Every prefix of the rows is a stratified sample. Memory is linear in their number.

    class_weights: None for a regression. Otherwise rows × classes, with each row's weight in its class's column.
    """
    features = decoder(measured)
    mean = np.average(targets, axis=0, weights=sample_weight)
    std = float(np.sqrt(np.average(np.square(targets - mean), axis=0, weights=sample_weight).mean())) or 1.0
    targets = (targets - mean) / std
    sample = features[:_METRIC_ROWS]
    feature_stds = _compute_feature_stds(sample)
    ramps = _fit_ramps(sample, feature_stds)
    metric_weights = None if sample_weight is None else sample_weight[:_METRIC_ROWS]
    priors = _learn_priors(sample, feature_stds, ramps, targets[:_METRIC_ROWS], minimise, metric_weights)
    landmarks = features[:MAX_LANDMARKS] if stores_rows else _create_landmarks(features, feature_stds, priors)
    # So that the first landmarks cover the rows as well as any others.
    landmarks = np.random.default_rng(0).permutation(landmarks)
    data = ProcessData(features, ramps, landmarks, targets, mean, std, class_weights, sample_weight)
    members: list[FittedProcess] = []
    for prior in priors:
        if not members or time.time() < deadline:
            members.append(fit_process(prior, data))
    first_rows = slice(LEAVE_ONE_OUT_ROWS)
    leave_one_out = np.stack(
        [data.scale_rows(member.leave_one_out, first_rows) for member in members], axis=-1
    )
    first_targets = data.scale_rows(targets[first_rows], first_rows)
    member_weights = _fit_member_weights(leave_one_out, first_targets)
    weighted = list(zip(member_weights, members, strict=True))
    coefficients = np.vstack(
        [
            *(weight * member.kernel_coefficients for weight, member in weighted),
            np.sum([weight * member.ramp_coefficients for weight, member in weighted], axis=0),
        ]
    )
    intercept = np.sum([weight * member.intercept for weight, member in weighted], axis=0)
    posterior = None
    if class_weights is None:
        squared_error = float(np.mean(np.square(leave_one_out @ member_weights - first_targets)))
        posterior = _fit_posterior(
            members[0], sample, landmarks[:_POSTERIOR_LANDMARKS], squared_error * std**2
        )
    ensemble = KernelEnsemble(decoder, ramps, landmarks, tuple(member.kernel for member in members))
    return Readout(coefficients, intercept, None, posterior, ensemble)


def _learn_priors(
    features: Floats,
    feature_stds: Floats,
    ramps: RampEncoding,
    targets: Floats,
    minimise: LossMinimiser,
    sample_weight: Floats | None,
) -> list[ProcessPrior]:
    def learn_covariance(
        spec: KernelSpec, inputs: Floats, stds: Floats, encoding: RampEncoding
    ) -> Covariance:
        loss = MarginalLikelihoodLoss(spec, inputs, stds, encoding, targets, sample_weight)
        return loss.build_covariance(minimise(loss, len(inputs)))

    priors = [
        ProcessPrior(spec, learn_covariance(spec, features, feature_stds, ramps)) for spec in KERNEL_SPECS
    ]
    if 1 < features.shape[1] <= _MAX_ROTATED_FEATURES:
        rotation = compute_whitening(
            compute_covariance(features / feature_stds), _MIN_COMPONENT_VARIANCE, strength=0.5
        )
        projection = rotation / feature_stds[:, None]
        components = features @ projection
        stds = np.full(len(feature_stds), components.std(axis=0).mean().clip(_MIN_FEATURE_STD))
        # The spec has no additive term, so this one ramp has no effect.
        unused_ramp = RampEncoding(np.zeros(1, dtype=np.int64), np.zeros(1), np.ones(1))
        covariance = learn_covariance(_ROTATED_SPEC, components, stds, unused_ramp)
        priors.append(ProcessPrior(_ROTATED_SPEC, covariance, projection))
    return priors


def _create_landmarks(features: Floats, feature_stds: Floats, priors: list[ProcessPrior]) -> Floats:
    """Rows are grouped by their distance in the learned metrics."""
    variances = [
        prior.covariance.input_variances
        for prior in priors
        if not prior.spec.reads_ramps and prior.projection is None
    ]
    scales = np.sqrt(np.sum([values / (values @ feature_stds**2) for values in variances], axis=0))
    return create_landmarks(features[: 5 * MAX_LANDMARKS] * scales, MAX_LANDMARKS) / scales


def _compute_feature_stds(features: Floats) -> Floats:
    """A two-valued feature gets half its range: by its own deviation a rare category would outweigh any number."""
    low, extent = features.min(axis=0), np.ptp(features, axis=0).clip(1e-6)
    is_binary = (np.abs((features - low) / extent - 0.5) > 0.35).mean(axis=0) > 0.99
    return np.where(is_binary, extent / 2, features.std(axis=0)).clip(_MIN_FEATURE_STD)


def _fit_ramps(features: Floats, feature_stds: Floats) -> RampEncoding:
    ramp_count = int(np.clip(_MAX_RAMPS // features.shape[1], _MIN_RAMPS_PER_FEATURE, _MAX_RAMPS_PER_FEATURE))
    lows, highs = round_limits_outward(features.min(axis=0), features.max(axis=0))
    quantiles = compute_quantile_means(features, 4 * ramp_count)
    inner_knots = quantiles[(np.arange(1, ramp_count) * len(quantiles)) // ramp_count]
    ramps = []
    for source, (low, high, std) in enumerate(zip(lows, highs, feature_stds, strict=True)):
        min_width, knots = _MIN_RAMP_WIDTH * std, [low]
        # Two values need one ramp. Any more would model the shot noise around them.
        for knot in inner_knots[:, source] if std < 0.4 * (high - low) else ():
            if knot - knots[-1] > min_width and high - knot > min_width:
                knots.append(knot)
        ramps += [(source, *ends) for ends in itertools.pairwise([*knots, max(high, low + min_width)])]
    sources, low_ends, high_ends = np.array(ramps).T
    return RampEncoding(sources.astype(np.int64), low_ends.copy(), high_ends.copy())


def _fit_member_weights(predictions: Floats, targets: Floats) -> Floats:
    """`predictions` are rows × outputs × members. Non-negative least squares, shrunk towards equal weights."""
    weights = nnls(predictions.reshape(targets.size, -1), targets.ravel())[0] + 1e-12
    return _FITTED_WEIGHT_FRACTION * weights / weights.sum() + (1 - _FITTED_WEIGHT_FRACTION) / len(weights)


def _fit_posterior(
    member: FittedProcess, features: Floats, landmarks: Floats, squared_error: float
) -> Posterior:
    """The variance of the first kernel's process, scaled so that its mean is the leave-one-out `squared_error`."""
    kernel, signal, noise = member.kernel, member.covariance.signal, member.covariance.noise
    landmarks = landmarks * kernel.scales
    eigenvalues, vectors = np.linalg.eigh(
        evaluate_kernel(kernel.kind, compute_squared_distances(landmarks, landmarks))
    )
    whitening = vectors[:, eigenvalues > JITTER] / np.sqrt(eigenvalues[eigenvalues > JITTER])
    whitened = (
        evaluate_kernel(kernel.kind, compute_squared_distances(features * kernel.scales, landmarks))
        @ whitening
    )
    eigenvalues, vectors = np.linalg.eigh(whitened.T @ whitened)
    explained = vectors * np.sqrt(signal * eigenvalues.clip(0) / (eigenvalues.clip(0) + noise / signal))
    mean_variance = signal + noise - float(np.square(whitened @ explained).sum(axis=1).mean())
    scale = squared_error / mean_variance
    return Posterior(signal * scale, noise * scale, whitening @ explained * np.sqrt(scale))
