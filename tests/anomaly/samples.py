"""Tables and series with known anomalies."""

import numpy as np
import pandas as pd


def make_plant_table(row_count, seed=0):
    """Return six sensor columns generated from two latent factors, a constant column and a categorical one."""
    rng = np.random.default_rng(seed)
    mixing_matrix = np.random.default_rng(99).normal(size=(2, 6))
    readings = 20 + rng.normal(size=(row_count, 2)) @ mixing_matrix + rng.normal(0, 0.15, (row_count, 6))
    return pd.DataFrame(readings, columns=list("abcdef")).assign(
        setting=5.0, mode=rng.choice(["day", "night"], row_count)
    )


def add_anomalies(frame, anomaly_fraction, seed=0):
    rng = np.random.default_rng(seed)
    is_anomaly = rng.random(len(frame)) < anomaly_fraction
    frame = frame.copy()
    frame.loc[is_anomaly, list("abcdef")] += rng.normal(0, 2.5, (is_anomaly.sum(), 6))
    return frame, is_anomaly


def make_pump_recording(row_count, seed=0):
    """Return a time series with one row per minute and a linear trend in `temperature`."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "time": pd.date_range("2026-03-01", periods=row_count, freq="min"),
            "flow": rng.normal(30, 1, row_count),
            "pressure": rng.normal(2, 0.1, row_count),
            "current": rng.normal(8, 0.5, row_count),
            "temperature": 60 + 0.01 * np.arange(row_count) + rng.normal(0, 0.1, row_count),
            "valve": 1.0,
        }
    )
