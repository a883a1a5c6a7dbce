"""The columns behind a detector's scores."""

from collections.abc import Sequence

import numpy as np

from aqml._utils.arrays import Floats
from aqml.circuit import NumpySimulator
from aqml.pipeline.detection.predictor import DetectorPredictor
from aqml.pipeline.detection.prepared_rows import PreparedRows

# A column with a smaller fraction of a score is not named.
_MIN_CONTRIBUTION = 0.05
# A sensor contributes to an excursion score if its own is at least this fraction of the largest.
_MIN_EXCURSION_FRACTION = 0.7


def compute_contributions(predictor: DetectorPredictor, rows: PreparedRows) -> Floats:
    """Return each column's fraction of each row's score, in input order."""
    squares = predictor.core.compute_squared_residuals(rows.signal, NumpySimulator())
    if (excursions := rows.excursions) is not None:
        largest = excursions.max(axis=1, keepdims=True)
        np.copyto(
            squares,
            np.square(excursions) * (excursions >= _MIN_EXCURSION_FRACTION * largest),
            where=largest > predictor.core(rows.signal, NumpySimulator())[:, None],
        )
    # A value outside the range limits outweighs all other columns.
    squares[rows.outside_rows, rows.outside_columns] += squares.sum(axis=1)[rows.outside_rows] + 1
    squares /= squares.sum(axis=1, keepdims=True).clip(1e-300)
    return rows.restore_order(squares)


def list_top_columns(contributions: Floats, names: Sequence[str], max_count: int) -> list[list[str]]:
    """Return the names of each row's largest contributions, which are fractions, in decreasing order."""
    top_indices = np.argsort(-contributions, kind="stable")[:, :max_count]
    return [
        [names[column] for column in columns if row[column] >= min(_MIN_CONTRIBUTION, row.max())]
        for row, columns in zip(contributions, top_indices, strict=True)
    ]
