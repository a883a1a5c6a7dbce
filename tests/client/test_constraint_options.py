"""The options that constrain a search: their validation, their wire form and their flags."""

import numpy as np
import pytest

import aqml
from aqml.cli import flags
from aqml.options import Options
from aqml.rpc.converters import decode_options, encode_options
from aqml.v1 import search_pb2 as pb
from tests import support

CONSTRAINTS = {
    "min_qubits": 2,
    "max_weights": 0,
    "max_two_qubit_gates": 0,
    "coupling_map": "line",
    "require_entanglement": True,
    "preprocessing": "none",
}


@pytest.mark.parametrize(
    "keywords",
    [
        *({name: value} for name, value in CONSTRAINTS.items()),
        {"coupling_map": np.array([[0, 1], [2, 1]])},
        {"shots": "exact"},
    ],
    ids=str,
)
def test_option_is_unchanged_by_the_wire(keywords):
    options = Options.from_keywords(keywords)
    message = pb.SearchOptions.FromString(encode_options(options).SerializeToString())
    assert decode_options(message) == options != Options()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"min_qubits": 5, "max_qubits": 4}, "min_qubits=5 exceeds max_qubits=4"),
        ({"min_qubits": 3, "coupling_map": [(0, 1)]}, "the 2 qubits of coupling_map"),
        ({"require_entanglement": True, "max_two_qubit_gates": 0}, "max_two_qubit_gates=0 excludes"),
        ({"require_entanglement": True, "max_qubits": 1}, "max_qubits=1 excludes"),
        ({"coupling_map": [(1, 1)]}, "to itself"),
        ({"coupling_map": [(0, 1, 2)]}, "coupling_map"),
        ({"coupling_map": []}, "coupling_map"),
        ({"coupling_map": "grid"}, "ring"),
        ({"shots": "many"}, "Or give a number"),
        ({"preprocessing": "pca"}, "columnwise"),
        ({"max_weights": -1}, "max_weights=-1"),
        ({"shots": "exact", "device": "fake:manila"}, "needs the simulator"),
    ],
    ids=str,
)
def test_invalid_constraint_is_refused(keywords, message):
    with pytest.raises(aqml.OptionError, match=message):
        Options.from_keywords(keywords)


def test_coupling_map_flag_is_a_name_or_edges():
    assert flags.parse_coupling_map("ring") == "ring"
    assert flags.parse_coupling_map("0-1, 12-2") == [(0, 1), (12, 2)]
    with pytest.raises(aqml.OptionError, match="0-1,1-2"):
        flags.parse_coupling_map("0,1")


def test_exact_shots_add_no_noise():
    X, y = support.load_iris()
    adapter = support.create_adapter(X, y, shots="exact", families="projected_kernel")
    params, rows = adapter.resolve_params(adapter.build_portfolio()[0]), adapter.sample_rows
    first, second = (adapter.fit(params, rows, 60, np.random.default_rng(seed)) for seed in (0, 1))
    np.testing.assert_array_equal(first.predictor.readout.coefficients, second.predictor.readout.coefficients)
    assert first.cost.shots == 1024
