"""Turns a search into the training of one design: the user's own, or a trial's of an earlier model."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from aqml._utils.text import format_names
from aqml.api.inheritance import Inheritance
from aqml.api.splits import reserve_test_rows
from aqml.errors import DataError, OptionError
from aqml.formats.model import Summary
from aqml.formats.splits import Splits, count_test_rows
from aqml.formats.upload import Upload
from aqml.options import Options, Setting, Settings, check_option
from aqml.tables.dataset import TrainingRows

_ENOUGH_TEST_ROWS = 1000
_SEARCH_KEYWORDS = {"n_trials", "families", "readouts", "warm_start"}
_DESIGN_KEYWORDS = {"task", "embeddings", "layers", "n_clusters", "preprocessing"}


def check_settings(settings: Any, keywords: dict[str, Any]) -> Settings:
    """Return the `settings` of `fit_model` as built-in types."""
    _reject_keywords("fit_model", _SEARCH_KEYWORDS & keywords.keys())
    if keywords.get("task") == "anomaly":
        raise OptionError("To detect anomalies, call find_detector.")
    if not (isinstance(settings, Mapping) and isinstance(settings.get("family"), str)):
        raise OptionError("settings must be a dict with a family, such as {'family': 'qnn', 'qubits': 4}.")
    return {
        str(name): check_option(f"settings[{name!r}]", value, Setting) for name, value in settings.items()
    }


def get_trial_settings(summary: Summary, trial: Any, keywords: dict[str, Any]) -> tuple[int, Settings]:
    """Return the number and the settings of `trial` or, for None, of the selected one."""
    _reject_keywords("refit", (_SEARCH_KEYWORDS | _DESIGN_KEYWORDS) & keywords.keys())
    trial = check_option("trial", trial, int | None)
    for candidate in summary.candidates:
        if candidate.selected if trial is None else candidate.trial == trial:
            return candidate.trial, summary.settings if candidate.selected else candidate.settings
    raise OptionError(
        f"trial={trial} is not in the leaderboard, which has the trials "
        f"{format_names([candidate.trial for candidate in summary.candidates])}."
    )


def _reject_keywords(function_name: str, names: set[str]) -> None:
    if names:
        raise OptionError(
            f"{function_name} trains one design, so it does not take {format_names(sorted(names))}."
        )


def keep_test_rows(earlier: Inheritance, rows: TrainingRows, upload: Upload, options: Options) -> Splits:
    """Return splits with the earlier search's test rows, as the others selected the design and would flatter it.

    They are drawn anew if the table is too different for the earlier split to give a usable one.
    """
    summary = earlier.record.summary
    holdout = summary.origin and summary.origin.holdout
    is_split_alike = options.time_ordered == summary.options.time_ordered and (
        ("groups" in upload.arguments.columns) <= ("groups" in earlier.arguments.columns)
    )
    if holdout and is_split_alike and not upload.dataset.test_row_count:
        with contextlib.suppress(DataError):  # the earlier test rows cannot be found, or are too few
            dataset = earlier.convert_to_earlier_schema(rows)
            splits = reserve_test_rows(upload.splits, dataset, holdout.find_test_rows(dataset))
            if holdout.has_same_rows(dataset) or (holdout.test_keys and _is_usable(splits, upload)):
                return splits
    return upload.splits


def _is_usable(splits: Splits, upload: Upload) -> bool:
    """Return whether the test rows are about as many as a new split's, and leave every class for training."""
    dataset, holdout = upload.dataset, splits.holdout
    assert holdout
    test_count = count_test_rows(upload.arguments.test_size, dataset.trainable_row_count)
    target = np.asarray(dataset.target)
    has_all_classes = dataset.labels is None or len(np.unique(target[holdout.train])) == len(dataset.labels)
    spares_validation_data = holdout.valid.max() < dataset.trainable_row_count
    return bool(
        has_all_classes
        and spares_validation_data
        and len(holdout.valid) >= min(test_count / 2, _ENOUGH_TEST_ROWS)
    )
