"""The user's own directory, which holds the saved login and recent local searches."""

import os
from pathlib import Path

import platformdirs

from aqml.errors import OptionError


def get_home_directory() -> Path:
    return Path(os.getenv("AQML_HOME") or platformdirs.user_data_dir("aqml")).expanduser().absolute()


def create_private_directory(name: str) -> Path:
    directory = get_home_directory() / name
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise OptionError(
            f"Cannot create {directory}: {error.strerror}. Set AQML_HOME to another directory."
        ) from error
    return directory


def get_state_directory() -> Path:
    return create_private_directory("local")
