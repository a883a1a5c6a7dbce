"""The search space of classification, regression and clustering, and its initial candidates."""

import copy
import itertools
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace
from optuna import Trial

from aqml._utils.arrays import Integers
from aqml._utils.text import format_names
from aqml.errors import OptionError
from aqml.formats.upload import Upload
from aqml.options import SIMULATOR, Options, Settings
from aqml_server.families import get_families
from aqml_server.families.base import Family, InitialParams, SearchContext, Space
from aqml_server.families.feasibility import (
    find_design_conflict,
    find_design_violation,
    move_to_feasible_settings,
)
from aqml_server.families.optimisers import get_optimisers
from aqml_server.families.requirements import select_installed_families
from aqml_server.families.shots import suggest_shots
from aqml_server.simulators.noise import DeviceNoiseProfile
from aqml_server.tasks.base import TaskAdapter, TrialParams
from aqml_server.tasks.blocks import select_named
from aqml_server.training.angles import has_angle_ranges
from aqml_server.training.expansion import fit_expansion, list_cyclic_outputs, list_encodable_fields
from aqml_server.training.extrapolation import fit_ranges
from aqml_server.training.features import (
    COLUMNWISE_SCALING,
    ENCODINGS,
    NO_SCALING,
    PreprocessingParams,
    TrainingTable,
)

_MIN_CIRCUIT_ROWS = 12
_INDICATOR_VARIANT_INDEX = 4
_CHEAP_SHOTS = 256

type ModelParams = TrialParams[PreprocessingParams]


class ModelSpace[Fitted](TaskAdapter[PreprocessingParams, Fitted]):
    table: TrainingTable
    # With "flag", whether a value is missing is a feature too.
    _imputations: Sequence[str] = ("flag", "median", "mean")

    def __init__(
        self, upload: Upload, options: Options, strata: Integers, profile: DeviceNoiseProfile | None
    ) -> None:
        super().__init__(upload, options, strata, profile)
        self.options = replace(options, metric=options.metric or self._select_default_metric())
        if options.preprocessing == "none":
            self._check_unscaled_columns()
        self.table = self._create_table()
        schema, sample = self.dataset.schema, self.values[self.sample_rows]
        self.imputations = self._imputations if np.isnan(sample).any() else ("median",)
        fields = [] if self.table.strata is None else list_encodable_fields(schema, sample)
        self.encodings = ENCODINGS if fields else ()
        feature_count = len(fit_expansion(schema, sample, self.imputations[0]).sources)
        feature_count += len(fields) + len(list_cyclic_outputs(fields))
        # Whether candidates may take the columns unscaled, as angles. Clusters are scored on scaled columns.
        may_be_angles = self.table.strata is not None and options.preprocessing != "none"
        self.has_angle_columns = may_be_angles and (
            has_angle_ranges(schema, sample, self.strata[self.sample_rows])
            if upload.design is None
            else "unscaled" in upload.design
        )
        self.context = self._create_context(feature_count, self._count_outputs(), self.has_angle_columns)
        self.families = self._select_families()

    @abstractmethod
    def _select_default_metric(self) -> str: ...

    @abstractmethod
    def _create_table(self) -> TrainingTable: ...

    @abstractmethod
    def _suggest_transform(self, space: Space) -> tuple[str, str]:
        """Declare the scaling and the reduction."""

    def suggest_settings(self, fixed: InitialParams, trial: Trial | None = None) -> Settings:
        """Settings that violate a constraint are replaced by the nearest that do not."""
        settings = super().suggest_settings(fixed, trial)
        if self.upload.design is not None:
            return settings
        family = self.families[str(settings["family"])]
        feasible = move_to_feasible_settings(family, settings, self._get_context(settings), self.context)
        return settings if feasible is settings else super().suggest_settings(feasible)

    def _get_context(self, settings: InitialParams) -> SearchContext:
        return copy.replace(self.context, is_unscaled=True) if settings.get("unscaled") else self.context

    def suggest_params(self, space: Space, family: Family[Any, Any]) -> ModelParams:
        imputation = space.suggest_categorical("gaps", self.imputations)
        encoding = space.suggest_categorical("encoding", self.encodings) if self.encodings else ENCODINGS[0]
        if self.has_angle_columns and not family.is_columnwise:
            space.suggest_categorical("unscaled", [False, True])
        context = self._get_context(space.settings)
        if context.is_unscaled:
            space.fix_value("scaling", NO_SCALING)
        if context.is_unscaled or self.options.preprocessing:
            space.fix_value("reduction", "select")
        if family.is_columnwise:
            scaling = space.suggest_categorical("scaling", [COLUMNWISE_SCALING])
            reduction = space.suggest_categorical("reduction", ["select", "whiten"])
        else:
            scaling, reduction = self._suggest_transform(space)
        preprocessing = PreprocessingParams(
            imputation, encoding, scaling, reduction, clips_columns_together=not self.options.preprocessing
        )
        has_log_target = self._suggest_log_target(space)
        balances_classes, row_count = self._suggest_class_balancing(space), None
        min_rows = max(_MIN_CIRCUIT_ROWS, 2 * max(self.context.n_outputs, self.options.n_clusters or 0))
        max_rows = self.count_training_rows(0)
        # For a device the simulator trains, so fewer rows would save nothing that the budget pays for.
        if self.profile and self.options.min_score is None and self.upload.design is None:
            space.fix_value("all_rows", True)
        if min_rows < max_rows and not space.suggest_categorical("all_rows", [True, False]):
            row_count = space.suggest_int("rows", min_rows, max_rows, default=40, log=True)
        model = family.suggest(space, context)
        return TrialParams(
            family,
            model,
            preprocessing,
            row_count,
            balances_classes,
            has_log_target,
            preserves_structure=context.is_unscaled
            and row_count is None
            and family.preserves_structure(model),
            shots=suggest_shots(space, context, row_count is not None) if family.has_circuit else None,
        )

    def list_initial_params(self) -> list[InitialParams]:
        if self.context.tuning:
            return [{"optimiser": name} for name in get_optimisers()]
        first, *others = self._list_default_params()
        # Early, so that a search that stops at its first stall has tried them.
        return [first, *self._list_unscaled_params(), *others]

    def _list_unscaled_params(self) -> list[InitialParams]:
        if not (self.has_angle_columns or self.context.is_unscaled):
            return []
        context = copy.replace(self.context, is_unscaled=True)
        return [
            {"family": name, "unscaled": True, **params}
            for name, family in self.families.items()
            for params in family.get_unscaled_params(context)
            if ("embedding" not in params or params["embedding"] in context.embeddings)
            and not find_design_violation(family, params, context)
        ]

    def _list_default_params(self) -> list[InitialParams]:
        first, *others = super().list_initial_params()
        variants = [
            {**first, "log_target": True},
            *([{**first, "reduction": "whiten"}] * self._is_collinear()),
        ]
        others.insert(_INDICATOR_VARIANT_INDEX, {**first, "encoding": "indicator"})
        leading = [first, *others[:3]]
        sampled: InitialParams = {"all_rows": False, "shots": _CHEAP_SHOTS}
        if self.options.min_score is None:  # these put cheaper models on the Pareto front
            cheap = [
                {**params, **sampled, "rows": max(min_count, self.trainable_row_count // divisor)}
                for params, min_count, divisor in zip(leading, (48, 24), (12, 60), strict=False)
            ]
            return [first, *variants, *others[:2], *cheap, *others[2:]]
        cheap = [
            {**params, **sampled, "rows": count, "balance_classes": True}
            for count in (80, 24)
            for params in leading
        ]
        pairs = itertools.zip_longest([first, *variants, *others], cheap)
        return [params for pair in pairs for params in pair if params]

    def _is_collinear(self) -> bool:
        """Whether most columns nearly repeat another, or there are more than qubits."""
        group_indices = fit_ranges(self.dataset.schema, self.values[self.sample_rows]).group_indices
        return (
            2 * len(np.unique(group_indices)) < len(group_indices)
            or len(group_indices) > self.context.max_qubits
        )

    def _count_outputs(self) -> int:
        return 1

    def _suggest_class_balancing(self, space: Space) -> bool:
        return False

    def _suggest_log_target(self, space: Space) -> bool:
        return False

    def _select_families(self) -> dict[str, Family[Any, Any]]:
        options, task, available = self.options, self.dataset.task, get_families()
        readouts = dict.fromkeys(name for family in available.values() for name in family.readouts)
        select_named("readout", readouts, options.readouts)

        def find_conflict(family: Family[Any, Any]) -> str | None:
            if task not in family.tasks:
                return f"does {' and '.join(family.tasks)}, not {task}"
            if options.readouts and not set(options.readouts) & set(family.readouts):
                return f"has none of the readouts {format_names(options.readouts)}"
            if (
                options.embeddings or options.layers or options.device != SIMULATOR
            ) and not family.has_circuit:
                return "has no circuit, so it takes no embeddings, layers or device"
            return family.find_conflict(options)

        families = select_named("family", available, options.families)
        design = self.upload.design
        conflicts = {
            name: find_conflict(family)
            or find_design_conflict(family, self._get_context(design or {}), design)
            for name, family in families.items()
        }
        usable = {name: family for name, family in families.items() if not conflicts[name]}
        errors = [
            f"The family {name!r} {conflicts[name]}."
            for name, family in families.items()
            if name not in usable and (options.families or (not usable and task in family.tasks))
        ]
        if errors:
            raise OptionError(" ".join(errors))
        return select_installed_families(usable, options, design, self.notes)

    def _check_unscaled_columns(self) -> None:
        for column, values in zip(self.dataset.schema.columns, self.values.T, strict=True):
            if column.kind != "number" or np.isnan(values).any():
                problem = "has missing values" if column.kind == "number" else f"is of the kind {column.kind}"
                raise OptionError(
                    f"preprocessing='none' needs a number in every cell, but column {column.name!r} {problem}. "
                    "Leave it out with `ignore`, or use preprocessing='columnwise'."
                )
