"""Error codes: the class names under which errors are stored and transmitted."""

from aqml import errors
from aqml.errors import AqmlError, ServerError


def get_error_code(error: AqmlError) -> str:
    """Return the name of the error's nearest base class in aqml.errors."""
    return next(
        error_class.__name__
        for error_class in type(error).__mro__
        if error_class.__module__ == errors.__name__
    )


def get_error_class(name: str) -> type[AqmlError]:
    """Return the class for an error code, or ServerError if the code is unknown."""
    error_class = getattr(errors, name, None)
    return (
        error_class if isinstance(error_class, type) and issubclass(error_class, AqmlError) else ServerError
    )
