"""Every error that the SDK raises."""


class AqmlError(Exception):
    """The base of every error that the SDK raises."""


class DataError(AqmlError, ValueError):
    """The table or the target cannot be used as given."""


class OptionError(AqmlError, ValueError):
    """An option is unknown, out of range, or does not fit the task."""


class ModelFileError(AqmlError):
    """A model file cannot be read or written."""


class UnsupportedError(AqmlError):
    """This kind of model cannot perform the requested operation."""


class MissingDependencyError(AqmlError, ImportError):
    """The feature needs a package that is not installed."""


class ServerError(AqmlError):
    """The server failed to start or to respond."""


class ServerUnavailableError(ServerError, ConnectionError):
    """No server responds at the address."""


class AuthenticationError(ServerError):
    """The token is missing or wrong."""


class PermissionDeniedError(ServerError):
    """The token is valid, but its user may not do this."""


class LimitError(AqmlError):
    """A request is past one of the server's limits, or the user's quota."""


class BudgetError(LimitError):
    """The work does not fit its budget, or an allowance of QPU seconds."""


class DeviceError(AqmlError):
    """A device failed. Nothing was run on a simulator in its place."""


class JobNotFoundError(AqmlError, LookupError):
    """The server has no job with that id."""


class JobCancelledError(AqmlError):
    """The job was cancelled before it had a model."""


class SearchError(AqmlError):
    """The search ended without a model."""


class DataWarning(UserWarning):
    """A column's values are unlike any in training, so the predictions for those rows are unreliable."""
