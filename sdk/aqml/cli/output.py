"""Writes results. Control characters are escaped, and no file is replaced without --force."""

import contextlib
import json
import os
import shlex
import signal
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer
from rich.table import Table

from aqml._utils import terminal
from aqml.errors import DataWarning, ModelFileError, OptionError

if TYPE_CHECKING:
    from aqml.api.base import BaseModel
    from aqml.api.finder import SearchResult
    from aqml.tables.writing import OutputChunk


def validate_output_path(path: Path, force: bool, *inputs: Path) -> None:
    """Call this before the work starts, so that an unwritable `path` loses no result."""
    if path.is_dir():
        raise OptionError(f"{path} is a directory. Name a file.")
    inputs += tuple(
        source.with_name(source.name.partition("#")[0]) for source in inputs if "#" in source.name[1:]
    )
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise OptionError(f"{path} is an input of this command. Name another output file.")
    if path.exists() and not force:
        raise OptionError(f"{path} already exists. Name another file, or add --force to replace it.")
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise OptionError(f"Cannot write {path}: its directory is missing or read-only.")


def write_file(path: Path, text: str | Iterable[str]) -> None:
    from aqml._utils.files import write_atomically

    try:
        write_atomically(path, map(str.encode, [text] if isinstance(text, str) else text))
    except OSError as error:
        raise OptionError(f"Cannot write {path}: {error.strerror}.") from error
    print_stderr(f"Saved to {path}.")


def print_stderr(text: object) -> None:
    terminal.create_console().print(terminal.escape_control_characters(text))


def print_stdout(text: object) -> None:
    terminal.create_console(stderr=False).print(terminal.escape_control_characters(text))


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=str))


def print_rows(rows: Iterable[Mapping[str, Any]], columns: Sequence[str], as_json: bool) -> None:
    if as_json:
        return print_json(list(rows))
    table = Table(*(name.replace("_", " ") for name in columns), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(_format_cell(row[name]) for name in columns))
    console = terminal.create_console(stderr=False)
    console.width = console.width if console.is_terminal else 10_000
    return console.print(table)


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.3f}".rstrip("0").rstrip(".")
    return "-" if value in (None, "") else terminal.escape_control_characters(value)


def validate_table_path(path: Path, force: bool, *inputs: Path) -> None:
    validate_output_path(path, force, *inputs)
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".parquet", ".aqml"):
        raise OptionError(f"Predictions are written as text, not as {path.suffix}. Name a .csv file.")


def write_table(chunks: Iterable[OutputChunk], path: Path | None, as_json: bool) -> None:
    from aqml.tables.writing import generate_csv, generate_json

    texts = (generate_json if as_json else generate_csv)(chunks)
    if path:
        write_file(path, texts)
    else:
        sys.stdout.writelines(texts)


def format_fetch_command(job_id: str, server: str | None, output_path: Path | None = None) -> str:
    server_flags = ["--server", server] if server else []
    return shlex.join(
        ["aqml", "jobs", "result", job_id, *server_flags, "-o", str(output_path or "model.aqml")]
    )


def save_and_print_model(
    model: BaseModel, path: Path | None, as_json: bool, fetch_command: str | None = None
) -> None:
    """Save and print `model`. `fetch_command` is shown if the model does not reach a file."""
    hint = f"To fetch it, run: {fetch_command}" if fetch_command else "Add -o model.aqml to save it."
    if path:
        try:
            model.save(path)
        except ModelFileError as error:
            if fetch_command:
                error.add_note(hint)
            raise
    if as_json:
        print_json(model.describe() | {"file": path})
    else:
        print_stdout(model)
    if not path:
        print_stderr(f"The model was not saved. {hint}")
    elif not as_json:
        print_stderr(f"Saved to {path}.")


def handle_search_result(
    result: SearchResult[Any], path: Path | None, as_json: bool, server: str | None
) -> None:
    save_and_print_model(result.model, path, as_json, format_fetch_command(result.job_id, server))
    if result.interrupted:
        raise typer.Exit(128 + signal.SIGINT)


@contextlib.contextmanager
def report_data_warnings() -> Iterator[None]:
    """Print each distinct DataWarning once on standard error, however many chunks issue it."""
    reported: set[str] = set()
    show_other_warning = warnings.showwarning

    def show_warning(message: Warning | str, category: type[Warning], *location: Any) -> None:
        if not issubclass(category, DataWarning):
            show_other_warning(message, category, *location)
        elif str(message) not in reported:
            reported.add(str(message))
            print_stderr(f"Warning: {message}")

    with warnings.catch_warnings(action="always", category=DataWarning):
        warnings.showwarning = show_warning  # type: ignore[assignment]
        yield
