"""aqml find"""

import functools
from typing import Annotated

import typer

import aqml
from aqml.api.finder import search_for_model
from aqml.cli import data_flags, flags
from aqml.cli.flags import create_option
from aqml.cli.search_command import run_search_command

app = typer.Typer()


@app.command("find")
def run_model_search(
    file: flags.Table,
    target: flags.Target = None,
    output_path: flags.ModelOutput = None,
    task: Annotated[
        str | None, create_option("classification, regression or clustering. Inferred from the target.")
    ] = None,
    metric: Annotated[str | None, create_option("What to maximise: any scikit-learn scorer's name.")] = None,
    min_score: Annotated[
        float | None, create_option("Find the cheapest model that reliably scores this.")
    ] = None,
    decision_threshold: flags.DecisionThreshold = None,
    n_trials: flags.Trials = None,
    time_limit: flags.TimeLimit = None,
    families: Annotated[
        list[str] | None, create_option("Search only these families, such as qnn,reservoir.")
    ] = None,
    embeddings: flags.Embeddings = None,
    layers: flags.Layers = None,
    readouts: Annotated[
        list[str] | None, create_option("Search only these of svm, ridge and gaussian_process.")
    ] = None,
    min_qubits: flags.MinQubits = None,
    max_qubits: flags.MaxQubits = None,
    max_weights: flags.MaxWeights = None,
    max_two_qubit_gates: flags.MaxTwoQubitGates = None,
    coupling_map: flags.CouplingMap = None,
    require_entanglement: flags.RequireEntanglement = False,
    preprocessing: Annotated[
        str | None, create_option("none embeds the values as given, and columnwise never mixes columns.")
    ] = None,
    n_clusters: Annotated[
        int | None, create_option("How many clusters to find. Searched if not given.")
    ] = None,
    ignore: flags.Ignore = None,
    cv: data_flags.Cv = None,
    groups: data_flags.Groups = None,
    sample_weight: data_flags.SampleWeight = None,
    class_weight: data_flags.ClassWeight = None,
    validation_data: data_flags.ValidationData = None,
    test_data: data_flags.TestData = None,
    test_size: data_flags.TestSize = None,
    warm_start: data_flags.WarmStart = None,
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
    """Search for a model that classifies, predicts a quantity, or clusters.

    \b
    aqml find wine.csv --target cultivar -o wine.aqml
    aqml find wine.csv --target cultivar --min-score 0.9 -o cheap.aqml
    aqml find wine.csv --task clustering --ignore cultivar --n-clusters 3
    """
    if target is None and task is None and n_clusters is None and warm_start is None:
        raise aqml.OptionError("Name the column to predict with --target, or ask for --task clustering.")
    arguments = dict(locals())
    y = flags.join_targets(arguments.pop("target"))
    run_search_command(functools.partial(search_for_model, y=y), arguments)
