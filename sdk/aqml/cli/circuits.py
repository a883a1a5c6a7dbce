"""aqml circuits and aqml study"""

from pathlib import Path
from typing import Annotated, Any

import typer

import aqml
from aqml import _server_bridge
from aqml._utils import terminal
from aqml.cli import flags, output
from aqml.cli.detect import resolve_labels
from aqml.cli.flags import create_option, split_names

app = typer.Typer()


@app.command("circuits")
def describe_circuits(
    circuit_names: Annotated[
        list[str] | None, typer.Argument(metavar="[NUMBER | MODEL]...", show_default=False)
    ] = None,
    embedding: Annotated[str | None, create_option("Describe this embedding, followed by --layers.")] = None,
    layers: Annotated[list[str] | None, create_option("Describe these layers, such as sim6,sim6.")] = None,
    qubits: Annotated[int | None, create_option("Their width. Default: 4.")] = None,
    samples: Annotated[int | None, create_option("Pairs of random states. Default: 1,000.")] = None,
    bins: Annotated[int | None, create_option("Bins of their fidelities. Default: 100.")] = None,
    angles: Annotated[
        tuple[float, float] | None, create_option("The range of random weights. Default: -π to π.")
    ] = None,
    seed: flags.Seed = None,
    as_json: flags.Json = False,
) -> None:
    """Describe the catalogue's circuits, a saved model's, or one that you name.

    Lower expressibility values mean more expressive. docs/anomalies.md defines each descriptor.

    \b
    aqml circuits
    aqml circuits 21 wine.aqml
    aqml circuits --embedding iqp --layers sim14,sim14 --qubits 6
    """
    from aqml.circuit.library.catalogue import CATALOGUE

    sampling: dict[str, Any] = {"samples": samples, "bins": bins, "angles": angles, "seed": seed}
    rows = []
    if embedding or layers or qubits:
        descriptors = aqml.circuit_descriptors(
            embedding=embedding, layers=split_names(layers), n_qubits=qubits, **sampling
        )
        rows.append(
            {
                "circuit": "",
                "embedding": embedding,
                "layer": ",".join(layers or ()),
                "repeats": 1,
                **descriptors,
            }
        )
    for name in circuit_names or ([] if rows else map(str, CATALOGUE)):
        if name.isdecimal():
            descriptors = aqml.circuit_descriptors(int(name), **sampling)
            rows.append({"circuit": int(name), **CATALOGUE[int(name)]._asdict(), **descriptors})
        else:
            model = aqml.load(name)
            parts = {
                "embedding": model.settings.get("embedding"),
                "layer": model.settings.get("layer_1"),
                "repeats": None,
            }
            rows.append({"circuit": name, **parts, **aqml.circuit_descriptors(model, **sampling)})
    columns = dict.fromkeys(name for row in rows for name in row)  # a wide circuit lacks some descriptors
    output.print_rows([columns | row for row in rows], list(columns), as_json)


@app.command("study")
def run_study(
    file: flags.Table,
    output_path: Annotated[Path, create_option("The HTML page to write.", "--output", "-o")],
    labels: flags.Labels = None,
    alarm_times: flags.AlarmTimes = None,
    training_rows: Annotated[int, create_option("Normal rows to train on.", min=10, show_default=True)] = 320,
    seeds: Annotated[int, create_option("Runs of each model.", min=1, max=100, show_default=True)] = 3,
    epochs: Annotated[int, create_option("Epochs of each run.", min=1, show_default=True)] = 80,
    forest_on_training: Annotated[
        bool, create_option("Fit the forest to training rows, not test rows.", "--forest-on-training")
    ] = False,
    time_column: Annotated[
        str | None, create_option("Train on the earliest normal rows, not random ones.")
    ] = None,
    tolerance: flags.Tolerance = None,
    ignore: flags.Ignore = None,
    force: flags.Force = False,
    as_json: flags.Json = False,
) -> None:
    """Repeat the study of Sakhnenko et al.: each catalogue circuit against two classical controls.

    \b
    aqml study musk.csv --labels anomaly -o study.html
    """
    from rich.progress import Progress

    from aqml.api.submission import build_submission
    from aqml.metrics.detection import Tolerance
    from aqml.report.study_page import format_study_summary, render_study_page

    output.validate_output_path(output_path, force, file)
    options = {"task": "anomaly", "time_column": time_column, "tolerance": tolerance, "ignore": ignore}
    dataset = build_submission(file, resolve_labels(labels, alarm_times), options).upload.dataset
    output.print_stderr("\n".join(note.text for note in dataset.notes))
    with Progress(console=terminal.create_console()) as progress:
        task_id = progress.add_task("training", total=None)
        study_result = _server_bridge.run_study(
            dataset,
            lambda done, total: progress.update(task_id, completed=done, total=total),
            training_rows=training_rows,
            seeds=seeds,
            epochs=epochs,
            forest_on_test_rows=not forest_on_training,
            timed=time_column is not None,
            tolerance=Tolerance.parse(tolerance or 0),
        )
    method = (
        f"Each model is trained {seeds} times on {training_rows:,} normal rows and scores all other rows, with an "
        f"Isolation Forest fitted to the latents of the {'training' if forest_on_training else 'test'} rows."
    )
    output.write_file(
        output_path,
        render_study_page(
            f"Circuit study of {file.name}", study_result.results, study_result.correlations, method
        ),
    )
    if as_json:
        tables = {"results": study_result.results, **study_result.correlations}
        output.print_json(
            {
                name: frame.astype(object).where(frame.notna(), None).to_dict("index")
                for name, frame in tables.items()
            }
        )
    else:
        output.print_stdout(format_study_summary(study_result.results))
