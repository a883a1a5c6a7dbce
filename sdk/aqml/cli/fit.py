"""aqml fit and aqml refit"""

import contextlib
import functools
import json
from typing import Annotated, Any

import typer

import aqml
from aqml.api.finder import run_fit, run_refit
from aqml.cli import data_flags, flags
from aqml.cli.flags import create_option
from aqml.cli.search_command import run_search_command

app = typer.Typer()

Metric = Annotated[str | None, create_option("What to score: any scikit-learn scorer's name.")]


@app.command("fit")
def fit_design(
    file: flags.Table,
    settings: Annotated[
        list[str],
        create_option("A setting of the design. Repeat the flag for more.", "--set", metavar="NAME=VALUE"),
    ],
    target: flags.Target = None,
    output_path: flags.ModelOutput = None,
    task: Annotated[str | None, create_option("classification, regression or clustering.")] = None,
    metric: Metric = None,
    decision_threshold: flags.DecisionThreshold = None,
    preprocessing: Annotated[str | None, create_option("none or columnwise, as for find.")] = None,
    coupling_map: flags.CouplingMap = None,
    max_qubits: flags.MaxQubits = None,
    ignore: flags.Ignore = None,
    cv: data_flags.Cv = None,
    groups: data_flags.Groups = None,
    sample_weight: data_flags.SampleWeight = None,
    class_weight: data_flags.ClassWeight = None,
    validation_data: data_flags.ValidationData = None,
    test_data: data_flags.TestData = None,
    test_size: data_flags.TestSize = None,
    device: flags.Device = None,
    shots: flags.Shots = None,
    budget: flags.Budget = None,
    no_tiling: flags.NoTiling = False,
    dry_run: flags.DryRun = False,
    store_rows: flags.StoreRows = False,
    seed: flags.Seed = None,
    time_limit: flags.TimeLimit = None,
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
    """Train one design, with no search.

    \b
    aqml fit wine.csv --target cultivar --set family=qnn --set qubits=4 -o qnn.aqml
    """
    if target is None and task is None:
        raise aqml.OptionError("Name the column to predict with --target, or ask for --task clustering.")
    arguments = dict(locals())
    arguments["settings"] = dict(map(_parse_setting, settings))
    y = flags.join_targets(arguments.pop("target"))
    run_search_command(functools.partial(run_fit, y=y), arguments)


@app.command("refit")
def refit_design(
    model_path: flags.ModelPath,
    file: flags.Table,
    trial: Annotated[int | None, create_option("A leaderboard trial. By default the selected one.")] = None,
    target: flags.Target = None,
    output_path: flags.ModelOutput = None,
    metric: Metric = None,
    decision_threshold: flags.DecisionThreshold = None,
    cv: data_flags.Cv = None,
    groups: data_flags.Groups = None,
    sample_weight: data_flags.SampleWeight = None,
    class_weight: data_flags.ClassWeight = None,
    validation_data: data_flags.ValidationData = None,
    test_data: data_flags.TestData = None,
    test_size: data_flags.TestSize = None,
    device: flags.Device = None,
    shots: flags.Shots = None,
    budget: flags.Budget = None,
    no_tiling: flags.NoTiling = False,
    dry_run: flags.DryRun = False,
    store_rows: flags.StoreRows = False,
    seed: flags.Seed = None,
    time_limit: flags.TimeLimit = None,
    n_cores: flags.Cores = None,
    n_seeds: flags.Repeats = None,
    server: flags.Server = None,
    token: flags.Token = None,
    detach: flags.Detach = False,
    force: flags.Force = False,
    as_json: flags.Json = False,
    quiet: flags.Quiet = False,
) -> None:
    """Train a model's design again, on other rows or with another seed. Options default to its search's.

    \b
    aqml refit wine.aqml more-wine.csv -o new.aqml
    aqml refit wine.aqml wine.csv --trial 7 --seed 1 -o other.aqml
    """
    arguments = dict(locals())
    if not isinstance(model := aqml.load(arguments.pop("model_path")), aqml.Model):
        raise aqml.OptionError(f"{model_path} is a detector. Run aqml detect to train one on other rows.")
    y = flags.join_targets(arguments.pop("target"))
    run_search_command(functools.partial(run_refit, model, y=y, trial=arguments.pop("trial")), arguments)


def _parse_setting(text: str) -> tuple[str, Any]:
    """A value is a number or a boolean if it reads as one, and otherwise text."""
    name, separator, value = text.partition("=")
    if not separator:
        raise aqml.OptionError(f"--set takes NAME=VALUE, not {text!r}.")
    with contextlib.suppress(ValueError):
        if isinstance(parsed := json.loads(value.lower()), int | float):
            return name, parsed
    return name, value
