"""The tables of the anomaly benchmarks, and their splits."""

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

_MAX_TRAINING_ROWS = 2000


def load_npz(file):
    data = np.load(file)
    return pd.DataFrame(data["X"].astype(float)).rename(columns=str), data["y"].ravel() != 0


def load_adbench_tables(directory):
    return {file.stem: load_npz(file) for file in sorted(directory.glob("adbench/*.npz"))}


def load_held_out_tables(directory):
    """Return tables that played no part in choosing the defaults. A class or a tail of the target is anomalous."""

    def is_rarest_class(y):
        return y == y.value_counts().idxmin()

    rules = {
        "abalone": lambda y: (y <= 4) | (y >= 16),
        "ames": lambda y: y > y.quantile(0.93),
        "attrition": is_rarest_class,
        "concrete": lambda y: y > y.quantile(0.9),
        "credit": is_rarest_class,
        "hpc": is_rarest_class,
        "meats": lambda y: y > y.quantile(0.8),
    }
    tables = {}
    for name, find_anomalies in rules.items():
        files = sorted(directory.glob(f"automl/{name}_*.csv"))
        frame = pd.concat(map(pd.read_csv, files), ignore_index=True)
        tables[name] = frame.drop(columns="target"), find_anomalies(frame["target"]).to_numpy()
    for name, label in (("vowel_2", 0), ("mnist_4", 3)):
        data = np.load(directory / "circuit-search" / f"{name}.npz")
        X, y = (np.concatenate([data[f"{part}_train"], data[f"{part}_test"]]) for part in "Xy")
        tables[name] = pd.DataFrame(X).rename(columns=str), y == np.unique(y)[label]
    X, y = datasets.load_iris(return_X_y=True, as_frame=True)
    return tables | {"iris": (X, (y == 2).to_numpy())}


def split_table(X, y, seed):
    """Train on half of the normal rows, at most 2,000, and test on all other rows."""
    normal = np.random.default_rng(seed).permutation(np.flatnonzero(~y))
    train = normal[: min(_MAX_TRAINING_ROWS, len(normal) // 2)]
    test = np.setdiff1d(np.arange(len(y)), train)
    return X.iloc[train], X.iloc[test], y[test]


def score_nearest_neighbours(X_train, X_test, y_true):
    """The ROC-AUC of the mean distance to 5 neighbours, on standardised numbers and one-hot categories."""
    columns = pd.get_dummies(pd.concat([X_train, X_test]))
    numeric = X_train.select_dtypes("number").columns
    columns = columns.astype(float).fillna(X_train[numeric].median())
    columns[numeric] = StandardScaler().fit(columns[numeric][: len(X_train)]).transform(columns[numeric])
    train, test = np.split(columns.to_numpy(), [len(X_train)])
    return roc_auc_score(y_true, NearestNeighbors().fit(train).kneighbors(test)[0].mean(axis=1))
