"""Recordings with known cycles."""

import numpy as np
import pandas as pd


def make_recording(hours, **columns):
    return pd.DataFrame({"time": pd.Timestamp("2025-01-06") + pd.to_timedelta(hours, unit="h"), **columns})


def compute_daily_wave(hours):
    return np.sin(hours * np.pi / 12)


def is_office_hour(hours):
    return (hours % 24 >= 8) & (hours % 24 < 18)


def draw_noise(row_count, seed=0):
    return np.random.default_rng(seed).normal(size=row_count)
