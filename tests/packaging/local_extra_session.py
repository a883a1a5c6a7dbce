"""Runs in an environment that has only aqml[local]: every task works, and what is missing is named."""

import numpy as np

import aqml

rng = np.random.default_rng(0)
X = rng.normal(size=(120, 3)) + 6 * rng.integers(2, size=(120, 1))
OPTIONS = {"n_trials": 6, "verbose": False}


def check_no_trial_failed(model):
    assert not model.leaderboard["state"].eq("failed").any(), model.leaderboard.to_string()
    assert model.to_html()
    return model


def check_names_package(package, call):
    try:
        call()
    except aqml.MissingDependencyError as error:
        assert f"pip install {package}" in str(error), error
    else:
        raise AssertionError(f"No error asked for {package}.")


model = check_no_trial_failed(aqml.find_model(X, X[:, 0] + X[:, 1], **OPTIONS))
assert model.test_score > 0.9
assert len(set(check_no_trial_failed(aqml.find_model(X, **OPTIONS)).predict(X))) == 2
# n_epochs adds a family that is trained with torch.
detector = check_no_trial_failed(aqml.find_detector(X, n_epochs=2, **OPTIONS))
assert detector.predict([[30, -30, 30]])[0] == 1
assert any("tanh_autoencoder" in note and "pip install torch" in note for note in detector.notes), (
    detector.notes
)

check_names_package("torch", lambda: aqml.find_detector(X, recipe="paper", verbose=False))
check_names_package("torch", model.to_torch)
check_names_package("pennylane", lambda: model.predict(X, device="pennylane:default.qubit"))
