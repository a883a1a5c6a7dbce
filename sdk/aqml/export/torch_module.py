"""A circuit as a trainable torch module."""

from collections.abc import Callable
from typing import Any

import torch

from aqml._utils.arrays import Floats
from aqml.pipeline.stages import Measurement, Overlap

type CircuitFunction = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


class CircuitModule(torch.nn.Module):
    """Maps (…, inputs) to (…, outputs). It computes in float64 and returns its input's dtype."""

    def __init__(self, run: CircuitFunction, weights: Floats) -> None:
        super().__init__()
        self._run = run
        self.weights = torch.nn.Parameter(torch.tensor(weights))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        inputs = torch.as_tensor(inputs)
        outputs = self._run(inputs.reshape(-1, inputs.shape[-1]).double(), self.weights.double())
        output_dtype = inputs.dtype if inputs.is_floating_point() else torch.float64
        return outputs.reshape(*inputs.shape[:-1], outputs.shape[-1]).to(output_dtype)


class _AdjointFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, differentiate: Any, inputs: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        values, ctx.pull_back = differentiate(inputs.numpy(force=True), weights.numpy(force=True))
        ctx.weights_device = weights.device
        return torch.from_numpy(values).to(inputs.device)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, cotangent: torch.Tensor) -> tuple[None, torch.Tensor, torch.Tensor]:
        input_gradients, weight_gradients = map(torch.from_numpy, ctx.pull_back(cotangent.numpy(force=True)))
        return (
            None,
            input_gradients[: len(cotangent)].to(cotangent.device),
            weight_gradients.to(ctx.weights_device),
        )


def create_adjoint_function(stage: Measurement | Overlap, simulator: Any) -> CircuitFunction:
    def differentiate(inputs: Floats, weights: Floats) -> Any:
        if isinstance(stage, Overlap):
            return simulator.differentiate_overlaps(stage.circuit, inputs, stage.stored, weights)
        return simulator.differentiate(stage.circuit, stage.observables, inputs, weights)

    return lambda inputs, weights: _AdjointFunction.apply(differentiate, inputs, weights)
