"""Array types shared by the SDK and the server."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Amplitudes = NDArray[np.complex128]


def split_rows(n_rows: int, bytes_per_row: int, budget: int) -> list[slice]:
    """Slices that cover the rows, each within about `budget` bytes. No rows give one empty slice."""
    chunk_rows = max(1, budget // max(1, bytes_per_row))
    return [slice(start, start + chunk_rows) for start in range(0, max(1, n_rows), chunk_rows)]


def compute_squared_distances(rows: Floats, others: Floats) -> Floats:
    distances = rows @ (-2 * others.T)
    distances += np.square(rows).sum(axis=1)[:, None]
    distances += np.square(others).sum(axis=1)
    return np.maximum(distances, 0, out=distances)


def compute_softmax(scores: Floats) -> Floats:
    exponentials = np.exp(scores - scores.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)


type Mask = NDArray[np.bool_]
