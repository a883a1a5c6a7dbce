"""Prints the id of a submitted job, and implements --detach."""

from collections.abc import Callable
from pathlib import Path

import typer

from aqml.cli import output
from aqml.errors import OptionError
from aqml.transport.credentials import resolve_login


def require_server(server: str | None, token: str | None) -> None:
    if resolve_login(server, token) is None:
        raise OptionError(
            "--detach needs a server, because a local job ends with the command that started it. "
            "Give --server HOST:PORT, set AQML_SERVER or run `aqml login`. `aqml serve` starts a server."
        )


def print_job_id(job_id: str) -> None:
    output.print_stderr(f"Job {job_id}")


def print_detached_job(job_id: str, as_json: bool, fetch_hint: str) -> None:
    """Standard output gets the id alone, so that a script can capture it."""
    if as_json:
        output.print_json({"job": job_id})
    else:
        output.print_stdout(job_id)
    output.print_stderr(f"The server has job {job_id}. {fetch_hint}")


def create_submit_callback(
    detach: bool, server: str | None, token: str | None, output_path: Path | None, as_json: bool
) -> Callable[[str], None]:
    """Return a search's `on_submit`. With `detach` it exits the command, and leaves the job on the server."""
    if not detach:
        return print_job_id
    require_server(server, token)

    def exit_command(job_id: str) -> None:
        command = output.format_fetch_command(job_id, server, output_path)
        print_detached_job(job_id, as_json, f"To fetch its model, run: {command}")
        raise typer.Exit

    return exit_command
