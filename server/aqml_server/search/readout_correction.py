"""Trains a finalist on the simulator, and corrects its readout for what a device measures."""

import copy
import functools
import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from aqml._utils.arrays import Floats, Integers
from aqml.circuit.experiments import CallbackExecutor, Experiment, replay_experiments
from aqml.pipeline.stages import CircuitStage, Measurement
from aqml_server.search.history import CompletedTrial
from aqml_server.simulators.device_response import DeviceResponse
from aqml_server.simulators.metering import MeteredDevice
from aqml_server.simulators.noise import compute_attenuation
from aqml_server.tasks.model import ModelAdapter, ModelFit

# Dividing by a smaller gain would mostly amplify noise.
_MIN_INVERTED_GAIN = 0.5


class Finalist:
    """Constructing one trains it on `rows`, and records its experiments so that the fit can be replayed."""

    def __init__(self, adapter: ModelAdapter, trial: CompletedTrial, rows: Integers) -> None:
        self._adapter, self.trial, self._rows = adapter, trial, rows
        self.shots = trial.cost_estimate.cost.shots
        # The experiments before the pass that the readout is fitted to, with their values.
        self._training_pass: list[tuple[Experiment, Floats]] = []
        self.readout_pass: list[Experiment] = []
        self.simulated_fit = (
            self._fit_and_record() if trial.params.family.has_readout_pass else self._fit(None)
        )
        self.fit = self.simulated_fit
        self.response: DeviceResponse | None = None
        # Whether `fit` has learnt from the device what `response` cannot reproduce in another fit.
        self.is_fitted_on_device = False
        self.score_drop = 0.0

    def create_simulated_device(self) -> MeteredDevice:
        return self._adapter.create_device(self._adapter.create_rng(), shots=self.shots)

    def create_modelled_device(self) -> CallbackExecutor:
        """Return an executor that simulates the measured response of the device."""
        assert self.response
        rng = self._adapter.create_rng()
        return CallbackExecutor(functools.partial(self.response.simulate, shots=self.shots, rng=rng))

    def apply_response(self, response: DeviceResponse) -> None:
        """Fit the readout again to all rows, with the values that `response` predicts for them."""
        self.response = response
        if self.readout_pass:
            self.fit = self._replay_fit(list(map(self.create_modelled_device().run, self.readout_pass)))
        else:
            self.fit = self._invert_response(self.simulated_fit)

    def apply_measurements(self, values: Sequence[Floats]) -> None:
        """Fit the readout again to the device's own `values` of `readout_pass`."""
        self.fit, self.is_fitted_on_device = self._replay_fit(values), True

    def discard_correction(self) -> None:
        self.fit, self.response, self.is_fitted_on_device = self.simulated_fit, None, False

    def refit_with_test_rows(self, max_rows: int) -> ModelFit:
        params = self.trial.params
        if self.response and self.readout_pass:
            return self._adapter.refit(params, max_rows, math.inf, self.create_modelled_device())
        return self._invert_response(self._adapter.refit(params, max_rows, math.inf))

    def _fit(self, executor: CallbackExecutor | None) -> ModelFit:
        adapter, rows = self._adapter, self._rows
        return adapter.fit(self.trial.params, rows, len(rows), adapter.create_rng(), executor=executor)

    def _fit_and_record(self) -> ModelFit:
        simulator, recorded = self.create_simulated_device(), self._training_pass

        def record_experiment(experiment: Experiment) -> Floats:
            recorded.append((experiment, values := simulator.run(experiment)))
            return values.copy()

        fit = self._fit(CallbackExecutor(record_experiment))
        stage = fit.predictor.stage
        # An optimiser such as SPSA derives each experiment from the last one's values, so its experiments
        # cannot be replaced. Only the trailing ones, at the final weights, take the device's values.
        while (
            recorded
            and isinstance(stage, CircuitStage)
            and np.array_equal(recorded[-1][0].weights, stage.weights)
        ):
            self.readout_pass.insert(0, recorded.pop()[0])
        return fit

    def _replay_fit(self, readout_values: Sequence[Floats]) -> ModelFit:
        training_pass = [(experiment, values.copy()) for experiment, values in self._training_pass]
        return replay_experiments(
            self._fit, [*training_pass, *zip(self.readout_pass, readout_values, strict=True)]
        )

    def _invert_response(self, fit: ModelFit) -> ModelFit:
        """Make a linear readout give, for the device's values, the scores that it was validated with."""
        stage, readout, profile = fit.predictor.stage, fit.predictor.readout, self._adapter.profile
        if not (self.response and profile and isinstance(stage, Measurement)):
            return fit
        if readout.kernel or readout.ensemble:
            return fit
        gains, offsets, _ = self.response.get_parameters(stage.observables)
        scales = compute_attenuation(profile, stage.circuit, stage.observables)[0] / gains.clip(
            _MIN_INVERTED_GAIN
        )
        corrected = replace(
            readout,
            coefficients=readout.coefficients * scales[:, None],
            intercept=readout.intercept - (offsets * scales) @ readout.coefficients,
        )
        return copy.replace(fit, predictor=replace(fit.predictor, readout=corrected))
