"""aqml detect"""

import functools
from pathlib import Path
from typing import Annotated, Any

import typer

import aqml
from aqml.api.finder import search_for_detector
from aqml.cli import flags, output
from aqml.cli.flags import create_option
from aqml.cli.search_command import run_search_command

app = typer.Typer()


@app.command("detect")
def run_detector_search(
    file: flags.Table,
    output_path: Annotated[
        Path | None, create_option("Where to save the detector.", "--output", "-o")
    ] = None,
    labels: flags.Labels = None,
    alarm_times: flags.AlarmTimes = None,
    contamination: flags.Contamination = None,
    time_column: flags.TimeColumn = None,
    tolerance: flags.Tolerance = None,
    recipe: Annotated[
        str | None, create_option("paper, its controls paper_plain and paper_classical, or no_circuit.")
    ] = None,
    circuit: Annotated[
        int | None, create_option("The catalogue circuit for --recipe paper. See `aqml circuits`.")
    ] = None,
    min_score: Annotated[
        float | None, create_option("Find the cheapest detector that reliably has this ROC-AUC.")
    ] = None,
    n_trials: flags.Trials = None,
    time_limit: flags.TimeLimit = None,
    embeddings: flags.Embeddings = None,
    layers: flags.Layers = None,
    max_qubits: flags.MaxQubits = None,
    min_qubits: flags.MinQubits = None,
    max_weights: flags.MaxWeights = None,
    max_two_qubit_gates: flags.MaxTwoQubitGates = None,
    coupling_map: flags.CouplingMap = None,
    require_entanglement: flags.RequireEntanglement = False,
    ignore: flags.Ignore = None,
    cv: Annotated[int | None, create_option("The number of validation folds.")] = None,
    device: flags.Device = None,
    shots: flags.Shots = None,
    budget: flags.Budget = None,
    no_tiling: flags.NoTiling = False,
    dry_run: flags.DryRun = False,
    store_rows: flags.StoreRows = False,
    seed: flags.Seed = None,
    n_cores: flags.Cores = None,
    n_seeds: flags.Repeats = None,
    n_epochs: flags.Epochs = None,
    server: flags.Server = None,
    token: flags.Token = None,
    detach: flags.Detach = False,
    force: flags.Force = False,
    as_json: flags.Json = False,
    quiet: flags.Quiet = False,
) -> None:
    """Search for an anomaly detector. `aqml predict` then scores new rows with it.

    \b
    aqml detect wine.csv --ignore cultivar -o odd.aqml
    aqml detect pump.csv --time-column time --labels fault --tolerance 30s -o pump.aqml
    """
    arguments = dict(locals())
    y = resolve_labels(arguments.pop("labels"), arguments.pop("alarm_times"))
    run_search_command(functools.partial(search_for_detector, labels=y), arguments)


def resolve_labels(column: str | None, alarm_times: Path | None) -> Any:
    if alarm_times is None:
        return column
    if column is not None:
        raise aqml.OptionError("Give --labels or --alarm-times, not both.")
    from aqml.tables.loading import open_table

    return open_table(alarm_times).column(0).to_numpy()


@app.command("score")
def score_model(
    model_path: flags.ModelPath,
    file: flags.Table,
    labels: Annotated[
        str | None,
        create_option("The column with the truth. By default the one trained on.", "--target", "--labels"),
    ] = None,
    alarm_times: flags.AlarmTimes = None,
    tolerance: flags.Tolerance = None,
    contamination: flags.Contamination = None,
    decision_threshold: flags.DecisionThreshold = None,
    as_json: flags.Json = False,
) -> None:
    """Score a saved model or detector on labelled rows.

    \b
    aqml score wine.aqml new-wine.csv
    aqml score pump.aqml june.csv --alarm-times alarms.csv --tolerance 10min
    """
    model = flags.load_model(model_path, contamination, decision_threshold)
    if isinstance(model, aqml.Detector):
        metrics = model.evaluate(file, resolve_labels(labels, alarm_times), tolerance=tolerance).as_dict()
    elif alarm_times or tolerance:
        raise aqml.OptionError("--alarm-times and --tolerance are for detectors.")
    else:
        metrics = {model.metric: model.score(file, labels)}
    return output.print_json(metrics) if as_json else output.print_rows([metrics], list(metrics), as_json)
