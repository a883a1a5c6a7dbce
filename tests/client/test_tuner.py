import numpy as np
import pytest

import aqml
from tests import support

X, Y = support.load_iris()


@pytest.mark.slow
@pytest.mark.parametrize("family", ["qnn", "fidelity_kernel"])
def test_tuner_compares_optimisers_and_preserves_circuit_settings(family):
    model = support.run_search(X[::2], Y[::2], families=family, n_trials=1)
    result = aqml.HyperparameterTuner(
        X[::2], Y[::2], model, n_seeds=2, n_trials=8, verbose=False
    ).find_hyperparameters()
    assert set(result.optimisers.index) == {"adam", "gradient_descent", "nesterov", "spsa"}
    assert len(result.trials) == 8
    assert (result.trials["training_circuits"] > 0).all()
    assert result.optimisers["training_circuits"].idxmin() == "spsa"
    assert result.settings["optimiser"] == result.model.settings["optimiser"]
    for name in ("family", "embedding", "qubits", "depth", "scale"):
        assert result.model.settings[name] == model.settings[name]
    assert np.mean(result.model.predict(X[1::2]) == Y[1::2]) > 0.8


def test_tuner_rejects_a_clustering_model():
    with pytest.raises(aqml.UnsupportedError, match="clustering"):
        aqml.HyperparameterTuner(X, Y, support.run_search(X, n_trials=1))
