"""Predicts a file of any length, in chunks."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from aqml._utils.text import format_names
from aqml.api.detector import Detector
from aqml.api.model import Model
from aqml.api.outputs import build_output_columns
from aqml.errors import DataError, OptionError
from aqml.options import SIMULATOR
from aqml.tables.readers.files import read_file
from aqml.tables.source import Source
from aqml.tables.vectors import locate_column
from aqml.tables.writing import OutputChunk, RowLayout

_CELLS_PER_CHUNK = 1_000_000


def predict_file(
    model: Model | Detector,
    path: Path,
    keep_columns: list[str],
    include_probabilities: bool,
    include_reasons: bool,
    execution_options: dict[str, Any],
    report_note: Callable[[str], None],
) -> Iterator[OutputChunk]:
    if include_probabilities and model.task != "classification":
        raise OptionError("--probabilities is for classifiers.")
    if include_reasons and model.task != "anomaly":
        raise OptionError("--reasons is for detectors.")
    # A series may come in any order, and a device's budget is for the whole file.
    is_series = model.task == "anomaly" and model.record.summary.options.time_ordered
    reads_whole_file = is_series or execution_options.get("device") not in (None, SIMULATOR)
    row_count = 0
    for source in read_file(
        path, None if reads_whole_file else _CELLS_PER_CHUNK, model.record.schema.expected_table
    ):
        for note in source.notes:
            report_note(note)
        if source.skipped_lines:
            line_numbers = format_names(line.number for line in source.skipped_lines)
            report_note(f"Warning: the output has an empty row for each of the input lines {line_numbers}.")
        try:
            if isinstance(model, Detector):
                outputs = _compute_alarms(model, source, include_reasons, execution_options)
            else:
                scores = model._compute_scores(source, execution_options)
                outputs = build_output_columns(model.record, scores, include_probabilities)
        except DataError as error:
            if row_count:
                error.add_note(f"That is in the part of the file after its first {row_count:,} rows.")
            raise
        copied_columns = source.frame.iloc[
            :, [locate_column(source, name) for name in dict.fromkeys(keep_columns)]
        ]
        for name in outputs.keys() & set(copied_columns.columns):
            raise OptionError(f"The output has a column {name!r} of its own, so the file's cannot be kept.")
        yield RowLayout.from_source(source).insert_empty_rows(
            pd.concat([copied_columns.reset_index(drop=True), pd.DataFrame(outputs)], axis=1)
        )
        row_count += len(copied_columns)
        if execution_options.get("seed") is not None:  # or each chunk would draw the same noise
            execution_options = execution_options | {"seed": (execution_options["seed"] + 1) % 2**32}


def _compute_alarms(
    detector: Detector, source: Source, include_reasons: bool, execution_options: dict[str, Any]
) -> dict[str, Any]:
    scores = detector.decision_function(source, **execution_options)
    outputs = build_output_columns(detector.record, scores, include_probabilities=False)
    if include_reasons:
        column_names = detector.explain(source, scores=scores)["columns"].map("; ".join)
        outputs["reasons"] = column_names.reindex(range(len(scores)))
    return outputs
