"""aqml jobs"""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import aqml
from aqml._utils import terminal
from aqml.cli import flags, output
from aqml.cli.flags import create_option

if TYPE_CHECKING:
    from aqml.tables.writing import OutputChunk

app = typer.Typer()

JobId = Annotated[str, typer.Argument(metavar="ID")]
_COLUMNS = (
    "id",
    "kind",
    "state",
    "created",
    "title",
    "trials_done",
    "best_score",
    "best_circuits",
    "error_message",
)


@app.callback(invoke_without_command=True)
def list_jobs(
    context: typer.Context,
    server: flags.Server = None,
    token: flags.Token = None,
    as_json: flags.Json = False,
) -> None:
    """List your jobs, or fetch, cancel or delete one.

    \b
    aqml jobs
    aqml jobs result 3f9c0a7e51b2 -o model.aqml
    """
    context.obj = server, token
    if context.invoked_subcommand is None:
        rows = [dataclasses.asdict(job.last_status) for job in _open_client(context, server, token).jobs()]
        for row in rows:
            row["created"] = row["created"].astimezone().isoformat(" ", "seconds")
        output.print_rows(rows, _COLUMNS, as_json)


def _open_client(context: typer.Context, server: str | None, token: str | None) -> aqml.Client:
    """--server and --token may come before or after the subcommand."""
    return context.with_resource(aqml.Client(server or context.obj[0], token or context.obj[1]))


@app.command("result")
def fetch_result(
    context: typer.Context,
    job_id: JobId,
    output_path: Annotated[
        Path | None, create_option("Where to save the model or the predictions.", "--output", "-o")
    ] = None,
    probabilities: flags.Probabilities = False,
    server: flags.Server = None,
    token: flags.Token = None,
    force: flags.Force = False,
    as_json: flags.Json = False,
) -> None:
    """Follow a job until it ends, and fetch its model, or its predictions as CSV."""
    from aqml.api.progress import show_progress

    job = _open_client(context, server, token).job(job_id)
    is_prediction = job.last_status.kind == "prediction"
    if output_path:
        (output.validate_table_path if is_prediction else output.validate_output_path)(output_path, force)
    if probabilities and not is_prediction:
        raise aqml.OptionError(f"--probabilities is for predictions, but job {job.id} is a search.")
    show_progress(job.watch(), terminal.create_console())
    if is_prediction:
        output.write_table([_build_prediction_table(job, probabilities)], output_path, as_json)
        output.print_stderr(f"The job sent {job.usage()}.")
    else:
        fetch_command = output.format_fetch_command(job.id, server or context.obj[0])
        output.save_and_print_model(job.result(), output_path, as_json, fetch_command)


def _build_prediction_table(job: aqml.Job, include_probabilities: bool) -> OutputChunk:
    """Return the table that `aqml predict` writes."""
    import pandas as pd

    from aqml.api.outputs import build_output_columns

    prediction = job._fetch_prediction()
    if include_probabilities and prediction.model.task != "classification":
        raise aqml.OptionError("--probabilities is for classifiers.")
    columns = build_output_columns(prediction.model, prediction.scores, include_probabilities)
    return prediction.layout.insert_empty_rows(pd.DataFrame(columns))


@app.command("cancel")
def cancel_job(
    context: typer.Context, job_id: JobId, server: flags.Server = None, token: flags.Token = None
) -> None:
    """End a job. A search keeps its best model so far, and a prediction what it has measured."""
    status = _open_client(context, server, token).job(job_id).cancel()
    detail = f", {'with' if status.has_model else 'without'} a model" if status.kind == "search" else ""
    output.print_stderr(f"Job {status.id}: {status.state}{detail}.")


@app.command("delete")
def delete_job(
    context: typer.Context, job_id: JobId, server: flags.Server = None, token: flags.Token = None
) -> None:
    """Remove a job with its table, trials, measurements and result."""
    _open_client(context, server, token).job(job_id).delete()
    output.print_stderr(f"Deleted job {job_id}.")
