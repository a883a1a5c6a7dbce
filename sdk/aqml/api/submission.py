"""Validates the arguments of a search or a refit, and converts them to an upload and options."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from aqml.api import designs
from aqml.api.data_arguments import DATA_KEYWORDS, DataReader
from aqml.api.inheritance import Inheritance, TrainedModel
from aqml.api.warm_start import check_keywords, continue_search, load_earlier_search
from aqml.circuit.circuit import Templates
from aqml.circuit.library.lowering import lower_templates
from aqml.errors import OptionError
from aqml.export.pennylane_device import convert_search_device
from aqml.formats.upload import Upload
from aqml.metrics.custom import get_metric_name, pickle_metric
from aqml.metrics.detection import Tolerance
from aqml.options import Options, Settings, check_task
from aqml.tables.dataset import Dataset, TrainingRows
from aqml.tables.detection import prepare_detection_dataset


@dataclass(frozen=True)
class Submission:
    upload: Upload
    options: Options
    custom_metric: Callable[[Any, Any], float] | None = None


def build_submission(X: Any, y: Any, keywords: dict[str, Any]) -> Submission:
    if keywords.get("task") == "anomaly":
        return _build_detection_submission(X, y, dict(keywords))
    if keywords.get("warm_start") is None:
        return _build_model_submission(X, y, keywords)[0]
    keywords = _drop_defaults(keywords)
    earlier = load_earlier_search(keywords.pop("warm_start"))
    check_keywords(earlier.record, keywords)
    submission, rows = _build_inherited_submission(earlier, X, y, keywords, reads_new_columns=True)
    return submission.__replace__(
        upload=continue_search(earlier, rows, submission.upload, submission.options)
    )


def build_fit_submission(X: Any, y: Any, settings: Any, keywords: dict[str, Any]) -> Submission:
    design = designs.check_settings(settings, _drop_defaults(keywords))
    submission, _ = _build_model_submission(X, y, keywords | {"families": design["family"]})
    return submission.__replace__(upload=replace(submission.upload, design=design, is_design_strict=True))


def build_refit_submission(
    model: TrainedModel, X: Any, y: Any, trial: Any, keywords: dict[str, Any]
) -> Submission:
    keywords, summary = _drop_defaults(keywords), model.record.summary
    number, design = designs.get_trial_settings(summary, trial, keywords)
    submission = _build_design_submission(model, X, y, design, keywords)
    upload = replace(submission.upload, first_trial=number)
    if summary.origin and summary.origin.trial == number and "n_seeds" not in keywords:
        upload = replace(upload, design_rung=summary.origin.rung)
    return submission.__replace__(upload=upload)


def build_tuning_submission(model: TrainedModel, X: Any, y: Any, keywords: dict[str, Any]) -> Submission:
    """Optimisers are compared by score alone, and for as many epochs as they need."""
    keywords, design = _drop_defaults(keywords), model.record.summary.settings
    if "warm_start" in keywords:
        raise OptionError("warm_start is an option of find_model.")
    submission = _build_design_submission(
        model, X, y, design, {"min_score": None, "n_epochs": None} | keywords
    )
    return submission.__replace__(upload=replace(submission.upload, tuning=True))


def _build_design_submission(
    model: TrainedModel, X: Any, y: Any, design: Settings, keywords: dict[str, Any]
) -> Submission:
    earlier = Inheritance(model.record, model.get_search_metric)
    submission, rows = _build_inherited_submission(
        earlier, X, y, keywords | {"families": design["family"]}, reads_new_columns=False
    )
    # The keyword `shots` replaces the design's.
    design = {name: value for name, value in design.items() if name != "shots" or "shots" not in keywords}
    upload = replace(submission.upload, design=design)
    if "test_size" not in keywords:
        upload = replace(upload, splits=designs.keep_test_rows(earlier, rows, upload, submission.options))
    return submission.__replace__(upload=upload)


def _drop_defaults(keywords: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in keywords.items() if value is not None}


def _build_inherited_submission(
    earlier: Inheritance, X: Any, y: Any, keywords: dict[str, Any], reads_new_columns: bool
) -> tuple[Submission, TrainingRows]:
    schema = earlier.record.schema
    source = schema.open_table(X)
    ignored = [
        name
        for name in earlier.list_unused_columns(source)
        if name in schema.source_names or not reads_new_columns
    ]
    submission, rows = _build_model_submission(
        source, schema.target if y is None else y, {"ignore": ignored} | earlier.merge_keywords(keywords)
    )
    upload, options, (embeddings, layers) = submission.upload, submission.options, earlier.templates
    upload = replace(
        upload.add_notes(*earlier.check_omitted_arguments(upload.arguments)),
        embeddings=_select_templates(embeddings, options.embeddings) | upload.embeddings,
        layers=_select_templates(layers, options.layers) | upload.layers,
        arguments=replace(upload.arguments, has_metric="metric" in keywords or earlier.arguments.has_metric),
    )
    return submission.__replace__(upload=upload), rows


def _select_templates(templates: Templates, names: tuple[str, ...]) -> Templates:
    return {name: blocks for name, blocks in templates.items() if name in names}


def _build_model_submission(X: Any, y: Any, keywords: dict[str, Any]) -> tuple[Submission, TrainingRows]:
    keywords = dict(keywords)
    for name in keywords.keys() & {"labels", "time_column", "tolerance"}:
        raise OptionError(f"{name} is an option of find_detector, and has no use in this search.")
    keywords.pop("warm_start", None)
    task, reader = check_task(keywords.pop("task", None)), DataReader.pop_keywords(keywords)
    options, complete_submission = _convert_keywords(keywords)
    rows, splits, arguments = reader.read(X, y, task, options)
    submission = complete_submission(rows.dataset)
    return submission.__replace__(upload=replace(submission.upload, splits=splits, arguments=arguments)), rows


def _build_detection_submission(X: Any, y: Any, keywords: dict[str, Any]) -> Submission:
    for name in keywords.keys() & {"groups", "time_ordered"}:
        raise OptionError(f"{name} is an option of find_model. For a series, give `time_column`.")
    for name in keywords.keys() & {*DATA_KEYWORDS, "warm_start"}:
        raise OptionError(f"{name} is an option of find_model, and has no use in this search.")
    del keywords["task"]
    labels, time_column, ignore = (
        keywords.pop("labels", y),
        keywords.pop("time_column", None),
        keywords.pop("ignore", None),
    )
    keywords["time_ordered"] = time_column is not None
    if (value := keywords.pop("tolerance", None)) is not None:
        tolerance = Tolerance.parse(value)
        keywords |= {"tolerance_rows": tolerance.rows, "tolerance_days": tolerance.days}
    options, complete_submission = _convert_keywords(keywords)
    dataset = prepare_detection_dataset(X, labels, time_column, ignore)
    if options.tolerance_days and not (options.time_ordered and dataset.schema.columns[-1].kind == "date"):
        raise OptionError("A tolerance in time needs a `time_column` of dates. Give a number of rows.")
    return complete_submission(dataset)


def _convert_keywords(keywords: dict[str, Any]) -> tuple[Options, Callable[[Dataset], Submission]]:
    """Return the options, and a function that adds the dataset. Reading that is slower than these checks."""
    keywords = convert_search_device(keywords)
    custom_metric = keywords["metric"] if callable(keywords.get("metric")) else None
    metric_pickle = pickle_metric(custom_metric) if custom_metric else None
    if custom_metric:
        keywords["metric"] = get_metric_name(custom_metric)
    lists = {
        name: _convert_to_list(name, keywords.pop(name, None))
        for name in ("families", "readouts", "embeddings", "layers")
    }
    max_qubits = Options.from_keywords(keywords).max_entangled_qubits
    lists["embeddings"], embeddings = lower_templates(lists["embeddings"], "embedding", max_qubits)
    lists["layers"], layers = lower_templates(lists["layers"], "layer", max_qubits)
    options = Options.from_keywords(keywords | lists)

    def complete_submission(dataset: Dataset) -> Submission:
        options.validate_for_task(dataset.task)
        return Submission(
            Upload(dataset, embeddings, layers, metric_pickle=metric_pickle), options, custom_metric
        )

    return options, complete_submission


def _convert_to_list(name: str, value: Any) -> list[Any]:
    if value is None:
        return []
    items = list(value) if isinstance(value, list | tuple | set | frozenset) else [value]
    if not items:
        raise OptionError(f"{name} is empty. Name at least one, or leave the option out.")
    return sorted(items, key=str) if isinstance(value, set | frozenset) else items
