"""Identifies a search's test rows, so that a comparison can say whether two models share them."""

import zlib
from typing import Any

import numpy as np

from aqml._utils.arrays import Integers


def compute_test_checksum(rows: Integers, row_count: int, y_true: Any) -> int:
    """Rows are counted from the end, where `test_data` is, whatever the number of training rows."""
    return zlib.crc32(np.ascontiguousarray(y_true), zlib.crc32(row_count - rows.astype(np.int64)))
