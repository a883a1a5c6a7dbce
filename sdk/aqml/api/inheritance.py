"""What a refit or a warm start takes over from an earlier model: its options, columns and test rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd
from msgspec.structs import replace
from numpy.typing import NDArray

from aqml._utils.text import format_names
from aqml.circuit.circuit import Templates
from aqml.formats.model import ModelRecord
from aqml.formats.origin import DataArguments
from aqml.metrics.custom import CustomMetric
from aqml.options import Options
from aqml.tables import target as targets
from aqml.tables.dataset import Dataset, TrainingRows
from aqml.tables.notes import Note
from aqml.tables.source import Source

# These say what one run may spend, so each run gives its own. The metric is inherited separately.
_PER_RUN_OPTIONS = ("n_trials", "time_limit", "n_cores", "device", "budget", "dry_run", "metric")
# A keyword that is given replaces the inherited ones beside it.
_REPLACED_KEYWORDS = {
    "validation_data": ("cv",),
    "cv": ("validation_data", "time_ordered"),
    "test_data": ("test_size",),
    "test_size": ("test_data",),
}


@runtime_checkable
class TrainedModel(Protocol):
    """A Model. That class imports this module, for `refit`."""

    record: ModelRecord

    def get_search_metric(self) -> str | CustomMetric: ...


@dataclass(frozen=True)
class Inheritance:
    record: ModelRecord
    get_metric: Callable[[], str | CustomMetric]  # raises if the metric was a function that is not at hand

    @property
    def classes(self) -> NDArray[Any] | None:
        return None if self.record.labels is None else self.record.labels.to_array()

    @property
    def arguments(self) -> DataArguments:
        origin = self.record.summary.origin
        return origin.arguments if origin else DataArguments()

    @property
    def templates(self) -> tuple[Templates, Templates]:
        """The user's embeddings and layers. A file of format 1 has only those of the selected trial."""
        owner = self.record.summary.origin or self.record.summary
        return owner.embeddings, owner.layers

    def merge_keywords(self, keywords: dict[str, Any]) -> dict[str, Any]:
        """Return `keywords`, none of which is None, with the earlier search's as defaults."""
        arguments, options = self.arguments, self.record.summary.options
        names = options.list_non_default(
            name for name in Options.__struct_fields__ if name not in _PER_RUN_OPTIONS
        )
        inherited = {name: getattr(options, name) for name in names}
        if self.record.summary.origin is None:  # format 1 always stored rows, so the user did not ask for it
            inherited.pop("store_rows", None)
        inherited |= {name: column for name, column in arguments.columns.items() if column}
        inherited |= {
            "task": self.record.task,
            "test_size": arguments.test_size,
            "class_weight": arguments.class_weight,
        }
        if isinstance(arguments.class_weight, tuple) and self.classes is not None:
            inherited["class_weight"] = dict(zip(self.classes.tolist(), arguments.class_weight, strict=True))
        # Weights decide the default metric, so new ones select it again.
        has_new_weights = bool(keywords.keys() & {"sample_weight", "class_weight"})
        if "metric" not in keywords and (arguments.has_metric or not has_new_weights):
            inherited["metric"] = self.get_metric()
        replaced = _list_replaced_keywords(keywords)
        return {name: value for name, value in inherited.items() if name not in replaced} | keywords

    def list_unused_columns(self, source: Source) -> list[str]:
        used_names = {source.names[index] for index in self.record.schema.locate_columns(source)}
        return [name for name in source.names if name not in used_names]

    def convert_to_earlier_schema(self, rows: TrainingRows) -> Dataset:
        """Return the rows as the earlier search read them. New rows can change the categories and the classes."""
        dataset, record = rows.dataset, self.record
        if dataset.schema.columns != record.schema.columns:
            values = np.vstack([part.read_values(record.schema) for part in rows.parts])
            dataset = replace(dataset, schema=record.schema, values=values)
        if dataset.labels is None or dataset.target is None or self.classes is None:
            return dataset
        class_indices, _ = targets.encode_with_classes(pd.Series(dataset.labels.to_array()), self.classes)
        target = class_indices[dataset.target.astype(np.int64)].astype(float)
        return replace(dataset, task="regression", target=target, labels=None, class_weight=None)

    def check_omitted_arguments(self, arguments: DataArguments) -> list[Note]:
        """A model file holds no rows, so it cannot supply arguments such as an array of weights."""
        explicit_keywords = {*arguments.columns, *_list_replaced_keywords(arguments.columns)}
        if omitted := [name for name in self.arguments.columns if name not in explicit_keywords]:
            text = f"The earlier search also had {format_names(omitted)}, which was not passed again."
            return [Note(text, "warning")]
        return []


def _list_replaced_keywords(keywords: dict[str, Any]) -> set[str]:
    return {name for keyword in keywords for name in _REPLACED_KEYWORDS.get(keyword, ())}
