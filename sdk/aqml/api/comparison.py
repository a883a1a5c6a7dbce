"""Compares trained models in one table and one report."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from aqml.api.base import BaseModel
from aqml.api.loading import load
from aqml.errors import OptionError
from aqml.formats.model import Record
from aqml.report import comparison_page
from aqml.report.comparison_page import MAX_COMPARED_MODELS
from aqml.report.markup import render_iframe

_PRINTED_COLUMNS = ["family", "metric", "test_score", "test_error", "baseline_score", "qpu_seconds"]


class Comparison:
    """The result of `compare_models`. A notebook shows it as the report."""

    def __init__(self, records: Mapping[str, Record]) -> None:
        self._records = records

    @property
    def table(self) -> pd.DataFrame:
        """One row per model, in the order given: its scores, size and cost."""
        return comparison_page.build_comparison_frame(self._records)

    def to_html(self) -> str:
        """Return the report as a self-contained HTML page."""
        return comparison_page.render_comparison_page(self._records)

    def _repr_html_(self) -> str:
        return render_iframe(self.to_html())

    def __repr__(self) -> str:
        table = self.table[_PRINTED_COLUMNS].to_string(float_format="{:,.3f}".format)
        return "\n".join(filter(None, [table, comparison_page.find_incomparability(self._records)]))


def compare_models(models: Mapping[str, Any] | Iterable[Any]) -> Comparison:
    """Compare 2 to 10 models, detectors or model files, by the test results that each holds.

    A dict names them. In a list, a file is named by its stem and a model by its family.
    """
    if isinstance(models, str) or not isinstance(models, Iterable):
        raise OptionError(f"models must be a list or a dict of models, not a {type(models).__name__}.")
    items = list(models.values() if isinstance(models, Mapping) else models)
    if not 2 <= len(items) <= MAX_COMPARED_MODELS:
        raise OptionError(f"A comparison takes 2 to {MAX_COMPARED_MODELS} models, not {len(items)}.")
    records = list(map(_get_record, items))
    names = list(map(str, models) if isinstance(models, Mapping) else map(_get_default_name, items))
    if len(set(names)) < len(names):
        names = [f"{number}. {name}" for number, name in enumerate(names, start=1)]
    return Comparison(dict(zip(names, records, strict=True)))


def _get_record(item: Any) -> Record:
    model = load(item) if isinstance(item, str | os.PathLike) else item
    if not isinstance(model, BaseModel):
        raise OptionError(
            f"Each of models must be a model, a detector or a path, not a {type(item).__name__}."
        )
    return model.record


def _get_default_name(item: Any) -> str:
    return item.family if isinstance(item, BaseModel) else Path(item).stem
