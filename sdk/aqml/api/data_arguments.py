"""Reads the arguments of find_model that hold data: the table, its weights and its splits."""

from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from aqml._utils.text import format_names
from aqml.api.splits import build_splits, convert_cv_to_options, is_time_series_split
from aqml.errors import OptionError
from aqml.formats.origin import DataArguments, TestSize
from aqml.formats.splits import Splits
from aqml.options import Options, TaskType, check_option
from aqml.tables.dataset import TrainingRows, read_training_rows
from aqml.tables.held_out import Role, append_held_out_rows
from aqml.tables.loading import open_table
from aqml.tables.weights import compute_class_weight

DATA_KEYWORDS = ("groups", "sample_weight", "class_weight", "validation_data", "test_data", "test_size")
_HELD_OUT_ROLES: tuple[Role, ...] = ("validation_data", "test_data")


@dataclass(frozen=True)
class DataReader:
    """Constructing one checks the keywords. The table is read later, once the cheaper checks have passed."""

    data_keywords: dict[str, Any]  # by keyword. It has `cv` only if that gives folds of its own.
    ignore: Any
    has_metric: bool

    @classmethod
    def pop_keywords(cls, keywords: dict[str, Any]) -> DataReader:
        data_keywords = {
            name: value for name in DATA_KEYWORDS if (value := keywords.pop(name, None)) is not None
        }
        if "test_size" in data_keywords:
            if "test_data" in data_keywords:
                raise OptionError("Give test_size or test_data, not both.")
            data_keywords["test_size"] = _check_test_size(data_keywords["test_size"])
        cv = keywords.get("cv")
        if (
            "validation_data" in data_keywords
            and cv is not None
            and not (isinstance(cv, str) and cv == "time")
        ):
            raise OptionError("validation_data replaces the folds, so cv can only be 'time' with it.")
        if (cv_options := convert_cv_to_options(cv)) is None:
            data_keywords["cv"], cv_options = (
                cv,
                {"cv": None} | ({"time_ordered": True} if is_time_series_split(cv) else {}),
            )
        keywords |= cv_options
        return cls(data_keywords, keywords.pop("ignore", None), keywords.get("metric") is not None)

    def read(
        self, X: Any, y: Any, task: TaskType | None, options: Options
    ) -> tuple[TrainingRows, Splits, DataArguments]:
        data_keywords, source = self.data_keywords, open_table(X)
        columns = {
            name: value if isinstance(value, str) and name not in _HELD_OUT_ROLES else None
            for name, value in data_keywords.items()
            if name not in ("class_weight", "test_size")
        }
        if (fold_column := columns.get("cv")) is not None and source.find(fold_column) is None:
            raise OptionError(
                f"cv={fold_column!r} is not valid. Give a number of folds, 'time', a splitter, index pairs, or "
                f"a column of fold numbers. The columns are {format_names(source.names)}."
            )
        rows = read_training_rows(
            source,
            y,
            task,
            self.ignore,
            data_keywords.get("groups"),
            options.preprocessing == "none",
            data_keywords.get("sample_weight"),
            fold_column,
        )
        stored_class_weight = class_weight = data_keywords.get("class_weight")
        if class_weight is not None:
            dataset = rows.dataset
            if dataset.labels is None or dataset.target is None:
                raise OptionError(f"class_weight is for classification, but the task is {dataset.task}.")
            weights = compute_class_weight(
                class_weight, dataset.labels.to_array(), dataset.target, dataset.sample_weight
            )
            stored_class_weight = "balanced" if isinstance(class_weight, str) else tuple(weights.tolist())
            rows = rows.__replace__(dataset=replace(dataset, class_weight=weights))
        for role in _HELD_OUT_ROLES:
            if role in data_keywords:
                rows = append_held_out_rows(rows, role, data_keywords[role], columns)
        arguments = DataArguments(
            data_keywords.get("test_size"), stored_class_weight, columns, self.has_metric
        )
        return rows, build_splits(rows, data_keywords.get("cv"), arguments.test_size), arguments


def _check_test_size(test_size: Any) -> Any:
    try:
        return check_option("test_size", test_size, TestSize)
    except OptionError:
        raise OptionError(
            f"test_size={test_size!r:.60} is not valid. Give a fraction between 0 and 1, or a row count. "
            "To search on all of X, give test_data."
        ) from None
