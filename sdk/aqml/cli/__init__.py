"""The aqml command. Results go to standard output, and progress and errors to standard error."""

import os
import sys

import typer

from aqml import errors
from aqml._utils import terminal
from aqml.cli import (
    admin,
    budget,
    circuits,
    dashboard,
    detect,
    find,
    fit,
    jobs,
    login,
    monitor,
    predict,
    report,
    serve,
)

app = typer.Typer(
    help="Finds a quantum model for a table, with an honest score and its price on hardware.",
    epilog="Start with: aqml find table.csv --target COLUMN -o model.aqml",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _module in (find, fit, detect, predict, monitor, report, circuits, budget, dashboard, serve, login):
    app.add_typer(_module.app)
app.add_typer(jobs.app, name="jobs")
app.add_typer(admin.app, name="admin")

# The first match counts. docs/api.md lists these.
_EXIT_CODES: list[tuple[type[errors.AqmlError], int]] = [
    (errors.OptionError, 2),
    (errors.DataError, 3),
    (errors.ModelFileError, 3),
    (errors.ServerError, 4),
    (errors.LimitError, 5),
    (errors.AqmlError, 1),
]


def main() -> None:
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    try:
        app()
    except errors.AqmlError as error:
        message = " ".join([str(error), *getattr(error, "__notes__", ())])
        terminal.create_console().print(f"Error: {terminal.escape_control_characters(message)}")
        sys.exit(next(code for error_class, code in _EXIT_CODES if isinstance(error, error_class)))
    except BrokenPipeError:
        os._exit(141)  # as when piped into head; a normal exit would try to flush again
