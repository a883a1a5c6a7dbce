"""Remarks on a table or a search, which are shown to the user and stored with the model."""

from typing import Literal

import msgspec


class Note(msgspec.Struct, frozen=True):
    text: str
    kind: Literal["info", "warning"] = "info"  # a report shows warnings beside its verdict
