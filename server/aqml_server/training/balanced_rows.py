"""Orders rows so that a small sample has as many rows of a rare class as of any other."""

import numpy as np
import pandas as pd

from aqml._utils.arrays import Integers


def interleave_classes(rows: Integers, class_indices: Integers) -> Integers:
    """Return `rows` with the classes in turn, for as long as each lasts. A class keeps the order of its rows."""
    classes = pd.Series(class_indices[rows])
    return rows[np.argsort(classes.groupby(classes).cumcount().to_numpy(), kind="stable")]
