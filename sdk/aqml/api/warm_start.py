"""Turns a search into the continuation of an earlier one."""

import functools
import os
from typing import Any

from msgspec.structs import replace

from aqml.api.inheritance import Inheritance, TrainedModel
from aqml.api.splits import reserve_test_rows
from aqml.errors import DataError, OptionError
from aqml.formats.holdout import MAX_INDEXED_ROWS
from aqml.formats.model import ModelRecord
from aqml.formats.model_file import read_record
from aqml.formats.upload import Upload, WarmStart
from aqml.metrics.registry import get_search_metric
from aqml.options import Options
from aqml.tables.dataset import Dataset, TrainingRows
from aqml.tables.notes import Note

_CHANGED_TABLE_NOTE = Note(
    "The rows differ from the earlier search's. Those with unchanged values keep their side of the test split, and "
    "a row with a changed value counts as new."
)


def load_earlier_search(warm_start: Any) -> Inheritance:
    """`warm_start` is a Model, a model file, or a Job, which is waited for."""
    if isinstance(warm_start, str | os.PathLike):
        record = read_record(warm_start)
        if isinstance(record, ModelRecord):
            return Inheritance(
                record, functools.partial(get_search_metric, str(record.summary.options.metric), None)
            )
        raise OptionError(f"warm_start must be a model of find_model, but {warm_start} is a detector.")
    model = warm_start.result() if hasattr(warm_start, "result") else warm_start
    if not isinstance(model, TrainedModel):
        raise OptionError(
            f"warm_start must be a Model, a model file or a Job of find_model, not a {type(model).__name__}."
        )
    return Inheritance(model.record, model.get_search_metric)


def check_keywords(record: ModelRecord, keywords: dict[str, Any]) -> None:
    """Check that a search with `keywords` can continue that of `record`."""
    origin = record.summary.origin
    if origin is None or origin.holdout is None:
        cause = f"had over {MAX_INDEXED_ROWS:,} rows" if origin else "is from release 0.1.0"
        raise OptionError(
            f"The search in warm_start {cause}, so its test rows are unknown. Use model.refit, or search again."
        )
    if keywords.get("task", record.task) != record.task:
        raise OptionError(f"The task of warm_start is {record.task}, but task={keywords['task']!r}.")
    if "test_size" in keywords and keywords["test_size"] != origin.arguments.test_size:
        raise OptionError("warm_start keeps the earlier search's test rows, so test_size cannot change.")
    if "groups" in keywords and "groups" not in origin.arguments.columns:
        raise OptionError(
            "warm_start keeps the earlier search's test rows, which were split without `groups`."
        )


def continue_search(earlier: Inheritance, rows: TrainingRows, upload: Upload, options: Options) -> Upload:
    summary = earlier.record.summary
    origin = summary.origin
    assert origin
    holdout = origin.holdout
    assert holdout
    dataset = earlier.convert_to_earlier_schema(rows)
    has_same_rows = holdout.has_same_rows(dataset)
    if options.time_ordered and not summary.options.time_ordered:
        raise OptionError(
            "warm_start keeps the earlier search's test rows, which were not split in time order."
        )
    is_identifiable = holdout.test_keys is not None and (
        holdout.key_kind != "group" or upload.arguments.columns.get("groups")
    )
    if dataset.validation_row_count and not (has_same_rows or is_identifiable):
        raise OptionError(
            "The earlier search's test rows cannot be recognised in validation_data, as they were split by time or "
            "by an array of groups. Pass the same rows as before, or leave validation_data out."
        )
    if not has_same_rows:
        _check_ranges(earlier.record, dataset)
    splits = reserve_test_rows(upload.splits, dataset, holdout.find_test_rows(dataset))
    has_same_metric = (
        options.metric in (None, summary.options.metric)
        and upload.arguments.class_weight == earlier.arguments.class_weight
        and ("sample_weight" in upload.arguments.columns) == ("sample_weight" in earlier.arguments.columns)
    )
    cleared: dict[str, Any] = {
        "finalist_score": None,
        "on_front": False,
        "selected": False,
        "descriptors": {},
    }
    if not has_same_metric:
        cleared |= {"score": None, "score_error": None}
    is_comparable = has_same_metric and has_same_rows
    reason = "scored by an earlier search, " + ("on other rows" if has_same_metric else "with another metric")
    trials = tuple(
        replace(
            trial,
            settings=origin.proposed_settings if trial.trial == origin.trial else trial.settings,
            reason=trial.reason or ("" if is_comparable else reason),
            **cleared,
        )
        for trial in summary.candidates
    )
    ranked = sorted(
        (trial for trial in summary.candidates if trial.state == "complete"),
        key=lambda trial: (
            not trial.selected,
            trial.finalist_score is None,
            not trial.on_front,
            -(trial.score or 0),
        ),
    )
    has_same_objective = has_same_metric and options.min_score == summary.options.min_score
    warm_start = WarmStart(
        trials,
        tuple(trial.trial for trial in ranked),
        origin.objectives if has_same_objective else {},
    )
    notes = [
        Note(f"Continued a search of {len(trials):,} trials."),
        *[_CHANGED_TABLE_NOTE] * (not has_same_rows),
    ]
    return replace(
        upload.add_notes(*notes),
        splits=splits,
        warm_start=warm_start,
        first_trial=1 + max((trial.trial for trial in trials), default=-1),
    )


def _check_ranges(record: ModelRecord, dataset: Dataset) -> None:
    """A rescaled column makes every row a new one, so the earlier test rows would be divided at random."""
    if (ranges := record.pipeline.preprocessor.ranges) is None:
        return
    min_count = min(record.summary.training_rows, len(dataset.values)) / 2
    for column, values, low, high in zip(
        dataset.schema.columns, dataset.values.T, ranges.low, ranges.high, strict=True
    ):
        if len(values) - ((values < low) | (values > high)).sum() < min_count:
            raise DataError(
                f"Column {column.name!r} is mostly outside the range that it had in the earlier search, so that "
                "search's test rows cannot be recognised. Pass its rows unchanged, or search without warm_start."
            )
