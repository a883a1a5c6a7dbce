"""Reads columns of complex numbers, from a complex dtype or from text such as 0.6-0.8j."""

import numpy as np
import pandas as pd
from pandas.api import types

from aqml._utils.arrays import Amplitudes
from aqml.errors import DataError
from aqml.tables.cells import factorize_texts


def is_complex_column(series: pd.Series) -> bool:
    if types.is_numeric_dtype(series):
        return types.is_complex_dtype(series)
    return bool(series.astype("str").str.fullmatch(r"[-+(\d.eE ]*[\d.][ij]\)?").any())


def parse_complex_numbers(name: str, series: pd.Series) -> Amplitudes:
    """A missing value is NaN in both parts."""
    if types.is_numeric_dtype(series):
        return series.to_numpy(dtype=complex, na_value=complex(np.nan, np.nan))
    codes, texts = factorize_texts(series)
    return np.array([_parse_cell(name, text) for text in texts])[codes]


def _parse_cell(name: str, text: str) -> complex:
    try:
        return complex(text.replace(" ", "").replace("i", "j") or "nan+nanj")
    except ValueError:
        raise DataError(f"Column {name!r} holds complex numbers, but {text!r} is not one.") from None
