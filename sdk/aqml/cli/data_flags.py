"""The flags for weights, splits and warm starts."""

from pathlib import Path
from typing import Annotated, Any

import aqml
from aqml.cli.flags import create_option, parse_count_or_name


def parse_number(text: str) -> int | float:
    return int(text) if text.isdecimal() else float(text)


def parse_class_weight(text: str) -> str | dict[str, float]:
    if "=" not in text:
        return text
    return {
        label.strip(): float(weight) for label, weight in (item.rsplit("=", 1) for item in text.split(","))
    }


def load_warm_start(text: str, server: str | None, token: str | None) -> Any:
    """`text` is a model file or, if there is no such file, the id of a job on the server."""
    if Path(text).expanduser().exists() or not text.isalnum():
        return text
    with aqml.Client(server, token) as client:
        return client.job(text).result()


Cv = Annotated[
    Any,
    create_option(
        "A number of folds, 'time' to validate on later rows, or a column of fold numbers.",
        parser=parse_count_or_name,
        metavar="N|time|COLUMN",
    ),
]
Groups = Annotated[str | None, create_option("A column whose rows stay on one side of every split.")]
SampleWeight = Annotated[str | None, create_option("A column with each row's weight.")]
ClassWeight = Annotated[
    Any,
    create_option("balanced, or weights such as ill=5,well=1.", parser=parse_class_weight, metavar="WEIGHTS"),
]
ValidationData = Annotated[Path | None, create_option("A file whose rows alone select the model.")]
TestData = Annotated[Path | None, create_option("A file whose rows give the test score.")]
TestSize = Annotated[
    Any,
    create_option(
        "The fraction or number of rows to set aside for the test.", parser=parse_number, metavar="SIZE"
    ),
]
WarmStart = Annotated[
    str | None, create_option("A model file, or a job's id, whose search is continued.", metavar="MODEL|JOB")
]
