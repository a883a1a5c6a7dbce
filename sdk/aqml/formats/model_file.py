"""Reads a model file."""

import os
from pathlib import Path

from aqml.errors import ModelFileError
from aqml.formats.model import MODEL_FORMAT, Record


def read_record(path: str | os.PathLike[str]) -> Record:
    file = Path(path).expanduser()
    if not file.is_file():
        raise ModelFileError(f"There is no model file at {file}.")
    return MODEL_FORMAT.unpack(file, str(file))
