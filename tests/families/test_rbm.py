import itertools

import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

from aqml.export import to_bqm
from aqml_server.families.clustering.binary_encoder import ReconstructionLoss
from aqml_server.training.boltzmann_machine import BoltzmannMachine
from tests import support

VISIBLE_STATES, HIDDEN_STATES = (np.array(list(itertools.product([0.0, 1.0], repeat=n))) for n in (4, 3))


def compute_energies(machine):
    """Return E(v, h) = -a·v - b·h - vᵀWh, with shape (visible states, hidden states)."""
    interaction_terms = VISIBLE_STATES @ machine.hidden.weights @ HIDDEN_STATES.T
    return (
        -(VISIBLE_STATES @ machine.visible_bias)[:, None]
        - HIDDEN_STATES @ machine.hidden.bias
        - interaction_terms
    )


@pytest.fixture
def machine():
    rng = np.random.default_rng(0)
    machine = BoltzmannMachine(4, 3, rng)
    for parameter in (machine.visible_bias, machine.hidden.weights, machine.hidden.bias):
        parameter[:] = rng.normal(size=parameter.shape)
    return machine


def test_bqm_energies_match_the_rbm_energies(machine):
    states = [[*v, *h] for v in VISIBLE_STATES for h in HIDDEN_STATES]
    names = ["v0", "v1", "v2", "v3", "h0", "h1", "h2"]
    bqm_energies = to_bqm(machine.visible_bias, machine.hidden).energies((states, names))
    np.testing.assert_allclose(bqm_energies, compute_energies(machine).ravel(), atol=1e-12)


def test_annealing_samples_match_the_exact_distribution(machine):
    counts = np.bincount((machine.sample_by_annealing(8000) @ [8, 4, 2, 1]).astype(int), minlength=16)
    expected_probabilities = softmax(logsumexp(-compute_energies(machine), axis=1))
    assert np.abs(counts / 8000 - expected_probabilities).sum() / 2 < 0.03


@pytest.mark.parametrize("annealing", [False, True])
def test_training_increases_the_data_likelihood(annealing):
    machine = BoltzmannMachine(4, 3, np.random.default_rng(0))
    machine.train(VISIBLE_STATES[[3, 12]], epochs=60, annealing=annealing)
    assert softmax(logsumexp(-compute_energies(machine), axis=1))[[3, 12]].sum() > 0.7
    assert machine.sampler_calls == 240 * annealing


def test_sampler_calls_are_part_of_the_cost():
    adapter = support.create_adapter(support.make_cluster_data()[0], families="rbm", n_epochs=2)
    settings = adapter.suggest_settings({"family": "rbm", "trainer": "annealing"})
    assert (
        adapter.fit(
            adapter.resolve_params(settings), np.arange(100), 100, np.random.default_rng(0)
        ).cost.sampler_calls
        == 8
    )


def test_rbm_clusters_unseen_images():
    digits = load_digits(n_class=2)
    model = support.run_search(digits.images[:260], families="rbm", n_clusters=2, n_trials=3, n_seeds=1)
    assert adjusted_rand_score(digits.target[260:], model.predict(digits.images[260:])) > 0.8
    assert len(model.to_bqm().variables) == model.settings["code_bits"] + model.settings["hidden_units"]


@pytest.mark.parametrize("sizes", [[3, 5], [3, 6, 6, 4]])
def test_the_binary_encoder_has_the_straight_through_gradient_of_torch(sizes):
    import torch

    rng = np.random.default_rng(0)
    features = rng.normal(size=(20, 3))
    loss = ReconstructionLoss(features, sizes)
    parameters = rng.normal(size=sum((height + 1) * width for height, width in loss.shapes))
    layers = [
        [torch.tensor(array, requires_grad=True) for array in (layer.weights, layer.bias)]
        for layer in loss.unpack_layers(parameters)
    ]
    values = torch.tensor(features)
    for index, (weights, bias) in enumerate(layers):
        values = values.tanh() if index else values
        if index == len(sizes) - 1:
            values = values + (values.sign() - values).detach()
        values = values @ weights + bias
    expected = torch.nn.functional.mse_loss(values, torch.tensor(features))
    expected_gradients = torch.autograd.grad(expected, [tensor for layer in layers for tensor in layer])
    value, gradient = loss.gradient(parameters, np.arange(20))
    assert value == pytest.approx(expected.item())
    np.testing.assert_allclose(gradient, np.concatenate([part.ravel() for part in expected_gradients]))
