"""aqml login and aqml logout"""

import contextlib
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from aqml.cli import flags, output
from aqml.cli.flags import create_option

app = typer.Typer()


@app.command("login")
def log_in(
    server: Annotated[str, typer.Argument(metavar="HOST:PORT")],
    token: flags.Token = None,
    ca_cert: Annotated[
        Path | None, create_option("The certificate of the lab's own authority, as PEM.")
    ] = None,
) -> None:
    """Save a server's address, your token and its CA certificate. Later searches then run there.

    \b
    aqml login lab.example.org:50051 --ca-cert ca.crt
    aqml login 127.0.0.1:50051 < aqml-data/admin.token
    """
    from aqml.transport import credentials
    from aqml.transport.connection import Connection
    from aqml.v1.search_pb2 import GetCallerRequest

    certificate = credentials.read_certificate(path) if (path := ca_cert or os.getenv("AQML_CA_CERT")) else ""
    token = token or os.getenv("AQML_TOKEN")
    token = token or (typer.prompt("Token", hide_input=True) if sys.stdin.isatty() else sys.stdin.readline())
    login = credentials.Login(server, token.strip(), certificate)
    with contextlib.closing(Connection(login)) as connection:
        user = connection.call("GetCaller", GetCallerRequest()).user
    credentials.save_login(login)
    output.print_stderr(
        f"Logged in to {server} as {user}. Searches now run there, unless given --server local."
    )


@app.command("logout")
def log_out() -> None:
    """Forget the saved server, so that searches run on this machine."""
    from aqml.transport import credentials

    credentials.get_login_path().unlink(missing_ok=True)
    output.print_stderr("Searches now run on this machine.")
