"""aqml report and aqml front"""

from pathlib import Path
from typing import Annotated

import typer

import aqml
from aqml.cli import flags, output
from aqml.cli.flags import create_option

app = typer.Typer()

_FRONT_COLUMNS = (
    "trial",
    "family",
    "score",
    "training_circuits",
    "qpu_seconds",
    "validation_qpu_seconds",
    "n_qubits",
    "selected",
)


@app.command("report")
def write_report(
    model_paths: Annotated[
        list[Path],
        typer.Argument(metavar="MODEL...", help="A file that find or detect wrote. Several are compared."),
    ],
    output_path: Annotated[
        Path, create_option("The page to write.", "--output", "-o", show_default=True)
    ] = Path("report.html"),
    force: flags.Force = False,
) -> None:
    """Write a page that says how good a model is, and what it would cost on hardware.

    \b
    aqml report wine.aqml -o wine.html
    aqml report wine.aqml cheap.aqml -o comparison.html
    """
    output.validate_output_path(output_path, force, *model_paths)
    subject = aqml.load(model_paths[0]) if len(model_paths) == 1 else aqml.compare_models(model_paths)
    output.write_file(output_path, subject.to_html())


@app.command("front")
def show_front(
    model_path: flags.ModelPath,
    trial: Annotated[int | None, create_option("Take this trial's model out of the file.")] = None,
    output_path: Annotated[Path | None, create_option("Where to save it.", "--output", "-o")] = None,
    force: flags.Force = False,
    as_json: flags.Json = False,
) -> None:
    """List the models on the Pareto front that a search also trained, or save one.

    \b
    aqml front wine.aqml
    aqml front wine.aqml --trial 12 -o cheap.aqml
    """
    if output_path:
        if trial is None:
            raise aqml.OptionError("Say which model to save, with --trial.")
        output.validate_output_path(output_path, force, model_path)
    model = aqml.load(model_path)
    if trial is None:
        return output.print_rows(
            model.front[list(_FRONT_COLUMNS)].to_dict("records"), _FRONT_COLUMNS, as_json
        )
    return output.save_and_print_model(model.alternative(trial), output_path, as_json)
