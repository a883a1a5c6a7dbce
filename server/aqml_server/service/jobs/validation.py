"""Rejects a job that a shared server cannot, or must not, run."""

from pathlib import Path

from aqml.errors import AqmlError, DataError, OptionError
from aqml.metrics.custom import LOCAL_ONLY_MESSAGE
from aqml.metrics.registry import is_import_path
from aqml.options import Options

VALIDATION_IMPORTS = ("aqml_server.tasks.registry", __name__)


def validate_submission(upload: Path, options: Options) -> None:
    """Runs in a worker process, so the server process does not import the search's libraries."""
    from aqml_server.tasks.registry import create_task_adapter

    if options.metric and is_import_path(options.metric):
        raise OptionError(LOCAL_ONLY_MESSAGE)
    try:
        create_task_adapter(upload, options)
    except AqmlError:
        raise
    except (ValueError, LookupError, TypeError) as error:
        raise DataError(f"The upload is damaged: its members are inconsistent ({error}).") from error
