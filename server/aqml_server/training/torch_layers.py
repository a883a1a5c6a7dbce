"""Stacks of linear layers as bare tensors, which step faster than torch modules at these sizes."""

from typing import Any

import torch
from torch.optim.adam import adam

from aqml.pipeline.stages import Dense

_ADAM_DEFAULTS: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "weight_decay": 0,
    "amsgrad": False,
    "maximize": False,
}

type TensorLayer = tuple[torch.Tensor, ...]  # weights and bias


def apply_layers(layers: list[TensorLayer], rows: torch.Tensor) -> torch.Tensor:
    """With tanh between the layers."""
    for index, (weights, bias) in enumerate(layers):
        rows = torch.addmm(bias, torch.tanh(rows) if index else rows, weights)
    return rows


def convert_layers(layers: list[TensorLayer]) -> tuple[Dense, ...]:
    return tuple(Dense(weights.detach().numpy(), bias.detach().numpy()) for weights, bias in layers)


class TorchAdam:
    """torch's own update, without torch.optim.Adam, which takes two seconds to import a compiler."""

    def __init__(self, parameters: list[torch.Tensor], rate: float) -> None:
        self._parameters, self._rate = parameters, rate
        self._means, self._second_moments = (
            [torch.zeros_like(part) for part in parameters] for _ in range(2)
        )
        self._counts = [torch.zeros(()) for _ in parameters]

    def step(self, loss: torch.Tensor) -> None:
        gradients = [
            gradient.contiguous()
            for gradient in torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        ]
        with torch.no_grad():
            adam(
                self._parameters,
                gradients,
                self._means,
                self._second_moments,
                [],
                self._counts,
                fused=True,
                lr=self._rate,
                **_ADAM_DEFAULTS,
            )
