"""An autoencoder whose code is binary. NumPy trains it in less time than torch takes to import."""

import itertools
import time
from collections.abc import Sequence

import numpy as np

from aqml._utils.arrays import Floats, Integers
from aqml.pipeline.stages import Dense
from aqml_server.families.optimisers import Adam
from aqml_server.training.data import TrainingData

_BATCH_ROWS, _STEPS_PER_EPOCH, _LEARNING_RATE, _MOMENTUM = 128, 4, 0.02, 0.9


class ReconstructionLoss:
    """The mean squared error, with tanh between layers. The code's sign has the straight-through gradient."""

    def __init__(self, features: Floats, encoder_sizes: Sequence[int]) -> None:
        self._features, self._code_index = features, len(encoder_sizes) - 1
        self.shapes = list(itertools.pairwise([*encoder_sizes, *encoder_sizes[-2::-1]]))

    def unpack_layers(self, parameters: Floats) -> list[Dense]:
        """Each layer's weights are followed by its bias."""
        ends = np.cumsum([(height + 1) * width for height, width in self.shapes])
        blocks = zip(np.split(parameters, ends[:-1]), self.shapes, strict=True)
        matrices = [block.reshape(-1, width) for block, (_, width) in blocks]
        return [Dense(matrix[:-1], matrix[-1]) for matrix in matrices]

    def value(self, parameters: Floats, rows: Integers) -> float:
        return self.gradient(parameters, rows)[0]

    def gradient(self, parameters: Floats, rows: Integers) -> tuple[float, Floats]:
        layers, inputs = self.unpack_layers(parameters), [self._features[rows]]
        slopes = [np.ones(1)]
        for index, layer in enumerate(layers[:-1], start=1):
            activations = np.tanh(layer(inputs[-1]))
            slopes.append(1 - np.square(activations))
            inputs.append(np.sign(activations) if index == self._code_index else activations)
        errors = layers[-1](inputs[-1]) - inputs[0]
        upstream, gradients = 2 * errors / errors.size, []
        for layer, layer_inputs, slope in zip(layers[::-1], inputs[::-1], slopes[::-1], strict=True):
            gradients += [upstream.sum(axis=0), (layer_inputs.T @ upstream).ravel()]
            upstream = upstream @ layer.weights.T * slope
        return float(np.square(errors).mean()), np.concatenate(gradients[::-1])


def train_binary_encoder(
    training: TrainingData, bit_count: int, depth: int, epochs: int
) -> tuple[Dense, ...]:
    rng, (row_count, column_count) = training.rng, training.features.shape
    loss = ReconstructionLoss(training.features, [column_count, *[2 * bit_count] * (depth - 1), bit_count])
    parameters = np.concatenate(
        [
            np.append(rng.normal(0, height**-0.5, height * width), np.zeros(width))
            for height, width in loss.shapes
        ]
    )
    optimiser, losses = Adam(rng, _LEARNING_RATE, _MOMENTUM), training.start_loss_curve("encoder")
    for _ in range(epochs * _STEPS_PER_EPOCH):
        value, parameters = optimiser.step(loss, parameters, rng.integers(row_count, size=_BATCH_ROWS))
        losses.append(value)
        if time.time() > training.deadline:
            break
    return tuple(loss.unpack_layers(parameters)[:depth])
