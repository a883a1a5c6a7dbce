"""Class labels, serialised so that their type is preserved."""

import datetime
import decimal
import uuid
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from aqml.errors import DataError

_TYPES: dict[str, type] = {
    label_type.__name__: label_type
    for label_type in (
        *(bool, int, float, str, bytes, tuple, decimal.Decimal, uuid.UUID),
        *(datetime.datetime, datetime.date, datetime.time, datetime.timedelta),
    )
}


class Labels(msgspec.Struct, frozen=True, eq=False):
    """Either a NumPy array of a plain type, or Python objects as (type name, JSON value)."""

    array: NDArray[Any] | None = None
    objects: tuple[tuple[str, Any], ...] = ()

    @classmethod
    def from_array(cls, labels: NDArray[Any]) -> Labels:
        if labels.dtype.kind not in "OT":
            return cls(array=labels)
        return cls(objects=tuple(map(_encode_label, labels)))

    def to_array(self) -> NDArray[Any]:
        if self.array is not None:
            return self.array.copy()
        values: Any = (msgspec.convert(value, _TYPES[label_type]) for label_type, value in self.objects)
        return np.fromiter(values, dtype=object)

    def __len__(self) -> int:
        return len(self.objects if self.array is None else self.array)


def _encode_label(label: object) -> tuple[str, Any]:
    if isinstance(label, np.generic):
        label = label.item()
    elif isinstance(label, pd.Timestamp):
        label = label.to_pydatetime()
    for name, label_type in _TYPES.items():
        if isinstance(label, label_type):
            return name, msgspec.to_builtins(label)
    raise DataError(
        f"A label of type {type(label).__name__} cannot be stored, as a model file holds no code. "
        "Use text, numbers, booleans or dates."
    )
