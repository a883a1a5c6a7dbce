"""The one prediction path, used in the search and by the finished model."""

from collections.abc import Callable

import msgspec
import numpy as np

from aqml._utils.arrays import Floats, split_rows
from aqml.circuit import Executor
from aqml.pipeline.extrapolation import Extrapolation
from aqml.pipeline.kernel_ensemble import KernelEvaluator, evaluate_kernel
from aqml.pipeline.preprocessing import Preprocessor
from aqml.pipeline.readouts import Posterior, Readout
from aqml.pipeline.stages import Measurement, Stage

_BYTES_AT_ONCE = 16 << 20
_MAX_LOG_TARGET = 230.0  # of 1e100, the largest value that a table may hold


class ModelPredictor(msgspec.Struct, frozen=True, eq=False):
    preprocessor: Preprocessor
    stage: Stage
    readout: Readout
    extrapolation: Extrapolation | None = None  # of a regressor
    has_log_target: bool = False  # whether the readout gives the target's logarithm

    def run(self, values: Floats, executor: Executor, finish: Callable[[Floats], Floats]) -> Floats:
        """Apply `finish` to the measured values, a bounded number of rows at a time."""
        stage = self.stage
        value_count = len(stage.observables if isinstance(stage, Measurement) else self.readout.coefficients)
        width = max(len(self.preprocessor.expansion.sources), value_count)
        chunks = split_rows(len(values), 8 * width, _BYTES_AT_ONCE)
        return np.concatenate(
            [finish(self.stage(self.preprocessor(values[rows]), executor)) for rows in chunks]
        )

    def compute_scores(
        self, values: Floats, executor: Executor, evaluate: KernelEvaluator = evaluate_kernel
    ) -> Floats:
        scores = self.run(values, executor, lambda measured: self.readout(measured, evaluate))
        if self.has_log_target:
            scores = np.exp(scores.clip(max=_MAX_LOG_TARGET))
        if self.extrapolation and (ranges := self.preprocessor.ranges):
            scores[:, 0] = self.extrapolation.adjust_predictions(scores[:, 0], values, ranges)
        return scores

    def compute_stds(self, values: Floats, executor: Executor, posterior: Posterior) -> Floats:
        """The standard deviation of a new observation at each row."""
        stds = self.run(values, executor, lambda measured: self.readout.compute_stds(measured, posterior))
        if self.has_log_target:  # the standard deviation of a log-normal distribution with this mean
            stds = np.exp(self.run(values, executor, self.readout)[:, 0]) * np.sqrt(np.expm1(np.square(stds)))
        if self.extrapolation and (ranges := self.preprocessor.ranges):
            variances = self.extrapolation.compute_variances(
                values, ranges, lambda rows: self.compute_scores(rows, executor)[:, 0]
            )
            return np.sqrt(np.square(stds) + variances)
        return stds
