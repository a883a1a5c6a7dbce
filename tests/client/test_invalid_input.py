"""Invalid input raises an AqmlError that names its cause."""

import numpy as np
import pandas as pd
import pytest

import aqml
from tests import support
from tests.servers import find_free_port

X, Y = support.load_iris()


def copy_with_value(value):
    modified = X.copy()
    modified[3, 1] = value
    return modified


@pytest.mark.slow  # find_model starts a local service before it reads the table
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([], []), "empty"),
        ((pd.DataFrame({"a": [], "b": []}), "b"), "empty"),
        ((X, np.zeros(150)), "only one class"),
        ((X, Y[:-1]), "150 rows but y has 149"),
        ((copy_with_value(np.inf), Y), "infinite.*row 4"),
        ((X, copy_with_value(-np.inf)[:, 1]), "infinite"),
        ((support.WINE, "cultiver"), "Did you mean 'cultivar'"),
        (("nowhere.csv", "y"), "Cannot read nowhere.csv"),
        ((X[::20], Y[::20]), "at least 10"),
        ((X[:, 0], Y), "one dimension"),
        (([[1, 2], [3]], [0, 1]), "rows of one length"),
        ((np.ones((150, 2)), Y), "No column remains.*constant"),
    ],
)
def test_invalid_data_raises_data_error(arguments, cause):
    with pytest.raises(aqml.DataError, match=cause):
        aqml.find_model(*arguments)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"n_trails": 3}, "Did you mean 'n_trials'"),
        ({"n_trials": 0}, "n_trials=0 is not valid"),
        ({"time_limit": "soon"}, "time_limit='soon'"),
        ({"max_qubits": 157}, "<= 156"),
        ({"min_score": float("nan")}, "finite"),
        ({"task": "clasification"}, "Did you mean 'classification'"),
        ({"families": "qnm"}, "Did you mean 'qnn'"),
        ({"families": []}, "empty"),
        ({"families": "rbm"}, "does clustering"),
        ({"layers": "sim20"}, "Unknown layer"),
        ({"metric": "acuracy"}, "Did you mean 'accuracy'"),
        ({"metric": "r2"}, "not for classification"),
        ({"metric": "f1"}, "cannot score this target"),
        ({"n_clusters": 3}, "is for clustering"),
        ({"cv": "random"}, "number of folds"),
    ],
)
def test_invalid_option_raises_option_error(options, cause):
    with pytest.raises(aqml.OptionError, match=cause):
        support.create_adapter(X, Y, **options)


@pytest.mark.slow
def test_service_error_keeps_its_class_on_the_client():
    with pytest.raises(aqml.OptionError, match="Did you mean 'qnn'"):
        aqml.find_model(X, Y, families="qnm", verbose=False)


def test_unreachable_server_raises_server_unavailable_error():
    address = f"127.0.0.1:{find_free_port()}"
    with pytest.raises(aqml.ServerUnavailableError, match=f"Cannot reach an aqml server at {address}"):
        aqml.find_model(X, Y, server=address, token="any")


@pytest.mark.parametrize("address", ["lab", "http://lab:1", "lab:port", "a@lab:1"])
def test_malformed_address_raises_option_error(address):
    with pytest.raises(aqml.OptionError, match="HOST:PORT"):
        aqml.Client(address)
