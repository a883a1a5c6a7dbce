"""gRPC's C core writes its log straight to standard error, past the logging module."""

import os


def disable_grpc_log() -> None:
    """Call this before the process creates its first channel or server, when gRPC reads the variable.

    gRPC logs routine events, such as the GOAWAY of a server that stops with calls open, and a failure already
    reaches the caller as an exception. A user's own GRPC_VERBOSITY is kept.
    """
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
