"""aqml predict"""

from pathlib import Path
from typing import Annotated

import typer

import aqml
from aqml.cli import flags, output
from aqml.cli.detach import print_detached_job, print_job_id, require_server
from aqml.cli.flags import create_option

app = typer.Typer()


@app.command("predict")
def write_predictions(
    model_path: flags.ModelPath,
    file: flags.Table,
    output_path: Annotated[
        Path | None, create_option("Write to this file, not to standard output.", "--output", "-o")
    ] = None,
    keep: Annotated[
        list[str] | None, create_option("A column to copy, such as an id. Repeat the flag for more.")
    ] = None,
    probabilities: flags.Probabilities = False,
    reasons: Annotated[
        bool, create_option("Add the columns behind each of a detector's alarms.", "--reasons")
    ] = False,
    contamination: flags.Contamination = None,
    decision_threshold: flags.DecisionThreshold = None,
    device: flags.Device = None,
    shots: flags.Shots = None,
    budget: flags.Budget = None,
    no_tiling: flags.NoTiling = False,
    dry_run: flags.DryRun = False,
    seed: flags.Seed = None,
    server: flags.Server = None,
    token: flags.Token = None,
    detach: flags.Detach = False,
    force: flags.Force = False,
    as_json: Annotated[bool, create_option("Write a list of JSON objects, not CSV.", "--json")] = False,
) -> None:
    """Write a model's predictions as CSV, one row for each of the file's. A detector adds a score.

    \b
    aqml predict wine.aqml new-wine.csv --probabilities
    aqml predict pump.aqml june.csv --keep time --reasons -o alarms.csv
    aqml predict wine.aqml new-wine.csv --device ibm:least-busy --dry-run
    aqml predict wine.aqml new-wine.csv --device ibm:least-busy --budget 60 --detach
    """
    from aqml.api.batch import predict_file
    from aqml.api.prediction import is_job_device

    if output_path:
        output.validate_table_path(output_path, force, file, model_path)
    if detach:
        if dry_run or not is_job_device(device):
            raise aqml.OptionError(
                "--detach needs a job: give a --device other than the simulator, without --dry-run."
            )
        require_server(server, token)
    model = flags.load_model(model_path, contamination, decision_threshold)
    execution_options = flags.get_execution_options(locals())
    if dry_run:
        with output.report_data_warnings():
            quote = model.quote(file, **execution_options)
        fields = {name: getattr(quote, name) for name in quote.__struct_fields__}
        output.print_json(fields) if as_json else output.print_stdout(f"This would send {quote}.")
        return

    def exit_command(job_id: str) -> None:
        command = output.format_fetch_command(
            job_id, server, output_path or Path(f"predictions.{'json' if as_json else 'csv'}")
        )
        command += " --probabilities" * probabilities + " --json" * as_json
        # The server has neither the file's other columns nor the simulation behind the reasons.
        hint = "repeat this command without --detach" if keep or reasons else f"run: {command}"
        print_detached_job(job_id, as_json, f"To fetch its predictions, {hint}")
        raise typer.Exit

    if is_job_device(device):
        execution_options["on_submit"] = exit_command if detach else print_job_id
    chunks = predict_file(
        model, file, keep or [], probabilities, reasons, execution_options, output.print_stderr
    )
    with output.report_data_warnings():
        output.write_table(chunks, output_path, as_json)
    if is_job_device(device):
        usage = model.last_usage
        output.print_stderr(
            f"Sent {usage}." if usage.jobs else "Sent nothing: no row needed a new measurement."
        )
