"""Trains autoencoders in torch, with a circuit as the bottleneck."""

import itertools
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from aqml._utils.arrays import Floats, Integers
from aqml.export.torch_module import CircuitFunction, create_adjoint_function
from aqml.pipeline.detection.predictor import Autoencoder
from aqml.pipeline.stages import Bypass, Measurement
from aqml_server.training.data import TrainingData
from aqml_server.training.torch_layers import TensorLayer, TorchAdam, apply_layers, convert_layers

# arccos has no finite derivative at ±1, which tanh reaches in floating point.
_MAX_CODE_VALUE = 1 - 1e-9

type TensorFunction = Callable[[torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class _Network:
    encoder: list[TensorLayer]
    bottleneck: TensorFunction
    decoder: list[TensorLayer]
    bottleneck_weights: Sequence[torch.Tensor] = ()

    def train(
        self,
        training: TrainingData,
        batches: Iterable[Integers],
        learning_rate: float,
        compute_loss: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    ) -> None:
        features = torch.tensor(training.features)
        parameters = [*self.bottleneck_weights, *itertools.chain(*self.encoder, *self.decoder)]
        optimiser = TorchAdam(parameters, learning_rate)
        losses = training.start_loss_curve()
        for rows in batches:
            code = torch.tanh(apply_layers(self.encoder, batch := features[rows]))
            optimiser.step(loss := compute_loss(apply_layers(self.decoder, self.bottleneck(code)), batch))
            losses.append(loss.item())
            if time.time() > training.deadline:
                break


def train_autoencoder(
    training: TrainingData,
    encoder_sizes: Sequence[int],
    stage: Measurement | Bypass,
    decoder_sizes: Sequence[int],
    step_count: int,
    batch_rows: int,
    learning_rate: float,
    create_circuit_function: Callable[[Measurement], Any] | None = None,
) -> Autoencoder:
    """Adam on the root-mean-square error. The sizes leave out the input and the output layer.

    `create_circuit_function` replaces the training device, to compare simulators.
    """
    rng, (row_count, width) = training.rng, training.features.shape

    def initialise_uniform(shape: tuple[int, int]) -> tuple[Floats, Floats]:  # as torch.nn.Linear does
        return rng.uniform(-1, 1, shape) / shape[0] ** 0.5, rng.uniform(-1, 1, shape[1]) / shape[0] ** 0.5

    encoder = _create_layers([width, *encoder_sizes], initialise_uniform)
    decoder = _create_layers([*decoder_sizes, width], initialise_uniform)
    network = _Network(encoder, lambda code: code, decoder)
    if isinstance(stage, Measurement):
        weights = torch.tensor(stage.weights, requires_grad=True)
        run_circuit = (
            create_circuit_function(stage)
            if create_circuit_function
            else create_adjoint_function(stage, training.device.with_input_gradients())
        )
        network = _Network(encoder, _bind_circuit(stage, run_circuit, weights), decoder, [weights])
    epochs = (rng.permutation(row_count) for _ in itertools.count())
    batches = (
        order[start : start + batch_rows] for order in epochs for start in range(0, row_count, batch_rows)
    )
    network.train(training, itertools.islice(batches, step_count), learning_rate, _compute_rms_error)
    if isinstance(stage, Measurement):
        stage = stage.__replace__(weights=weights.detach().numpy())
    return Autoencoder(convert_layers(encoder), stage, convert_layers(decoder))


def _compute_rms_error(decoded: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
    return torch.linalg.vector_norm(decoded - batch) / batch.numel() ** 0.5


def _bind_circuit(stage: Measurement, run_circuit: CircuitFunction, weights: torch.Tensor) -> TensorFunction:
    if stage.circuit.has_identity_encoding:
        return lambda code: run_circuit(code, weights)
    return lambda code: run_circuit(stage.circuit.encode(code * _MAX_CODE_VALUE, torch), weights)


def _create_layers(
    sizes: Sequence[int], initialise: Callable[[tuple[int, int]], tuple[Floats, Floats]]
) -> list[TensorLayer]:
    return [
        tuple(torch.tensor(array, requires_grad=True) for array in initialise(shape))
        for shape in itertools.pairwise(sizes)
    ]
