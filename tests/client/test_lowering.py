import functools

import numpy as np
import pennylane as qml
import pytest

import aqml
from aqml.circuit import NumpySimulator
from aqml.circuit.library.lowering import lower_templates


def apply_product_embedding(features, wires):
    for wire in wires:
        qml.RY(2 * features[wire] + 0.5, wire)
        qml.PhaseShift(features[wire] * features[0], wire)
    qml.SWAP(wires[:2])


def apply_chebyshev_embedding(features, wires):
    for wire in wires:
        qml.RX((wire + 1) * np.arccos(features[wire]), wire)


def apply_toffoli_layer(weights, wires):
    for wire in wires:
        qml.RY(weights[wire], wire)
    qml.Toffoli(wires[:3])


def assert_lowered(template, role, apply_template):
    [name], templates = lower_templates([template], role, 3)
    block, rng = templates[name][3], np.random.default_rng(1)
    features, weights = rng.uniform(-1, 1, 3), rng.normal(size=block.n_weights)
    actual = NumpySimulator().states(block, block.encode(features[None]), weights)[0]
    expected = qml.QNode(
        lambda: (apply_template(features, weights), qml.state())[1], qml.device("default.qubit", wires=3)
    )()
    assert abs(np.vdot(actual, expected)) == pytest.approx(1, abs=1e-9)


@pytest.mark.parametrize(
    "template",
    [
        qml.AngleEmbedding,
        functools.partial(qml.AngleEmbedding, rotation="Y"),
        qml.IQPEmbedding,
        apply_product_embedding,
        apply_chebyshev_embedding,
    ],
)
def test_lowered_embeddings_match_pennylane(template):
    assert_lowered(template, "embedding", lambda features, _: template(features, wires=[0, 1, 2]))


@pytest.mark.parametrize(
    ("template", "shape"),
    [(qml.StronglyEntanglingLayers, (1, 3, 3)), (qml.BasicEntanglerLayers, (1, 3)), (apply_toffoli_layer, 3)],
)
def test_lowered_layers_match_pennylane(template, shape):
    assert_lowered(template, "layer", lambda _, weights: template(weights.reshape(shape), wires=[0, 1, 2]))


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        (lambda x, wires: qml.RX(np.tanh(x[0]), 0), "is not a sum"),
        (lambda x, wires: (qml.RX if x[0] > 0 else qml.RY)(x[0], 0), "change with the values"),
        (lambda x, wires: (qml.RX(x[0], 0), qml.expval(qml.Z(0))), "it measures"),
        (lambda x, wires: qml.Hadamard(0), "no gate depends"),
        (lambda x, wires: qml.BitFlip(0.1, 0), "not made of gates"),
    ],
)
def test_an_unsupported_template_raises_an_error_with_the_cause(template, cause):
    with pytest.raises(aqml.OptionError, match=f"cannot be lowered.*{cause}"):
        lower_templates([template], "embedding", 2)


def test_templates_are_lowered_only_at_state_vector_widths():
    [name], templates = lower_templates([qml.AngleEmbedding], "embedding", 156)
    assert list(templates[name]) == list(range(1, 17))
