"""The progress bar."""

from collections.abc import Iterable

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from aqml._utils.terminal import escape_control_characters
from aqml.rpc.converters import JobStatus


def show_progress(statuses: Iterable[JobStatus], console: Console) -> None:
    """Show a job's `statuses` until they end. Without a terminal, only the last state is printed."""
    columns = BarColumn(bar_width=20), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console, redirect_stdout=False, redirect_stderr=False) as progress:
        task_id = progress.add_task("", total=None)
        for status in statuses:
            total = status.trials_done if status.state == "succeeded" else status.trials_planned
            progress.update(
                task_id, description=_format_status(status), completed=status.trials_done, total=total
            )


def _format_status(status: JobStatus) -> str:
    if status.kind == "prediction":
        return escape_control_characters(status.phase or status.state)
    parts = [f"{status.trials_done}{f'/{status.trials_planned}' if status.trials_planned else ''} trials"]
    if status.best_score is not None:
        parts.append(f"best {status.best_score:.3f} at {status.best_circuits:,} circuits")
    return ", ".join([*parts, escape_control_characters(status.phase or status.state)])
