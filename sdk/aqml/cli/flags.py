"""Flags that several commands share."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

import aqml


def create_option(help: str, *names: str, **kwargs: Any) -> Any:
    kwargs.setdefault("show_default", False)
    return typer.Option(*names, help=help, **kwargs)


def split_names(values: list[str] | None) -> list[str] | None:
    """Flatten the values of a flag that may be repeated or comma-separated."""
    return [name.strip() for value in values for name in value.split(",")] if values else None


def join_targets(values: list[str] | None) -> str | None:
    return ",".join(values) if values else None


def parse_count_or_name(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def parse_coupling_map(text: str) -> list[tuple[int, int]] | str:
    if text.isalpha():
        return text
    if not re.fullmatch(r"\d+-\d+(, *\d+-\d+)*", text):
        raise aqml.OptionError(f"--coupling-map is line, ring, all, or edges such as 0-1,1-2, not {text!r}.")
    return [(int(first), int(second)) for first, second in re.findall(r"(\d+)-(\d+)", text)]


Table = Annotated[
    Path, typer.Argument(metavar="FILE", help="A CSV, TSV, Excel or Parquet file. BOOK#SHEET names a sheet.")
]
ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A file that find or detect wrote.")]
# A list, so that a second target is refused and does not replace the first.
Target = Annotated[list[str] | None, create_option("The column to predict.", "--target", "-t")]
ModelOutput = Annotated[Path | None, create_option("Where to save the model.", "--output", "-o")]
Server = Annotated[
    str | None, create_option("HOST:PORT, or 'local'. By default AQML_SERVER, then the saved login.")
]
Token = Annotated[
    str | None, create_option("The server's token. AQML_TOKEN keeps it out of the process list.")
]
Force = Annotated[bool, create_option("Replace the output file if it exists.", "--force")]
Json = Annotated[bool, create_option("Print the result as JSON.", "--json")]
Quiet = Annotated[bool, create_option("Show no progress.", "--quiet", "-q")]
Detach = Annotated[
    bool, create_option("Print the job id and exit, while the job runs on the server.", "--detach")
]
Ignore = Annotated[list[str] | None, create_option("A column to leave out. Repeat the flag for more.")]
Trials = Annotated[int | None, create_option("How many candidates to try.", "--n-trials", "--trials")]
TimeLimit = Annotated[float | None, create_option("Seconds that the search may take.")]
Embeddings = Annotated[list[str] | None, create_option("Search only these embeddings, such as angle,iqp.")]
Layers = Annotated[list[str] | None, create_option("Search only these layers, such as strong,sim14.")]
MaxQubits = Annotated[int | None, create_option("The widest circuit to try. Default: the device's width.")]
Device = Annotated[
    str | None, create_option("Where circuits run: simulator, pennylane:NAME, fake:NAME or ibm:NAME.")
]
Shots = Annotated[
    Any,
    create_option(
        "Shots for each circuit, or 'exact' for no shot noise.", parser=parse_count_or_name, metavar="N|exact"
    ),
]
Budget = Annotated[float | None, create_option("The most QPU seconds to spend. Hardware needs it.")]
MinQubits = Annotated[int | None, create_option("The narrowest circuit to try.")]
MaxWeights = Annotated[int | None, create_option("The most weights in a circuit.")]
MaxTwoQubitGates = Annotated[int | None, create_option("The most two-qubit gates in a circuit.")]
CouplingMap = Annotated[
    str | None, create_option("Where two-qubit gates may act: line, ring, all, or edges such as 0-1,1-2.")
]
RequireEntanglement = Annotated[
    bool,
    create_option("Try only circuits with a two-qubit gate that has an effect.", "--require-entanglement"),
]
NoTiling = Annotated[
    bool, create_option("Run one row in each circuit on a device, not many side by side.", "--no-tiling")
]
Probabilities = Annotated[bool, create_option("Add each class's probability.", "--probabilities")]
DryRun = Annotated[
    bool, create_option("Send nothing to the device, and say what it would take.", "--dry-run")
]
StoreRows = Annotated[
    bool,
    create_option(
        "Let the model file hold individual training rows, which can score better.", "--store-rows"
    ),
]
Seed = Annotated[int | None, create_option("The random seed.")]
Cores = Annotated[int | None, create_option("The most workers to use.")]
Repeats = Annotated[int | None, create_option("How often each finalist is validated again.")]
Epochs = Annotated[int | None, create_option("The most epochs of gradient training.")]
Labels = Annotated[str | None, create_option("A column with 1 for an anomaly and 0 for a normal row.")]
AlarmTimes = Annotated[
    Path | None, create_option("A file whose first column lists the times of known anomalies.")
]
Contamination = Annotated[float | None, create_option("The fraction of the training rows that is anomalous.")]
DecisionThreshold = Annotated[
    float | None,
    create_option("The probability above which the second of two classes is predicted. Default: tuned."),
]
TimeColumn = Annotated[str | None, create_option("Makes the table a sensor series, in this column's order.")]
Tolerance = Annotated[
    str | None, create_option("How far an alarm may be from an anomaly: rows, or a time such as 10min.")
]


def get_execution_options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keywords of `predict` from a command's `arguments`, by parameter name."""
    options = {name: arguments[name] for name in ("device", "shots", "budget", "seed", "server", "token")}
    return options | {"tiling": not arguments["no_tiling"]}


def load_model(path: Path, contamination: float | None, decision_threshold: float | None = None) -> Any:
    model = aqml.load(path)
    if decision_threshold is not None:
        if not isinstance(model, aqml.Model) or model.decision_threshold is None:
            raise aqml.OptionError("--decision-threshold is for classifiers with two classes.")
        model.decision_threshold = decision_threshold
    if contamination is not None:
        if not isinstance(model, aqml.Detector):
            raise aqml.OptionError("--contamination is for detectors.")
        model.contamination = contamination
    return model
