"""64-bit keys that identify rows and groups by their content. Model files depend on these exact functions."""

import hashlib

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from aqml._utils.arrays import Floats
from aqml.tables.categories import get_text_key

type Keys = NDArray[np.uint64]

_FLOAT32_SHIFT = 29  # the mantissa bits that float64 has and float32 lacks


def mix_keys(keys: Keys, salt: int | Keys = 0) -> Keys:
    """Return the SplitMix64 hash of `keys + salt`."""
    keys = keys + np.uint64(salt) + np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


def hash_rows(values: Floats, *vectors: Floats | None, rounds: bool = True) -> Keys:
    """With `rounds`, values count to the precision of float32, so a trip through a text file changes no key."""
    keys = np.zeros(len(values), dtype=np.uint64)
    for column in (*values.T, *(vector for vector in vectors if vector is not None)):
        bits = np.where(np.isnan(column), np.inf, column + 0.0).view(np.uint64)  # one NaN, and one zero
        if rounds:
            bits = (bits + np.uint64(1 << (_FLOAT32_SHIFT - 1))) >> np.uint64(_FLOAT32_SHIFT)
        keys = mix_keys(mix_keys(keys), bits)
    return keys


def number_duplicates(keys: Keys) -> Keys:
    """Give each occurrence of a key its own key."""
    occurrences = pd.Series(keys).groupby(keys, sort=False).cumcount().to_numpy().astype(np.uint64)
    return mix_keys(keys, occurrences)


def hash_labels(labels: pd.Index) -> Keys:
    """The integer 7, the float 7.0 and the text "7" have one key."""
    digests = (hashlib.blake2b(get_text_key(str(label)).encode(), digest_size=8).digest() for label in labels)
    return np.frombuffer(b"".join(digests), dtype="<u8").astype(np.uint64)
