"""How good the found models are, on rows that the search was never given."""

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.cluster import KMeans
from sklearn.compose import TransformedTargetRegressor
from sklearn.impute import SimpleImputer
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

import aqml
from benchmarks.common import Meter, average_runs, get_seeds, main

_SMALL_SETS = (
    "linearly_separable_2d",
    "linearly_separable_10d",
    "hidden_manifold-6manifold-10d",
    "two_curves-5degree-0.1offset-2d",
    "two_curves-10d-10degree",
    "mnist_3-5_2d-250",
)


def _run_search(X, X_test, y, y_test, **options):
    with Meter() as meter:
        model = aqml.find_model(X, y, verbose=False, server="local", **options)
    return {
        "score": model.score(X_test, y_test),
        "at 1,024 shots": model.score(X_test, y_test, shots=1024, seed=0),
        **model.ablations["difference"].rename(lambda name: f"gain over {name}"),
        "circuits": model.cost.training_circuits,
        "seconds": meter.seconds,
        "peak MB": meter.peak_mb,
    }


def _split_rows(X, y, seed, stratify=True):
    return train_test_split(X, y, test_size=0.25, random_state=seed, stratify=y if stratify else None)


def _load_table(arguments, name, target):
    frame = pd.read_csv(arguments.data / "tables" / name)
    return frame.drop(columns=target), frame[target]


def _load_published_split(arguments, name):
    train, test = (
        np.loadtxt(arguments.data / "classification" / f"{name}_{part}.csv", delimiter=",")
        for part in ("train", "test")
    )
    return train[:, :-1], test[:, :-1], train[:, -1], test[:, -1]


def score_tables(arguments):
    cases = {
        "penguins": _load_table(arguments, "penguins.csv", "species"),
        "wine": datasets.load_wine(return_X_y=True),
    }
    for name, (X, y) in cases.items():
        yield average_runs(
            name, [_run_search(*_split_rows(X, y, seed), seed=seed) for seed in get_seeds(arguments, 5)]
        )


def score_min_score(arguments):
    def split_iris(seed):
        return _split_rows(*datasets.load_iris(return_X_y=True), seed)

    def split_moons(seed):
        (X, y), (X_test, y_test) = (
            datasets.make_moons(n, noise=0.1, random_state=seed + n) for n in (200, 1000)
        )
        return X, X_test, y, y_test

    for name, split_data in {"iris": split_iris, "moons": split_moons}.items():
        runs = [_run_search(*split_data(seed), min_score=0.9, seed=seed) for seed in get_seeds(arguments, 5)]
        yield average_runs(name, runs) | {"max circuits": max(run["circuits"] for run in runs)}


def score_published(arguments):
    rows = [
        average_runs(
            name,
            [
                _run_search(*_load_published_split(arguments, name), seed=seed)
                for seed in get_seeds(arguments, 6)
            ],
        )
        for name in _SMALL_SETS
    ]
    return [*rows, average_runs("mean", rows)]


def score_mnist(arguments):
    split = _load_published_split(arguments, "mnist_3-5_10d")
    yield {"case": "mnist_3-5_10d"} | _run_search(*split, seed=arguments.first_seed)


def score_regression(arguments):
    def score_tuned_svr(X, X_test, y, y_test):
        encoded = pd.get_dummies(
            pd.concat(map(pd.DataFrame, (X, X_test))).drop(columns="name", errors="ignore")
        )
        regressor = make_pipeline(SimpleImputer(strategy="median"), StandardScaler(), SVR())
        grid = {"C": [0.1, 1, 10, 100], "gamma": [0.003, 0.01, 0.03, 0.1, 0.3], "epsilon": [0.03, 0.1, 0.3]}
        search = GridSearchCV(
            TransformedTargetRegressor(regressor, transformer=StandardScaler()),
            {f"regressor__svr__{name}": values for name, values in grid.items()},
        )
        return search.fit(encoded[: len(X)], y).score(encoded[len(X) :], y_test)

    cases = {
        "diabetes": datasets.load_diabetes(return_X_y=True),
        "mpg": _load_table(arguments, "mpg.csv", "mpg"),
    }
    for name, (X, y) in cases.items():
        splits = {seed: _split_rows(X, y, seed, stratify=False) for seed in get_seeds(arguments, 3)}
        yield average_runs(
            name,
            [{"tuned SVR": score_tuned_svr(*s)} | _run_search(*s, seed=seed) for seed, s in splits.items()],
        )


def score_clustering(arguments):
    def run_clustering(X, y, seed, **options):
        cluster_count = len(np.unique(y))
        with Meter() as meter:
            model = aqml.find_model(
                X, n_clusters=cluster_count, seed=seed, verbose=False, server="local", **options
            )
        k_means = KMeans(cluster_count, n_init=10, random_state=seed).fit_predict(
            StandardScaler().fit_transform(X)
        )
        return {
            "adjusted Rand": adjusted_rand_score(y, model.predict(X)),
            "k-means": adjusted_rand_score(y, k_means),
            "seconds": meter.seconds,
        }

    for name in ("iris", "wine", "digits"):
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        yield average_runs(name, [run_clustering(X, y, seed) for seed in get_seeds(arguments, 3)])
    X, y = datasets.load_digits(n_class=2, return_X_y=True)
    yield average_runs(
        "digits 0 and 1, rbm",
        [run_clustering(X, y, seed, families="rbm") for seed in get_seeds(arguments, 3)],
    )


def _describe_ablations(X, y, **options):
    model = aqml.find_model(X, y, verbose=False, server="local", **options)
    summary = model.describe()
    row = {name: summary[name] for name in ("family", "test_rows", "test_score")}
    for name, result in summary["ablations"].items():
        row |= {name: result["conclusion"], f"{name} score": result["score"], f"{name} p": result["p_value"]}
    return row


def score_entanglement_gains(arguments):
    """Entanglement is known to help on these sets, so each row should say "gain" or "too_few_rows"."""
    for name, parts in [("ad_hoc_3", ["train"]), ("cosets_10", ["train"]), ("cosets_10", ["train", "test"])]:
        arrays = np.load(arguments.data / "circuit-search" / f"{name}.npz")
        X, y = (np.concatenate([arrays[f"{key}_{part}"] for part in parts]) for key in "Xy")
        for seed in get_seeds(arguments, 3):
            yield {"case": f"{name}, {len(X)} rows"} | _describe_ablations(X, y, seed=seed)


def _make_null_table(seed):
    """Return a name, X and y. Even seeds have a linear boundary, and odd ones a shuffled target."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rng.choice([150, 300, 600]), rng.integers(2, 11)))
    margins = X @ rng.normal(size=X.shape[1])
    if seed % 2 == 0:
        return "linear boundary", X, margins + rng.choice([0, 0.3]) * rng.normal(size=len(X)) > 0
    if seed % 4 == 1:
        return "shuffled labels", X, rng.permutation(margins > 0)
    return "shuffled quantity", X, rng.permutation(margins)


def count_false_gains(arguments):
    """No circuit can help on these 20 tables, so at most two should report a gain in any ablation."""
    gain_count = 0
    for seed in get_seeds(arguments, 20):
        name, X, y = _make_null_table(seed)
        row = _describe_ablations(X, y, seed=seed)
        gain_count += "gain" in row.values()
        yield {"case": name, **row, "tables with a gain so far": gain_count}


PARTS = (
    score_tables,
    score_min_score,
    score_published,
    score_mnist,
    score_regression,
    score_clustering,
    score_entanglement_gains,
    count_false_gains,
)

if __name__ == "__main__":
    main(__doc__, PARTS)
